"""Rules for making a tensor."""

from ..dtypes import DType, Float32
from ..errors import DimError
from .abstract import ANY_DTYPE, INT, UNKNOWN, Array, Many, Scalar, Sized, TensorType, describe
from .arguments import as_dim, as_dtype, as_number, as_operand, as_sized_dims, as_tensor, spread
from .names import distinct
from .promotion import (
    promote,
    require_imaginary_kept,
    require_inexact,
    require_storable,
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
    own = _dtype_of_data(data)
    require_imaginary_kept(own, as_dtype(dtype, own))
    return TensorType(as_dtype(dtype, own), names)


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


def filled(value: object, *dims: object, dtype: object = None) -> TensorType:
    """Like `full`, in a dtype that can store `value`."""
    result = full(value, *dims, dtype=dtype)
    require_storable(as_number(value), result)
    return result


def filled_like(x: object, value: object, *, dtype: object = None) -> TensorType:
    """Like `like`, in a dtype that can store `value`."""
    result = like(x, dtype=dtype)
    require_storable(as_number(value, "the value"), result)
    return result


def arange(
    dim: object, start: object = INT, step: object = INT, *, stop: object, dtype: object
) -> TensorType:
    """`dim`, which has a size or comes with a `stop`. It is Int64 unless a float is given."""
    if stop is None:
        as_sized_dims((dim,))
    elif isinstance(dim, Sized) and stop is not UNKNOWN:
        raise DimError(f"both a size and a stop were given. Pass the bare name {dim.name}.")
    bounds = {"start": start, "step": step, "stop": INT if stop is None else stop}
    natural = promote(INT, *(as_number(value, name) for name, value in bounds.items()))
    result = TensorType(as_dtype(dtype, natural), (as_dim(dim),))
    require_storable(natural, result)
    return result


def require_floats(result: TensorType, way_out: str) -> TensorType:
    """The result, if its dtype is floating or complex."""
    require_inexact(result, subject="the dtype", way_out=way_out)
    return result


def spaced(
    start: object, stop: object, dim: object, *, dtype: object, base: object = INT
) -> TensorType:
    """The sized `dim`, in a floating dtype."""
    as_number(start, "start")
    as_number(stop, "stop")
    as_number(base, "base")
    return require_floats(create(dim, dtype=dtype), "For integers, use nt.arange.")
