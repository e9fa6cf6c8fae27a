"""Rules for making a tensor, and for the doors between tensors and everything else."""

from typing import cast

from ..dims import listed
from ..dtypes import CONCRETE, Bool, DType, DTypeMeta, Float32, Floating, Integer
from ..errors import DimError, DTypeError
from .arguments import as_dim, as_dims, as_dtype, as_operand, as_sized_dims, as_tensor, spread
from .names import distinct, require_same, spelled, unknown
from .promotion import candidates, promote, require_dtype
from .rearranging import permute
from .tokens import (
    ANY_DTYPE,
    BOOL,
    FLOAT,
    INT,
    UNKNOWN,
    Array,
    Many,
    Scalar,
    Sized,
    TensorType,
    describe,
    is_generic,
    is_segment,
)


def create(*sized_dims: object, dtype: object = Float32) -> TensorType:
    """The dims given, each with a size."""
    return TensorType(as_dtype(dtype, Float32), as_sized_dims(sized_dims))


def like(x: object, *, dtype: object = None) -> TensorType:
    """The type of `x`, in another dtype if one is given."""
    model = as_tensor(x)
    return TensorType(as_dtype(dtype, model.dtype), model.dims)


def full(value: object, *sized_dims: object, dtype: object = None) -> TensorType:
    """Like `create`, but the default dtype is that of `value`: Bool, Int64 or Float32."""
    if value is not UNKNOWN and not isinstance(value, bool | Scalar | Sized):
        raise DimError(
            f"expected a number to fill with, but got {describe(value)}. "
            "The value comes first, as in nt.full(0.5, Batch(8))."
        )
    return TensorType(as_dtype(dtype, promote(value)), as_sized_dims(sized_dims))


def tensor(data: object, *dims: object, dtype: object = None) -> TensorType:
    """The dims given. An array keeps its dtype, and Python numbers take their default."""
    names = distinct(tuple(map(as_dim, spread(dims))))
    return TensorType(as_dtype(dtype, _dtype_of_data(data)), names)


def from_tensor(t: object, *dims: object, dtype: object = None) -> TensorType:
    """The dims given, with the dtype of `t`."""
    return tensor(t, *dims, dtype=dtype)


def _dtype_of_data(data: object) -> type[DType]:
    if isinstance(data, Array | TensorType):
        return data.dtype
    numbers = _numbers_in(data)
    if numbers and all(isinstance(number, Scalar) and not number.numpy for number in numbers):
        return promote(*numbers)
    return ANY_DTYPE


def _numbers_in(data: object) -> set[object]:
    if isinstance(data, tuple):
        return set().union(*map(_numbers_in, data))
    if isinstance(data, Many):
        return _numbers_in(data.item)
    return {as_operand(data) if isinstance(data, bool | Sized) else data}


def astype(x: TensorType, dtype: object) -> TensorType:
    """The dims of `x`, in `dtype`."""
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
    is_narrower = x.dtype in CONCRETE or (x.dtype is not ANY_DTYPE and issubclass(x.dtype, wanted))
    return TensorType(x.dtype if is_narrower else wanted, expected)


def export(x: TensorType, *dims: object) -> None:
    """`dims`, if any are given, are an order for the dims of `x`."""
    if dims:
        permute(x, *dims)


def item(x: TensorType) -> Scalar | None:
    """The kind of Python number that an element of `x` becomes."""
    kinds = ((Floating, FLOAT), (Integer, INT), (Bool, BOOL))
    return next((kind for family, kind in kinds if issubclass(x.dtype, family)), None)


def nested_lists(x: TensorType) -> Scalar | Many | None:
    """A list for each dim of `x`, around its numbers."""
    if any(map(is_segment, x.dims)):
        return None
    result: Scalar | Many | None = item(x)
    for _ in x.dims:
        result = Many(result)
    return result


def backward(x: TensorType, gradient: object = None) -> None:
    """`x` is floating, and either has no dims or comes with a gradient that has the same."""
    way_out = "Only floating tensors have gradients."
    require_dtype(x, Floating, subject="the tensor", way_out=way_out)
    if gradient is not None:
        require_same(as_tensor(gradient).dims, x.dims, ("the gradient", "the tensor"))
    elif x.dims and not unknown(x.dims):
        raise DimError(
            f"the tensor has {x}, but a loss has no dims. "
            "Reduce it with sum() or mean(), or pass a gradient with those dims."
        )
