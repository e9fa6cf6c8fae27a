"""Rules for making tensors of constants, ranges, patterns and random numbers."""

from ..dims import twin
from ..dtypes import Float32, Floating, Int64, Integer
from ..errors import DimError
from .arguments import as_dim, as_dtype, as_sized_dims, as_tensor
from .creation import create, full, like
from .names import unknown
from .promotion import promote, require_dtype, require_storable
from .settings import as_number, require_integer
from .tokens import ANY_DTYPE, INT, UNKNOWN, Sized, TensorType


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


def _floats(result: TensorType, way_out: str) -> TensorType:
    require_dtype(result, Floating, subject="the dtype", way_out=way_out)
    return result


def spaced(
    start: object, stop: object, dim: object, *, dtype: object, base: object = INT
) -> TensorType:
    """The sized `dim`, in a floating dtype."""
    as_number(start, "start")
    as_number(stop, "stop")
    as_number(base, "base")
    return _floats(create(dim, dtype=dtype), "For integers, use nt.arange.")


def matrix(row: object, col: object, k: object = INT, *, dtype: object) -> TensorType:
    """The two sized dims."""
    require_integer(k, "k")
    return create(row, col, dtype=dtype)


def identity(dim: object, *, dtype: object) -> TensorType:
    """The sized `dim` and its twin."""
    dims = as_sized_dims((dim,))
    return TensorType(as_dtype(dtype, Float32), dims if unknown(dims) else (*dims, twin(dims[0])))


def random_floats(*dims: object, dtype: object) -> TensorType:
    """The sized dims, in a floating dtype."""
    return _floats(create(*dims, dtype=dtype), "For integers, use nt.randint.")


def random_floats_like(x: object, *, dtype: object) -> TensorType:
    """The dims of `x`, in a floating dtype."""
    return _floats(like(x, dtype=dtype), "Pass dtype=Float32.")


def random_integers(*dims: object, dtype: object) -> TensorType:
    """The sized dims, in an integer dtype."""
    result = TensorType(as_dtype(dtype, Int64), as_sized_dims(dims))
    require_dtype(result, Integer, subject="the dtype", way_out="Convert the result instead.")
    return result


def _drawn(distribution: object) -> object:
    return getattr(distribution, "dtype", ANY_DTYPE)


def random(distribution: object, *dims: object, dtype: object) -> TensorType:
    """The sized dims, in the distribution's own dtype or one that can store its values."""
    natural = as_dtype(_drawn(distribution))
    result = TensorType(as_dtype(dtype, natural), as_sized_dims(dims))
    require_storable(natural, result)
    return result


def random_like(x: object, distribution: object, *, dtype: object) -> TensorType:
    """The type of `x`, which can store the distribution's values."""
    result = like(as_tensor(x), dtype=dtype)
    require_storable(_drawn(distribution), result)
    return result
