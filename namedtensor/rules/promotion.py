"""The steps on dtypes that rules are made of. They accept generic and unknown dtypes too."""

import functools
import itertools
from collections.abc import Callable
from typing import cast

from ..dtypes import (
    EVERY_DTYPE,
    FAMILIES,
    INEXACT,
    PART_OF,
    SIGNED,
    UNSIGNED,
    Bool,
    Complex,
    Complex64,
    Complex128,
    DType,
    DTypeMeta,
    Float32,
    Float64,
    Floating,
    Int16,
    Int64,
    Integer,
    UInt8,
)
from ..errors import DTypeError
from .abstract import ANY_DTYPE, ANY_NUMBER, INT_OR_FLOAT, Scalar, TensorType, describe
from .arguments import as_number, as_operand

_NUMBERS = {INT_OR_FLOAT.dtype: (Float32, Int64), ANY_NUMBER.dtype: (Float32, Int64, Bool)}


def candidates(dtype: type[DType]) -> tuple[type[DType], ...]:
    """The concrete dtypes that `dtype` may turn out to be."""
    if dtype in _NUMBERS:
        return _NUMBERS[dtype]
    bound = next(base for base in dtype.__mro__ if base in EVERY_DTYPE or base in FAMILIES)
    return tuple(each for each in EVERY_DTYPE if issubclass(each, bound))


def over_dtypes(function: Callable[..., type[DType]]) -> Callable[..., type[DType]]:
    """Extend a function of concrete dtypes to generic ones, by trying every candidate.

    It fails only if every candidate does, and otherwise gives what all the outcomes agree on.
    """

    @functools.wraps(function)
    def extended(*dtypes: type[DType]) -> type[DType]:
        if all(dtype in EVERY_DTYPE for dtype in dtypes):
            return function(*dtypes)
        # A type variable is the same dtype each time it appears. `Floating` need not be.
        free = (*FAMILIES, ANY_DTYPE, *_NUMBERS)
        slots = [at if dtype in free else dtypes.index(dtype) for at, dtype in enumerate(dtypes)]
        outcomes, refusal = [], None
        for choice in itertools.product(*map(candidates, dtypes)):
            if all(choice[at] is choice[slot] for at, slot in enumerate(slots)):
                try:
                    outcomes.append((choice, function(*choice)))
                except DTypeError as error:
                    refusal = refusal or error
        if refusal and not outcomes:
            raise refusal
        for at, dtype in enumerate(dtypes):
            if dtype not in free and all(choice[at] is result for choice, result in outcomes):
                return dtype
        results = {result for _, result in outcomes}
        if len(results) == 1:
            return results.pop()
        for family in (Floating, Integer, Complex):
            if ANY_DTYPE not in dtypes and all(issubclass(each, family) for each in results):
                return family
        return ANY_DTYPE

    return extended


def _kind(dtype: type[DType]) -> int:
    if issubclass(dtype, Complex):
        return 3
    return 2 if issubclass(dtype, Floating) else 1 if issubclass(dtype, Integer) else 0


@over_dtypes
def _promote_pair(a: type[DType], b: type[DType]) -> type[DType]:
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (_kind(dtype), dtype.bits, dtype.signed))
    if issubclass(high, Complex) and low not in UNSIGNED[1:]:
        return Complex128 if low is Float64 else high
    if issubclass(high, Floating):
        return Float32 if issubclass(low, Floating) and low.bits == high.bits else high
    if not all(dtype in (Bool, UInt8, *SIGNED) for dtype in (a, b)):
        raise DTypeError(f"{a} and {b} have no common dtype. Convert one with astype().")
    return Int16 if low is UInt8 and high.bits == 8 else high


@over_dtypes
def _promote_with_number(dtype: type[DType], number: type[DType]) -> type[DType]:
    if dtype is Float64 and issubclass(number, Complex):
        return Complex128
    return number if _kind(number) > _kind(dtype) else dtype


def _dtype_of(operand: object) -> type[DType]:
    if isinstance(operand, DTypeMeta):
        return cast(type[DType], operand)
    return as_operand(operand).dtype


def _is_number(operand: object) -> bool:
    return not isinstance(operand, DTypeMeta) and isinstance(as_operand(operand), Scalar)


def promote(*operands: object) -> type[DType]:
    """The dtype that tensors, dtypes and numbers have in common, by PyTorch's table.

    A number can raise the kind (Bool, integer, floating, complex) but never the width.
    """
    strong = [_dtype_of(each) for each in operands if not _is_number(each)]
    weak = [_dtype_of(each) for each in operands if _is_number(each)]
    start = functools.reduce(_promote_pair, strong) if strong else Bool
    return functools.reduce(_promote_with_number, weak, start)


@over_dtypes
def floating(dtype: type[DType]) -> type[DType]:
    """`dtype` if it is floating or complex, and otherwise Float32."""
    return dtype if issubclass(dtype, INEXACT) else Float32


@over_dtypes
def complexified(dtype: type[DType]) -> type[DType]:
    """The dtype of a product with `1j`."""
    return _promote_with_number(dtype, Complex64)


@over_dtypes
def real_part(dtype: type[DType]) -> type[DType]:
    """The dtype of the parts of a complex one, and otherwise `dtype`."""
    return PART_OF.get(dtype, dtype)


@over_dtypes
def averaged(dtype: type[DType]) -> type[DType]:
    """The dtype of a statistic: `floating`, but Float64 for the integers that Float32 rounds."""
    return Float64 if issubclass(dtype, Integer) and dtype.bits >= 32 else floating(dtype)


@over_dtypes
def accumulated(dtype: type[DType]) -> type[DType]:
    """The dtype of a sum: `dtype` if it is floating or complex, and otherwise Int64."""
    return dtype if issubclass(dtype, INEXACT) else Int64


def may_be(dtype: type[DType], *families: type[DType]) -> bool:
    """Whether `dtype` is one of `families`, or could turn out to be."""
    return any(issubclass(each, families) for each in candidates(dtype))


def require_dtype(x: TensorType, *families: type[DType], subject: str, way_out: str) -> None:
    """Refuse unless the dtype of `x` may be one of `families`."""
    if not may_be(x.dtype, *families):
        wanted = " or ".join(map(repr, families))
        raise DTypeError(f"{subject} is {x.dtype}, but must be {wanted}. {way_out}")


def require_inexact(x: TensorType, *, subject: str, way_out: str) -> None:
    """Refuse unless `x` may be floating or complex. Only the commoner family is suggested."""
    if not may_be(x.dtype, Complex):
        require_dtype(x, Floating, subject=subject, way_out=way_out)


def require_numeric(*operands: object) -> None:
    """Refuse a Bool tensor. Python's `True` passes, being an int."""
    for operand in map(as_operand, operands):
        if isinstance(operand, TensorType) and not may_be(operand.dtype, Integer, *INEXACT):
            raise DTypeError(
                "Bool has no arithmetic. Use & | ~ or nt.where, or convert it with astype()."
            )


def require_mask(mask: TensorType) -> None:
    """Refuse a mask that is not Bool."""
    require_dtype(mask, Bool, subject="the mask", way_out="Make one by comparing: mask != 0.")


def require_gradients(dtype: type[DType]) -> None:
    """Refuse `requires_grad=True` for a tensor that is neither floating nor complex."""
    if not (issubclass(dtype, INEXACT) or may_be(dtype, *INEXACT)):
        raise DTypeError(
            f"requires_grad=True needs a floating dtype, but the tensor is {dtype}. "
            "Pass dtype=Float32."
        )


def require_imaginary_kept(source: type[DType], target: type[DType]) -> None:
    """Refuse to convert a complex dtype to a real one."""
    if issubclass(source, Complex) and not may_be(target, Complex):
        raise DTypeError(
            f"converting {source} to {target} would discard the imaginary part. "
            "Take z.real or z.abs() first."
        )


def require_storable(value: object, x: TensorType) -> None:
    """Refuse a tensor, dtype or number of a higher kind than `x`, which could not hold it."""
    dtype = _dtype_of(value)
    if issubclass(dtype, Complex) and not may_be(x.dtype, Complex):
        raise DTypeError(
            f"the tensor is {x.dtype}, and cannot hold complex values. "
            "Convert it with astype(Complex64), or store z.real."
        )
    if min(map(_kind, candidates(dtype))) > max(map(_kind, candidates(x.dtype))):
        raise DTypeError(
            f"the tensor is {x.dtype}, and cannot hold {dtype} values. "
            "Convert one side with astype()."
        )


def require_integer(argument: object, subject: str) -> None:
    """Refuse anything but an int."""
    number = as_number(argument, subject)
    if not may_be(number.dtype, Int64):
        raise DTypeError(
            f"{subject} is {describe(number)}, but must be an integer. Convert it with int()."
        )
