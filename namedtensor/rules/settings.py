"""Read the plain numbers that an operation takes beside its tensors."""

from ..dtypes import Int64
from ..errors import DTypeError
from .arguments import as_operand
from .elementwise import aligned, to_floating
from .names import require_within
from .promotion import may_be
from .tokens import INT_OR_FLOAT, UNKNOWN, Scalar, Sized, TensorType, describe


def as_number(argument: object, subject: str = "the setting") -> Scalar:
    """A Python or NumPy number."""
    if argument is UNKNOWN:
        return INT_OR_FLOAT
    number = as_operand(argument) if isinstance(argument, bool | Sized) else argument
    if not isinstance(number, Scalar):
        raise DTypeError(f"{subject} is {describe(argument)}. Pass a plain number.")
    return number


def require_integer(argument: object, subject: str) -> None:
    """Refuse anything but an int."""
    number = as_number(argument, subject)
    if not may_be(number.dtype, Int64):
        raise DTypeError(
            f"{subject} is {describe(number)}, but must be an integer. Convert it with int()."
        )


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
