"""Rules for operations that add, drop, lengthen or mask dims."""

from ..errors import DimError
from .arguments import as_dim, as_dims, as_sized_dims, as_tensor
from .names import remove, require, require_within
from .promotion import require_storable
from .reductions import along
from .settings import as_number, require_integer
from .tokens import INT, TensorType


def squeeze(x: TensorType, *dims: object) -> TensorType:
    """`x` without `dims`. They must be named, as a type cannot depend on sizes."""
    if not dims:
        raise DimError(f"no dims were given. The tensor has {x}: name those of size 1 to drop.")
    return TensorType(x.dtype, remove(x, *as_dims(dims), way_out="Drop one of those."))


def unsqueeze(x: TensorType, dim: object) -> TensorType:
    """`dim`, then the dims of `x`."""
    return TensorType(x.dtype, (as_dim(dim), *x.dims))


def expand(x: TensorType, *dims: object) -> TensorType:
    """The sized `dims`, then those of `x`."""
    return TensorType(x.dtype, as_sized_dims(dims) + x.dims)


def expand_as(x: TensorType, other: object) -> TensorType:
    """The dims of `other`, which include those of `x`, in the dtype of `x`."""
    model = as_tensor(other)
    require_within(x.dims, model.dims, "the tensor", "the other")
    return TensorType(x.dtype, model.dims)


def flip(x: TensorType, *dims: object) -> TensorType:
    """The type of `x`, which has `dims`."""
    require(x, *as_dims(dims), way_out="Reverse some of those.")
    return x


def counted_along(x: TensorType, dim: object, count: object) -> TensorType:
    """The type of `x`, which has `dim`, given a whole number of steps or repeats."""
    require_integer(count, "the count")
    return along(x, dim)


def pad(
    x: TensorType, dim: object, before: object, after: object, value: object = False
) -> TensorType:
    """The type of `x`, which has `dim` and can store `value`."""
    require_integer(before, "`before`")
    require_integer(after, "`after`")
    require_storable(as_number(value, "the value"), x)
    return along(x, dim)


def triangle(x: TensorType, row: object, col: object, k: object = INT) -> TensorType:
    """The type of `x`, which has both dims."""
    require(x, *as_dims((row, col)), way_out="Take two of those.")
    require_integer(k, "k")
    return x


def diagonal(x: TensorType, row: object, col: object) -> TensorType:
    """`x`, which has both dims, without `col`."""
    return TensorType(x.dtype, remove(triangle(x, row, col), as_dim(col)))
