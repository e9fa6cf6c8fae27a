"""Read a rule's arguments, and refuse those of the wrong sort."""

from collections.abc import Sequence
from typing import Any, cast

from ..dims import Dim, is_dim
from ..dtypes import EVERY_DTYPE, FAMILIES, DType, DTypeMeta
from ..errors import DimError, DTypeError
from .abstract import (
    ANY_DIMS,
    ANY_DTYPE,
    BOOL,
    INT,
    INT_OR_FLOAT,
    UNKNOWN,
    Array,
    Dims,
    Many,
    Name,
    Scalar,
    Sized,
    TensorType,
    abstractify,
    describe,
)
from .names import distinct


def as_dim(argument: object) -> Name:
    """The name of one dim, with or without a size."""
    if is_dim(argument):
        return cast(Name, argument)
    if isinstance(argument, Sized):
        return argument.name
    if isinstance(argument, Dim):
        return argument.__class__
    if argument is UNKNOWN or isinstance(argument, Many):
        return ANY_DIMS
    raise DimError(
        f"expected a dim, but got {describe(argument)}. "
        "Dims are classes: declare `class Batch(Dim): ...` and pass Batch."
    )


def spread(arguments: object) -> tuple[Any, ...]:
    """Arguments given one by one, as one tuple, or alone."""
    if not isinstance(arguments, tuple | list):
        return (arguments,)
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list):
        return tuple(arguments[0])
    return tuple(arguments)


def as_dims(arguments: object) -> Dims:
    """The names of distinct dims that were given one by one, as one tuple, or alone."""
    return distinct(tuple(map(as_dim, spread(arguments))), "Name each dim once.")


def is_bare(argument: object) -> bool:
    """Whether `argument` is a dim that was given without a size, and declares none."""
    return is_dim(argument) and not cast(Name, argument).is_sized


def as_sized_dims(arguments: object) -> Dims:
    """Like `as_dims`, where every dim must come with a size."""
    for argument in spread(arguments):
        if is_bare(argument):
            raise DimError(f"{argument} has no size. Give it one, as in {argument}(8).")
        if abstractify(argument) == INT:
            raise DimError(
                "expected a dim, but got an int. "
                "A size needs a name, which arithmetic drops: write Batch(8) or Batch(n + 1)."
            )
    return distinct(tuple(map(as_dim, spread(arguments))))


def as_tensor(argument: object) -> TensorType:
    """The type of a named tensor."""
    if isinstance(argument, TensorType):
        return argument
    if argument is UNKNOWN:
        return TensorType(ANY_DTYPE, (ANY_DIMS,))
    raise _not_a_tensor("a named tensor", argument)


def as_tensors(argument: object) -> tuple[TensorType, ...]:
    """The types in a sequence of tensors. Where its length is unknown, one stands for all."""
    if isinstance(argument, Many):
        return (as_tensor(argument.item),)
    if argument is UNKNOWN:
        return (as_tensor(argument),)
    if not isinstance(argument, tuple) or not argument:
        found = "an empty one" if argument == () else describe(argument)
        raise DimError(f"expected a sequence of tensors, but got {found}. Pass [a, b].")
    return tuple(map(as_tensor, argument))


def as_operand(argument: object) -> TensorType | Scalar:
    """A named tensor or a number."""
    aval = abstractify(argument)
    if isinstance(aval, TensorType | Scalar):
        return aval
    if isinstance(aval, bool | Sized):
        return BOOL if isinstance(aval, bool) else INT
    if aval is UNKNOWN:
        return as_tensor(aval)
    raise _not_a_tensor("a named tensor or a number", aval)


def dims_of(operands: Sequence[object]) -> list[Dims]:
    """The dims of each tensor among `operands`. Numbers have none to give."""
    return [each.dims for each in map(as_operand, operands) if isinstance(each, TensorType)]


def as_dtype(argument: object, default: type[DType] | None = None) -> type[DType]:
    """A dtype that a tensor can have. `None` means `default`, if there is one."""
    if argument is None and default is not None:
        return default
    if argument is UNKNOWN:
        return ANY_DTYPE
    if isinstance(argument, DTypeMeta) and argument not in FAMILIES:
        return cast(type[DType], argument)
    raise DTypeError(
        f"expected a dtype, but got {describe(argument)}. "
        f"Pass one of namedtensor's: {', '.join(map(repr, EVERY_DTYPE))}."
    )


def _not_a_tensor(expected: str, argument: object) -> DimError:
    aval = abstractify(argument)
    way_out = "Name its dims with" if isinstance(aval, Array | tuple | Many) else "Make one with"
    return DimError(
        f"expected {expected}, but got {describe(aval)}. {way_out} nt.tensor(data, *dims)."
    )


def as_number(argument: object, subject: str = "the setting") -> Scalar:
    """A Python or NumPy number."""
    if argument is UNKNOWN:
        return INT_OR_FLOAT
    number = as_operand(argument) if isinstance(argument, bool | Sized) else argument
    if not isinstance(number, Scalar):
        raise DTypeError(f"{subject} is {describe(argument)}. Pass a plain number.")
    return number
