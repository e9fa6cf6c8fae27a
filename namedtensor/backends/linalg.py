"""What a backend offers for factorising stacks of matrices, `[batch, rows, columns]`."""

from abc import ABC, abstractmethod

from .base import Array


class Factorisations(ABC):
    """The routines in which NumPy and CuPy differ. None raises for a matrix that it cannot take.

    The stacks are never empty, and are not written to.
    """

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
