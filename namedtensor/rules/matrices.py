"""Rules for triangles, diagonals and patterns of ones."""

from ..dims import twin
from ..dtypes import Float32
from .abstract import INT, TensorType
from .arguments import as_dim, as_dims, as_dtype, as_sized_dims
from .creation import create
from .names import remove, require, unknown
from .promotion import require_integer


def triangle(x: TensorType, row: object, col: object, k: object = INT) -> TensorType:
    """The type of `x`, which has both dims."""
    require(x, *as_dims((row, col)), way_out="Take two of those.")
    require_integer(k, "k")
    return x


def diagonal(x: TensorType, row: object, col: object) -> TensorType:
    """`x`, which has both dims, without `col`."""
    return TensorType(x.dtype, remove(triangle(x, row, col), as_dim(col)))


def matrix(row: object, col: object, k: object = INT, *, dtype: object) -> TensorType:
    """The two sized dims."""
    require_integer(k, "k")
    return create(row, col, dtype=dtype)


def identity(dim: object, *, dtype: object) -> TensorType:
    """The sized `dim` and its twin."""
    dims = as_sized_dims((dim,))
    return TensorType(as_dtype(dtype, Float32), dims if unknown(dims) else (*dims, twin(dims[0])))
