"""Rules for triangles, diagonals, covariances and patterns of ones."""

from ..dims import twin
from ..dtypes import Float32
from ..errors import DimError
from .abstract import ANY_DIMS, INT, Dims, Name, TensorType, is_variadic
from .arguments import as_dim, as_dims, as_dtype, as_sized_dims
from .creation import create
from .names import remove, replace, require, unknown
from .promotion import require_integer
from .reductions import statistic


def triangle(x: TensorType, row: object, col: object, k: object = INT) -> TensorType:
    """The type of `x`, which has both dims."""
    require(x, *as_dims((row, col)), way_out="Take two of those.")
    require_integer(k, "k")
    return x


def diagonal(x: TensorType, row: object, col: object) -> TensorType:
    """`x`, which has both dims, without `col`."""
    return TensorType(x.dtype, remove(triangle(x, row, col), as_dim(col)))


def _squared(x: TensorType, dim: Name, way_out: str) -> Dims:
    """The dims of `x`, with the twin of `dim` after it."""
    if unknown(x.dims, (dim,)):
        return (ANY_DIMS,)
    if dim in x.dims and twin(dim) in x.dims:
        raise DimError(f"the tensor has {x}, with {twin(dim)} already. {way_out}")
    return replace(x, (dim,), (dim, twin(dim)))


def diag(x: TensorType, dim: object) -> TensorType:
    """`x` with the twin of `dim` after it."""
    name = as_dim(dim)
    way_out = f"To read a matrix's diagonal, use diagonal({name}, Twin[{name}])."
    return TensorType(x.dtype, _squared(x, name, way_out))


def covariance(x: TensorType, over: object, dim: object, *, correction: object) -> TensorType:
    """A statistic over `over`, with the twin of `dim` after it. None is the only dim left."""
    rest = statistic(x, as_dim(over), correction=INT if correction is None else correction)
    if dim is None and not unknown(rest.dims):
        if len(rest.dims) != 1 or is_variadic(rest.dims[0]):
            way_out = f"Name the dim of the variables, as in cov(x, {as_dim(over)}, Feature)."
            raise DimError(f"the tensor has {x}. {way_out}")
        dim = rest.dims[0]
    variables = ANY_DIMS if dim is None else as_dims((over, dim))[1]
    return TensorType(rest.dtype, _squared(rest, variables, "Rename that first."))


def matrix(row: object, col: object, k: object = INT, *, dtype: object) -> TensorType:
    """The two sized dims."""
    require_integer(k, "k")
    return create(row, col, dtype=dtype)


def identity(dim: object, *, dtype: object) -> TensorType:
    """The sized `dim` and its twin."""
    dims = as_sized_dims((dim,))
    return TensorType(as_dtype(dtype, Float32), dims if unknown(dims) else (*dims, twin(dims[0])))
