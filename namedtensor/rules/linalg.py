"""Rules for linear algebra. A square matrix is `[D, Twin[D]]`, wherever the two sit."""

from ..dims import twin
from ..errors import DimError
from .abstract import ANY_DIMS, INT, Name, TensorType
from .arguments import as_dim
from .names import broadcast_dims, joined, related, require, unknown, without
from .promotion import floating, promote, require_integer, require_numeric


def square_over(a: TensorType, over: object = None) -> Name:
    """The dim of the rows of `a`: `over`, or else the only one whose twin `a` has too."""
    if over is not None:
        dim = as_dim(over)
        if dim is not ANY_DIMS:
            way_out = f"A matrix over {dim} has {dim} and {twin(dim)}: rename its dims to those."
            require(a, dim, twin(dim), way_out=way_out, subject="the matrix")
        return dim
    if unknown(a.dims):
        return ANY_DIMS
    found = [dim for dim in a.dims if twin(dim) in a.dims]
    if len(found) > 1:
        raise DimError(f"the tensor has {a}, which is square over {joined(found)}. Pass over=.")
    if not found:
        raise DimError(
            f"the tensor has {a}, but a square matrix has a dim and its twin, as in [D, Twin[D]]. "
            "Rename its columns to the twin of its rows."
        )
    return found[0]


def _twin(dim: Name) -> Name:
    return dim if dim is ANY_DIMS else twin(dim)


def _real(dims: tuple[Name, ...], *operands: TensorType) -> TensorType:
    require_numeric(*operands)
    return TensorType(floating(promote(*operands)), dims)


def of_square(a: TensorType, *, over: object) -> TensorType:
    """The dims of a square matrix, in a floating dtype."""
    square_over(a, over)
    return _real(a.dims, a)


def matrix_power(a: TensorType, n: object = INT, *, over: object) -> TensorType:
    """As `of_square`, with an integer exponent."""
    require_integer(n, "the exponent")
    return of_square(a, over=over)


def determinant(a: TensorType, *, over: object) -> TensorType:
    """A square matrix without its pair, in a floating dtype."""
    dim = square_over(a, over)
    return _real(without(a.dims, dim, _twin(dim)), a)


def slogdet(a: TensorType, *, over: object) -> tuple[TensorType, TensorType]:
    """Two of `determinant`."""
    return (determinant(a, over=over),) * 2


def _require_rows(b: TensorType, row: Name) -> None:
    way_out = f"It needs {row}, the rows of the matrix."
    for dim in () if unknown(b.dims, (row,)) else filter(lambda x: related(x, row), b.dims):
        way_out = f"Pass b.rename({dim}, {row})."
    require(b, row, way_out=way_out, subject="the right-hand side")


def solve(a: TensorType, b: TensorType, *, over: object) -> TensorType:
    """`b`, which has the rows of `a`, broadcast with the batch dims of `a`."""
    dim = square_over(a, over)
    _require_rows(b, dim)
    return _real(broadcast_dims(b.dims, without(a.dims, _twin(dim))), a, b)
