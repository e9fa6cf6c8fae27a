"""Rules for changing or stating a tensor's type, and for reading its values."""

from typing import cast

from ..dims import listed
from ..dtypes import EVERY_DTYPE, Bool, Complex, DType, DTypeMeta, Floating, Integer
from ..errors import DimError, DTypeError
from .abstract import (
    ANY_DTYPE,
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    Array,
    Many,
    Scalar,
    TensorType,
    is_generic,
    is_variadic,
)
from .arguments import as_dims, as_dtype
from .names import spelled
from .promotion import candidates, require_imaginary_kept
from .shape import permute


def astype(x: TensorType, dtype: object) -> TensorType:
    """The dims of `x`, in `dtype`, which is complex if `x` is."""
    require_imaginary_kept(x.dtype, as_dtype(dtype))
    return TensorType(as_dtype(dtype), x.dims)


def expect(x: TensorType, *dims: object, dtype: object = None) -> TensorType:
    """Exactly `dims`. Where `x` is generic or unknown, this narrows it."""
    expected = as_dims(dims)
    if expected != x.dims and not any(map(is_generic, x.dims + expected)):
        way_out = "Find where the dims went astray."
        if set(expected) == set(x.dims):
            way_out = f"Reorder them with permute({spelled(expected)})."
        raise DimError(f"the tensor has {x}, not {listed(expected)}. {way_out}")
    if dtype is None:
        return TensorType(x.dtype, expected)
    wanted = cast(type[DType], dtype) if isinstance(dtype, DTypeMeta) else as_dtype(dtype)
    if not set(candidates(wanted)) & set(candidates(x.dtype)):
        raise DTypeError(f"the tensor is {x.dtype}, not {wanted}. Convert it with astype().")
    is_narrower = x.dtype in EVERY_DTYPE or (
        x.dtype is not ANY_DTYPE and issubclass(x.dtype, wanted)
    )
    return TensorType(x.dtype if is_narrower else wanted, expected)


def export(x: TensorType, *dims: object) -> Array:
    """An array with the dtype of `x`. `dims`, if any are given, are an order for its dims."""
    if dims:
        permute(x, *dims)
    return Array(x.dtype)


def item(x: TensorType) -> Scalar | None:
    """The kind of Python number that an element of `x` becomes."""
    kinds = ((Floating, FLOAT), (Integer, INT), (Bool, BOOL), (Complex, COMPLEX))
    return next((kind for family, kind in kinds if issubclass(x.dtype, family)), None)


def nested_lists(x: TensorType) -> Scalar | Many | None:
    """A list for each dim of `x`, around its numbers."""
    if any(map(is_variadic, x.dims)):
        return None
    result: Scalar | Many | None = item(x)
    for _ in x.dims:
        result = Many(result)
    return result
