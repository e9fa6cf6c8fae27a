"""Rules for tensors that come from a file or from other processes."""

from .arguments import as_tensor
from .creation import tensor
from .reductions import along, average, total
from .tokens import UNKNOWN, TensorType


def stored(file: object, key: object, *dims: object, dtype: object = None) -> TensorType:
    """The dims given. Without a `dtype`, only the file knows it."""
    return tensor(UNKNOWN, *dims, dtype=dtype)


def across_ranks(world: object, x: object, dim: object) -> TensorType:
    """The type of `x`, which has `dim`."""
    return along(as_tensor(x), dim)


def rank_total(world: object, x: object) -> TensorType:
    """The dims of `x`. Bool and integers give Int64."""
    return total(as_tensor(x), ())


def rank_average(world: object, x: object) -> TensorType:
    """The dims of `x`, in the dtype of a mean."""
    return average(as_tensor(x), ())
