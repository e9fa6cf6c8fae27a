"""Rules for operations on groups of elements."""

from ..dtypes import Integer
from ..errors import DimError
from .abstract import ANY_DIMS, UNKNOWN, Dims, TensorType, is_variadic
from .arguments import as_dim, as_dims, as_number, as_sized_dims
from .math import to_floating
from .names import replace, require, require_within, unknown
from .promotion import accumulated, averaged, require_dtype, require_storable
from .reductions import along
from .shape import counted_along

_CONVERT = "Convert it with astype(Int64)."


def grouped_dims(x: TensorType, ids: TensorType, over: object) -> Dims:
    """The dims whose elements `ids` sorts into groups: `over`, or else all of its own."""
    require_dtype(ids, Integer, subject="`ids`", way_out=_CONVERT)
    require_within(ids.dims, x.dims, "`ids`")
    dims = ids.dims if over is None else as_dims((over,))
    require(ids, *dims, subject="`ids`", way_out="Group along some of those.")
    if not dims:
        raise DimError(f"there is no dim to group along. Give `ids` some of {x}.")
    return dims


def _groups(x: TensorType, ids: TensorType, into: object, over: object) -> Dims:
    old, new = grouped_dims(x, ids, over), as_sized_dims((into,))
    if any(map(is_variadic, old)):
        return (ANY_DIMS,)  # Its place depends on whether `*B` is empty.
    # The last in `x` gives the place, so that the order of the dims of `ids` means nothing.
    return replace(x, tuple(dim for dim in x.dims if dim in old), new)


def segment_sum(x: TensorType, ids: TensorType, into: object, *, over: object = None) -> TensorType:
    """`x` with the sized `into` in place of the dims of `ids`. Bool and integers give Int64."""
    return TensorType(accumulated(x.dtype), _groups(x, ids, into, over))


def _holding(result: TensorType, empty: object) -> TensorType:
    if empty is not None:
        require_storable(as_number(empty, "`empty`"), result)
    return result


def segment_mean(
    x: TensorType, ids: TensorType, into: object, *, over: object = None, empty: object = None
) -> TensorType:
    """As `segment_sum`, in the dtype of a mean."""
    return _holding(TensorType(averaged(x.dtype), _groups(x, ids, into, over)), empty)


def segment_max(
    x: TensorType, ids: TensorType, into: object, *, over: object = None, empty: object = None
) -> TensorType:
    """As `segment_sum`, in the dtype of `x`."""
    return _holding(TensorType(x.dtype, _groups(x, ids, into, over)), empty)


def segment_softmax(
    x: TensorType, ids: TensorType, into: object, *, over: object = None
) -> TensorType:
    """The dims of `x`, which include those of `ids`. Integers give Float32."""
    grouped_dims(x, ids, over)
    as_sized_dims((into,))
    return to_floating(x)


def repeat_interleave(x: TensorType, dim: object, n: object) -> TensorType:
    """The type of `x`, which has `dim`, given an integer or integers over `dim` alone."""
    if not isinstance(n, TensorType):
        return along(x, dim) if n is UNKNOWN else counted_along(x, dim, n)
    along(x, dim)
    require_dtype(n, Integer, subject="the tensor of counts", way_out=_CONVERT)
    if n.dims != (as_dim(dim),) and not unknown(n.dims, (as_dim(dim),)):
        raise DimError(
            f"the counts have {n}, but must have [{as_dim(dim)}] alone. "
            "Give one count for each element, or a plain int for all."
        )
    return x
