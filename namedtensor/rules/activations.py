"""Rules for activation functions."""

from .abstract import TensorType
from .arguments import as_dims, as_number, as_operand
from .arithmetic import aligned
from .math import to_floating
from .names import require_within
from .reductions import along


def activation(x: object, *settings: object) -> TensorType:
    """The dims of `x`, where the other arguments are numbers. Integers give Float32."""
    for setting in settings:
        as_number(setting)
    return to_floating(x)


def swish(x: TensorType, beta: object = 1.0) -> TensorType:
    """The dims of `x`, floating, where `beta` is a number or a tensor that adds no dim."""
    gain = as_operand(beta)
    if isinstance(gain, TensorType):
        require_within(gain.dims, x.dims, "beta")
    return TensorType(aligned(to_floating(x), gain).dtype, x.dims)


def floating_along(x: TensorType, dim: object) -> TensorType:
    """The dims of `x`, which has `dim`. Integers give Float32."""
    return to_floating(along(x, dim))


def floating_over(x: TensorType, *dims: object) -> TensorType:
    """The dims of `x`, which has `dims`. Integers give Float32."""
    for dim in as_dims(dims):
        along(x, dim)
    return to_floating(x)
