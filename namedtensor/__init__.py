"""Tensors whose dimension names and dtype are their type."""

from typing import TYPE_CHECKING

from . import display as display, nn as nn, optim as optim
from .backends import cuda_available as cuda_available
from .core.mode import no_grad as no_grad
from .dims import Dim as Dim, Twin as Twin, twin as twin
from .dtypes import (
    BFloat16 as BFloat16,
    Bool as Bool,
    DType as DType,
    Float16 as Float16,
    Float32 as Float32,
    Float64 as Float64,
    Floating as Floating,
    Int8 as Int8,
    Int16 as Int16,
    Int32 as Int32,
    Int64 as Int64,
    Integer as Integer,
    UInt8 as UInt8,
    UInt16 as UInt16,
    UInt32 as UInt32,
    UInt64 as UInt64,
)
from .errors import (
    CheckpointError as CheckpointError,
    DeviceError as DeviceError,
    DimError as DimError,
    DTypeError as DTypeError,
    FrozenError as FrozenError,
    GradientError as GradientError,
    NamedTensorError as NamedTensorError,
    SizeError as SizeError,
    WriteError as WriteError,
)
from .named.contraction import dot as dot, einsum as einsum
from .named.exchange import from_dlpack as from_dlpack, from_xarray as from_xarray
from .named.generator import (
    Generator as Generator,
    default_generator as default_generator,
    seed as seed,
)
from .named.gradients import grad as grad
from .named.positional import Tensor as Tensor
from .named.tensor import NamedTensor as NamedTensor

# Checkers without the plugin see these through overloads: see scripts/generate_overloads.py.
if TYPE_CHECKING:
    from .named.overloads import (
        ones as ones,
        rand as rand,
        randn as randn,
        tensor as tensor,
        zeros as zeros,
    )
else:
    from .named.creation import ones as ones, zeros as zeros
    from .named.importing import tensor as tensor
    from .named.random import rand as rand, randn as randn
from .transforms.checking import by_name as by_name, checked as checked
from .transforms.compile import Compiled as Compiled, compile as compile
