"""Rules for joining tensors and for cutting one apart."""

from .abstract import Many, TensorType
from .arguments import as_dim, as_tensors
from .names import remove, require, require_same
from .promotion import promote, require_integer
from .reductions import along


def _alike(xs: object) -> TensorType:
    """The dims of the first tensor, which all must have, in their common dtype."""
    first, *others = tensors = as_tensors(xs)
    for other in others:
        require_same(first.dims, other.dims, ("the first tensor", "another"))
    return TensorType(promote(*tensors), first.dims)


def concat(xs: object, dim: object) -> TensorType:
    """The dims that all the tensors have, `dim` among them, in the order of the first."""
    result = _alike(xs)
    way_out = "Join along one of those, or along a new dim with nt.stack."
    require(result, as_dim(dim), subject="each tensor", way_out=way_out)
    return result


def stack(xs: object, dim: object) -> TensorType:
    """`dim`, then the dims that all the tensors have, in the order of the first."""
    item = _alike(xs)
    return TensorType(item.dtype, (as_dim(dim), *item.dims))


def split(x: TensorType, dim: object, parts: object) -> Many:
    """Any number of tensors of the type of `x`, which has `dim`."""
    for size in parts if isinstance(parts, tuple) else (parts,):
        require_integer(size.item if isinstance(size, Many) else size, "a count or size of parts")
    return Many(along(x, dim))


def unbind(x: TensorType, dim: object) -> Many:
    """Any number of tensors like `x` without `dim`."""
    return Many(TensorType(x.dtype, remove(x, as_dim(dim), way_out="Loop over one of those.")))
