"""What a backend offers for factorising stacks of matrices, `[batch, rows, columns]`."""

import math
from abc import ABC, abstractmethod
from typing import Any

from .base import Array


class Factorisations(ABC):
    """The routines in which NumPy and CuPy differ. None raises for a matrix that it cannot take.

    The stacks are never empty, and are not written to.
    """

    xp: Any

    @abstractmethod
    def cholesky(self, a: Array) -> Array:
        """The factors of symmetric matrices, in the lower triangle, or NaN where there is none."""

    @abstractmethod
    def solve_triangular(self, a: Array, b: Array, lower: bool) -> Array:
        """`x` in `a @ x == b`, reading one triangle of `a`."""

    @abstractmethod
    def lu(self, a: Array) -> Array:
        """LAPACK's packed factors, and in one more column the row that each was swapped with."""

    @abstractmethod
    def lu_solve(self, factors: Array, b: Array, transposed: bool) -> Array:
        """`x` in `a @ x == b`, or in `a.T @ x == b`, given what `lu` made of `a`."""

    def cancellation(self, a: Array, factors: Array) -> Array:
        """`[batch, 1, 1]`: how much the elements cancel. NaN marks a matrix that is not finite.

        A singular matrix seldom leaves a pivot of exactly 0. But solving with it and with its
        transpose gives its two null vectors, and this is `|left| @ |a| @ |right|` over
        `left @ a @ right`. Unlike a condition number, it does not grow with bad scaling.
        """
        xp, magnitudes = self.xp, abs(a)
        scale = magnitudes.max((1, 2), keepdims=True)  # So that the vectors do not overflow.
        probe = xp.sin(xp.arange(1, a.shape[1] + 1, dtype=a.dtype))[:, None]
        right = self.lu_solve(factors, scale * probe, False)
        left = self.lu_solve(factors, xp.copysign(scale, right), True)
        shares = abs(right) / abs(right).sum(1, keepdims=True)
        # Not a matrix product, whose threads would get in the way of LAPACK's.
        sums = xp.einsum("bij,bj->bi", magnitudes, shares[..., 0])[..., None] / scale
        ratio = (abs(left) * sums).sum(1, keepdims=True)
        return xp.where(scale < math.inf, xp.where(ratio == ratio, ratio, math.inf), math.nan)

    @abstractmethod
    def exponential(self, a: Array) -> Array:
        """The exponentials of finite matrices."""
