"""A view whose axes may overlap, in which a convolution is a contraction."""

from collections.abc import Mapping, Sequence

from ..backends import Array, Backend
from ..core.expr import Expr, Kernel, Primitive


def _strided(backend: Backend, expr: Expr) -> Kernel:
    starts, moves = expr.params
    corner = tuple(slice(start, None) for start in starts)

    def view(x: Array) -> Array:
        strides = [sum(a * b for a, b in zip(move, x.strides, strict=True)) for move in moves]
        return backend.xp.lib.stride_tricks.as_strided(x[corner], expr.shape, strides)

    return view


STRIDED = Primitive("strided", _strided, view=True)
"""params: the operand's position at the origin, and how it moves along each axis of the result."""


def strided(x: Expr, starts: Sequence[int], axes: Sequence[tuple[int, Mapping[int, int]]]) -> Expr:
    """A view of `x`. Each axis is a size, and the step that it takes along some axes of `x`."""
    moves = tuple(tuple(steps.get(axis, 0) for axis in range(x.rank)) for _, steps in axes)
    shape = tuple(size for size, _ in axes)
    return Expr(STRIDED, (x,), (tuple(starts), moves), shape, x.dtype, x.device)
