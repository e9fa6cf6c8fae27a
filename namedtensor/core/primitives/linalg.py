"""Factorisations of stacks of square matrices, `[batch, n, n]`, and solving with them.

None has a gradient or raises: `composites/linalg` adds both.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...backends import Backend, numpy_dtype
from ..ir import Expr, Kernel, Operand, Primitive, Several
from ..symbolic.symbols import deferred
from .views import permute, reshape


def _library(method: str) -> Callable[[Backend, Expr], Kernel]:
    def kernel(backend: Backend, expr: Expr) -> Kernel:
        if not expr.size:
            return deferred(_empty, backend, expr.shape, numpy_dtype(expr.dtype))
        settings = expr.params._asdict() if expr.params else {}
        return functools.partial(getattr(backend.factorisations(), method), **settings)

    return kernel


def _empty(backend: Backend, shape: object, dtype: object) -> Kernel:
    return lambda *arrays: backend.xp.zeros(shape, dtype)


def batch_stacks(node: Expr, operands: Sequence[Operand], n: int) -> list[Expr]:
    """The batching rule of a primitive whose operands and outputs all begin with one batch axis."""
    batch = node.operands[0].shape[0]
    arrays = tuple([reshape(x.spread(n), (n * batch, *x.expr.shape[-2:])) for x in operands])
    specs = node.specs if isinstance(node, Several) else [node.spec]
    longer = [spec._replace(shape=(n * batch, *spec.shape[1:])) for spec in specs]
    if isinstance(node, Several):
        outputs = Several(node.primitive, arrays, node.params, longer).outputs
    else:
        outputs = [Expr(node.primitive, arrays, node.params, *longer[0])]
    return [reshape(y, (n, *spec.shape)) for y, spec in zip(outputs, specs, strict=True)]


def _batch_solve(node: Expr, operands: Sequence[Operand], n: int) -> Expr | list[Expr]:
    """Examples that share their matrices are more columns."""
    (a, b), (batch, rows, columns) = operands, node.shape
    if a.stacked:
        return batch_stacks(node, operands, n)
    wide = reshape(permute(b.expr, (1, 2, 0, 3)), (batch, rows, n * columns))
    solved = Expr(node.primitive, (a.expr, wide), node.params, *wide.spec)
    return permute(reshape(solved, (batch, rows, n, columns)), (2, 0, 1, 3))


class Triangle(NamedTuple):
    """The params of `TRIANGULAR_SOLVE`: which half of the matrix it reads."""

    lower: bool


class Side(NamedTuple):
    """The params of `LU_SOLVE`: whether it solves with the transpose of what was factorised."""

    transposed: bool


def _primitive(name: str, batch: Callable[..., Expr | list[Expr]], thirds: int) -> Primitive:
    """It takes `thirds / 3` operations for each row, times each element of its last operand."""
    return Primitive(
        name,
        _library(name),
        None,
        batch,
        takes_symbols=True,
        flops=lambda x: thirds * x.shape[1] * x.operands[-1].size // 3,
    )


CHOLESKY = _primitive("cholesky", batch_stacks, 1)
"""Of symmetric matrices. Only its lower triangle means anything, and a failure leaves NaN there."""

LU = _primitive("lu", batch_stacks, 2)
"""`[batch, n, n + 1]`: LAPACK's packed factors, and then the row that each was swapped with."""

TRIANGULAR_SOLVE = _primitive("solve_triangular", _batch_solve, 3)
"""operands: the matrices, and right-hand sides `[batch, n, columns]`."""

LU_SOLVE = _primitive("lu_solve", _batch_solve, 6)
"""operands: what `LU` gave, and right-hand sides."""

FACTORISING = frozenset({CHOLESKY, LU, TRIANGULAR_SOLVE, LU_SOLVE})
