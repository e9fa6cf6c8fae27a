"""Rules for windows, for searching sorted values and for counting."""

from ..dtypes import Bool, Int64
from ..errors import DimError, DTypeError
from .abstract import (
    ANY_DIMS,
    INT,
    Dims,
    Name,
    Scalar,
    TensorType,
    Undecidable,
    describe,
    is_variadic,
)
from .arguments import as_dim, as_operand, as_sized_dims, as_tensor, dims_of
from .math import numeric
from .names import joined, merge, require, require_within, unknown, without
from .promotion import accumulated, averaged, may_be, promote, require_integer, require_numeric
from .reductions import along, reduced


def windows(x: TensorType, dim: object, window: object, stride: object = INT) -> TensorType:
    """The dims of `x`, which has `dim`, and then the sized `window`."""
    require_integer(stride, "the stride")
    return TensorType(x.dtype, along(x, dim).dims + as_sized_dims((window,)))


def sorted_dim(edges: TensorType, over: object, subject: str, way_out: str) -> Name:
    """The dim along which `edges` ascend: `over`, or else their only one."""
    if over is not None:
        require(edges, as_dim(over), subject=subject)
        return as_dim(over)
    if unknown(edges.dims):
        return ANY_DIMS
    if len(edges.dims) != 1 or is_variadic(edges.dims[0]):
        raise DimError(f"{subject} has {edges}, and not one dim alone. {way_out}")
    return edges.dims[0]


def _searched(values: object, dim: Name, *tables: TensorType) -> Dims:
    dims: Dims = next(iter(dims_of((values,))), ())
    for table in tables:
        dims = merge(dims, without(table.dims, dim))
    return dims


_SAY_WHICH = "Say along which it is sorted, with over=."


def searchsorted(edges: TensorType, values: object, over: object = None) -> TensorType:
    """The dims of `values`, then the new ones of `edges` but `over`, as Int64."""
    require_numeric(edges, values)
    promote(edges, values)
    dim = sorted_dim(edges, over, "`edges`", _SAY_WHICH)
    return TensorType(Int64, _searched(values, dim, edges))


def interp(x: object, xp: TensorType, fp: TensorType, over: object = None) -> TensorType:
    """The dims of `x`, then the new ones of `xp` and `fp` but `over`, in the dtype of a mean."""
    require_numeric(x, xp, fp)
    dim = sorted_dim(xp, over, "`xp`", _SAY_WHICH)
    require(fp, dim, subject="`fp`", way_out=f"It needs a value for each of `xp`, along {dim}.")
    strong = (xp, fp) if isinstance(as_operand(x), Scalar) else (x, xp, fp)
    return TensorType(averaged(promote(*strong)), _searched(x, dim, xp, fp))


def histogram(
    x: TensorType,
    edges: TensorType,
    *,
    over: object = None,
    into: object = None,
    weights: object = None,
) -> TensorType:
    """`x` without `over`, then the dim of `edges` or `into`, as Int64 or a sum of the weights."""
    promote(numeric(x), numeric(edges))
    dim = sorted_dim(edges, None, "`edges`", "For edges that differ by row, use nt.vmap.")
    dims = (*reduced(x, () if over is None else (over,)), dim if into is None else as_dim(into))
    if weights is None:
        return TensorType(Int64, dims)
    require_within(as_tensor(weights).dims, x.dims, "`weights`")
    return TensorType(accumulated(as_tensor(weights).dtype), dims)


def unique(
    x: TensorType,
    *dims: object,
    into: object,
    return_inverse: object = False,
    return_counts: object = False,
) -> TensorType | tuple[TensorType, ...]:
    """`into` alone. If asked for, also Int64 with the dims of `x`, and Int64 with `into`."""
    if (rest := reduced(x, dims)) and not unknown(rest):
        raise DimError(
            f"the tensor has {x}, and the count could differ along {joined(rest)}. "
            "Name every dim or none, or index that one first."
        )
    values = TensorType(x.dtype, (as_dim(into),))
    extras = [
        TensorType(Int64, shape)
        for flag, shape in ((return_inverse, x.dims), (return_counts, values.dims))
        if _is_set(flag)
    ]
    return (values, *extras) if extras else values


def _is_set(flag: object) -> bool:
    if isinstance(flag, bool):
        return flag
    if isinstance(flag, Scalar) and may_be(flag.dtype, Bool):
        raise Undecidable
    raise DTypeError(f"expected True or False, but got {describe(flag)}. Convert it with bool().")
