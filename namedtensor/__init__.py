"""Tensors whose dimension names and dtype are their type."""

from .dims import Dim, Twin, twin
from .dtypes import (
    BFloat16,
    Bool,
    DType,
    Float16,
    Float32,
    Float64,
    Floating,
    Int8,
    Int16,
    Int32,
    Int64,
    Integer,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
)
from .errors import (
    DeviceError,
    DimError,
    DTypeError,
    GradientError,
    NamedTensorError,
    SizeError,
    WriteError,
)
