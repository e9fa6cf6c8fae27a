"""Rules for random tensors."""

from ..dtypes import Int64, Integer
from .abstract import TensorType
from .arguments import as_dim, as_dtype, as_sized_dims
from .creation import create, like, require_floats
from .math import to_floating
from .names import remove
from .promotion import require_dtype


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


def categorical(logits: object, dim: object) -> TensorType:
    """The dims of `logits` without `dim`, as Int64."""
    scores = to_floating(logits)
    return TensorType(Int64, remove(scores, as_dim(dim), way_out="Draw along one of those."))
