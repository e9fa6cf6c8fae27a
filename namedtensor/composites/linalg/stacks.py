"""The notation in which formulas on stacks of matrices are written."""

import numpy as np

from ...backends import numpy_dtype
from ...core.ir import Expr
from ...core.primitives.casts import cast
from ...core.primitives.contraction import contract
from ...core.primitives.creation import iota, positions
from ...core.primitives.indexing import gather
from ...core.primitives.pointwise import equal, where
from ...core.primitives.views import expand, permute, reshape

MATRIX = (1, 2)
"""The axes of each matrix."""


def epsilon(x: Expr) -> float:
    """The gap between 1 and the next number of its dtype."""
    return float(np.finfo(numpy_dtype(x.dtype)).eps)


def transposed(a: Expr) -> Expr:
    """Each matrix's transpose."""
    return permute(a, (0, 2, 1))


def product(a: Expr, *others: Expr) -> Expr:
    """Matrix products, from the left."""
    for b in others:
        a = contract(a, "bij", b, "bjk", "bik")
    return a


def symmetrized(a: Expr) -> Expr:
    """The mean of each matrix and its transpose."""
    half = a * 0.5
    return half + transposed(half)


def as_row(x: Expr) -> Expr:
    """`[batch, n]` as `[batch, 1, n]`."""
    return reshape(x, (x.shape[0], 1, x.shape[1]))


def as_column(x: Expr) -> Expr:
    """`[batch, n]` as `[batch, n, 1]`."""
    return reshape(x, (*x.shape, 1))


def for_each(x: Expr, like: Expr) -> Expr:
    """`[batch]`, ready to broadcast against `like`."""
    return reshape(x, (*x.shape, *[1] * (like.rank - 1)))


def places(a: Expr) -> tuple[Expr, Expr]:
    """The row and the column of each element."""
    return positions(a.shape, 1, a.device), positions(a.shape, 2, a.device)


def on_diagonal(a: Expr) -> Expr:
    """The mask of the diagonal."""
    return equal(*places(a))


def identity_like(a: Expr) -> Expr:
    """An identity for each matrix."""
    return expand(cast(on_diagonal(a), a.dtype), a.shape)


def triangle(a: Expr, lower: bool) -> Expr:
    """Zeros in place of all that is above the diagonal, or below it."""
    row, column = places(a)
    return where(column <= row if lower else row <= column, a, 0)


def diagonal(a: Expr) -> Expr:
    """`[batch, n]`, of matrices with `n` rows and at least as many columns."""
    steps = iota((a.shape[1],), a.device)
    return permute(gather(permute(a, (1, 2, 0)), [steps, steps]), (1, 0))
