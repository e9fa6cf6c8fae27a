"""Rules for operations that take positions from a tensor, or find positions in one."""

from ..dtypes import Int64, Integer
from ..errors import DimError
from .abstract import INT, TensorType
from .arguments import as_dim, as_dtype, as_number, as_sized_dims, as_tensor
from .indexing import assign
from .math import numeric
from .names import joined, unknown, without
from .promotion import promote, require_dtype, require_storable
from .reductions import along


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
