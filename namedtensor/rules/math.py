"""Rules for functions of each element."""

from .abstract import TensorType
from .arguments import as_tensor
from .promotion import floating, require_numeric


def same(x: object) -> TensorType:
    """The type of `x`."""
    return as_tensor(x)


def numeric(x: object) -> TensorType:
    """The type of `x`, which is not Bool."""
    require_numeric(as_tensor(x))
    return as_tensor(x)


def to_floating(x: object) -> TensorType:
    """The dims of `x`. Integers give Float32."""
    tensor = numeric(x)
    return TensorType(floating(tensor.dtype), tensor.dims)
