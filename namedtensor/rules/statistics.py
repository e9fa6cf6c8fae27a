"""Rules for quantiles and differences."""

from .abstract import INT, Dims, TensorType
from .arguments import as_dims, as_operand
from .math import numeric
from .names import replace, without
from .promotion import averaged, require_integer, require_numeric
from .reductions import along, reduced


def quantile(x: TensorType, dim: object, q: object) -> TensorType:
    """`x`, which is not Bool, with the new dims of `q` for `dim`, in the dtype of a mean."""
    level, rest = as_operand(q), reduced(numeric(x), (dim,))
    require_numeric(level)
    new: Dims = without(level.dims, *rest) if isinstance(level, TensorType) else ()
    return TensorType(averaged(x.dtype), replace(x, as_dims((dim,)), new) if new else rest)


def diff(x: TensorType, dim: object, n: object = INT) -> TensorType:
    """The type of `x`, which has `dim` and is not Bool."""
    require_integer(n, "`n`")
    return numeric(along(x, dim))
