"""Rules for operations that rank, count or place elements."""

from ..dtypes import Int64, Integer
from ..errors import DimError
from .arguments import as_dim, as_dims, as_dtype, as_sized_dims, as_tensor
from .elementwise import compare, numeric, to_floating
from .indexing import assign
from .names import joined, remove, replace, require, require_same, unknown, without
from .promotion import accumulated, promote, require_dtype, require_storable
from .reductions import along, average
from .settings import as_number
from .tokens import INT, TensorType


def running_total(x: TensorType, dim: object) -> TensorType:
    """The dims of `x`, which has `dim`. Bool and integers give Int64."""
    return TensorType(accumulated(x.dtype), along(x, dim).dims)


def argsort(x: TensorType, dim: object) -> TensorType:
    """The dims of `x`, which has `dim`, as Int64."""
    return TensorType(Int64, along(x, dim).dims)


def topk(x: TensorType, dim: object, k: object) -> tuple[TensorType, TensorType]:
    """Values and Int64 positions, each with the sized dim `k` in place of `dim`."""
    dims = replace(x, (as_dim(dim),), as_sized_dims((k,)), "Rank along one of those.")
    return TensorType(x.dtype, dims), TensorType(Int64, dims)


def statistic(x: TensorType, *dims: object, **settings: object) -> TensorType:
    """`x`, which is not Bool, without `dims`, in the dtype of a mean."""
    for name, setting in settings.items():
        as_number(setting, name)
    return average(numeric(x), *dims)


def sum_to(x: TensorType, *dims: object) -> TensorType:
    """`dims`, which `x` has. Bool and integers give Int64."""
    require(x, *as_dims(dims), way_out="Keep some of those.")
    return TensorType(accumulated(x.dtype), as_dims(dims))


def _require_labels(x: TensorType) -> None:
    require_dtype(x, Integer, subject="the tensor", way_out="Convert it with astype(Int64).")


def bincount(x: TensorType, dim: object) -> TensorType:
    """The sized `dim` alone, as Int64. `x` holds integers."""
    _require_labels(x)
    return TensorType(Int64, as_sized_dims((dim,)))


def one_hot(
    x: TensorType, dim: object, on: object = INT, off: object = None, *, dtype: object = None
) -> TensorType:
    """The dims of `x`, which holds integers, then the sized `dim`, in the dtype of the values."""
    _require_labels(x)
    values = [as_number(each, "the value") for each in (on, off) if each is not None]
    result = TensorType(as_dtype(dtype, promote(*values)), x.dims + as_sized_dims((dim,)))
    for value in values:
        require_storable(False if value == INT else value, result)
    return result


def scatter(x: TensorType, dim: object, index: object, values: object) -> TensorType:
    """The type of `x`, if `x[dim, index] = values` is allowed for a tensor `index`."""
    as_dim(dim)
    assign(x, (dim, as_tensor(index)), values)
    return x


def index_add(x: TensorType, dim: object, index: object, values: object) -> TensorType:
    """As `scatter`, where `x` is not Bool."""
    return numeric(scatter(x, dim, index, values))


def nonzero(x: TensorType, dim: object, *, into: object) -> TensorType:
    """`into` alone, as Int64. `x` has `dim` and no other."""
    rest = without(along(x, dim).dims, as_dim(dim))
    if rest and not unknown(rest):
        raise DimError(
            f"the tensor has {x}, and the count could differ along {joined(rest)}. "
            "Reduce that away with any() or all(), or flatten it in."
        )
    return TensorType(Int64, (as_dim(into),))


def categorical(logits: object, dim: object) -> TensorType:
    """The dims of `logits` without `dim`, as Int64."""
    scores = to_floating(logits)
    return TensorType(Int64, remove(scores, as_dim(dim), way_out="Draw along one of those."))


def close(a: object, b: object) -> None:
    """The operands can be compared."""
    compare(as_tensor(a), b)


def identical(a: object, b: object) -> None:
    """Two tensors with the same dims, in any order, and a common dtype."""
    require_same(as_tensor(a).dims, as_tensor(b).dims, ("the left", "the right"))
    compare(a, b)
