"""Rules for random tensors."""

from ..dtypes import Int64, Integer
from .abstract import ANY_DTYPE, TensorType
from .arguments import as_dim, as_dtype, as_sized_dims, as_tensor
from .creation import create, like, require_floats
from .math import to_floating
from .names import remove
from .promotion import require_dtype, require_storable


def random_floats(*dims: object, dtype: object) -> TensorType:
    """The sized dims, in a floating dtype."""
    return require_floats(create(*dims, dtype=dtype), "For integers, use nt.randint.")


def random_floats_like(x: object, *, dtype: object) -> TensorType:
    """The dims of `x`, in a floating dtype."""
    return require_floats(like(x, dtype=dtype), "Pass dtype=Float32.")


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


def categorical(logits: object, dim: object) -> TensorType:
    """The dims of `logits` without `dim`, as Int64."""
    scores = to_floating(logits)
    return TensorType(Int64, remove(scores, as_dim(dim), way_out="Draw along one of those."))
