"""Pooling as a combination of strided windows, one for each position in the kernel.

So it is pointwise, and fuses with its neighbours. Where the windows tile the input, so is its
gradient. `axes` are the pooled ones, in the order of the kernel and the geometry.
"""

import functools
import math
import operator
from collections.abc import Callable

from ..core.ir import ArraySpec, Expr, Shape
from ..core.primitives.casts import cast
from ..core.primitives.convolution import Geometry
from ..core.primitives.creation import full, positions
from ..core.primitives.indexing import Window, update, window
from ..core.primitives.pointwise import equal, maximum, not_equal, where
from ..core.primitives.views import custom_vjp, expand, reshape
from ..dtypes import Bool, Int32, Int64

_MOST_TAPS = 16
"""A kernel with more positions is applied one axis at a time, to keep the graph small."""


class _Pooling:
    """The windows of one pooling over one input."""

    def __init__(self, x: Expr, axes: Shape, kernel: Shape, geometry: Geometry) -> None:
        self.x, self.axes, self.kernel, self.geometry = x, axes, kernel, geometry
        sizes = tuple(x.shape[axis] for axis in axes)
        self.taps = [dict(zip(axes, tap, strict=True)) for tap in geometry.taps(sizes, kernel)]
        self.inside = dict(zip(axes, map(Window, geometry.padding, sizes), strict=True))
        grown = dict(zip(axes, geometry.padded(sizes), strict=True))
        self.padded = x.spec._replace(shape=tuple(grown.get(*item) for item in enumerate(x.shape)))

    def read(self, fill: float) -> list[Expr]:
        """What each position in the kernel meets, with `fill` as the padding."""
        x = self.x
        if any(self.geometry.padding):
            x = update(full(fill, self.padded), self.inside, x)
        return [window(x, tap) for tap in self.taps]

    def spread(self, grad: Expr, winner: Expr | None = None) -> Expr:
        """Hand each output's gradient to all its inputs, or to the one that `winner` numbers."""
        if self.geometry.stride == self.kernel and not any(self.geometry.padding):
            return self._tiled(grad, winner)
        spread = full(0, self.padded)
        for number, tap in enumerate(self.taps):
            part = grad if winner is None else where(equal(winner, number), grad, 0)
            spread = update(spread, tap, part, add=True)
        return window(spread, self.inside)

    def _tiled(self, grad: Expr, winner: Expr | None) -> Expr:
        extents = dict(zip(self.axes, self.kernel, strict=True))
        parts = [(n, extents[i]) if i in extents else (n,) for i, n in enumerate(grad.shape)]
        tiles = sum(parts, ())
        outputs = sum(((part[0], 1)[: len(part)] for part in parts), ())
        grad = reshape(grad, outputs)
        if winner is not None:
            number = full(0, ArraySpec((), Int64, grad.device))
            for axis, extent in extents.items():
                within = sum(map(len, parts[:axis])) + 1
                number = number * extent + positions(tiles, within, grad.device)
            grad = where(equal(reshape(winner, outputs), cast(number, Int32)), grad, 0)
        covered = reshape(expand(grad, tiles), map(math.prod, parts))
        if covered.shape == self.x.shape:
            return covered
        corner = {axis: Window(0, covered.shape[axis]) for axis in self.axes}
        return update(full(0, self.x.spec), corner, covered)


def _max_vjp(
    grad: Expr, out: Expr, x: Expr, axes: Shape, kernel: Shape, geometry: Geometry
) -> Expr:
    windows = _Pooling(x, axes, kernel, geometry)
    wins = [equal(tap, out) | not_equal(tap, tap) for tap in windows.read(-math.inf)]
    if any(geometry.padding):
        # Padding ties with a window that is all minus infinity, and must not take its gradient.
        plane = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
        real = _Pooling(full(True, ArraySpec(plane, Bool, x.device)), axes, kernel, geometry).read(
            False
        )
        wins = list(map(operator.and_, wins, real))
    *others, (last, _) = enumerate(wins)
    winner = full(last, ArraySpec((), Int32, x.device))
    for number, won in reversed(others):
        winner = where(won, number, winner)
    return windows.spread(grad, winner if others else None)


@custom_vjp(_max_vjp)
def _largest(x: Expr, axes: Shape, kernel: Shape, geometry: Geometry) -> Expr:
    return functools.reduce(maximum, _Pooling(x, axes, kernel, geometry).read(-math.inf))


@custom_vjp(lambda grad, out, x, *pooling: _Pooling(x, *pooling).spread(grad))
def _summed(x: Expr, axes: Shape, kernel: Shape, geometry: Geometry) -> Expr:
    return functools.reduce(operator.add, _Pooling(x, axes, kernel, geometry).read(0))


def _pooled(
    pool: Callable[..., Expr], x: Expr, axes: Shape, kernel: Shape, geometry: Geometry
) -> Expr:
    if math.prod(kernel) <= _MOST_TAPS:
        return pool(x, axes, kernel, geometry)
    # The last axis goes first, so that the first of tied maxima in row-major order still wins.
    for i in reversed(range(len(axes))):
        one = Geometry((geometry.stride[i],), (geometry.padding[i],), (geometry.dilation[i],))
        x = pool(x, (axes[i],), (kernel[i],), one)
    return x


def max_pool(x: Expr, axes: Shape, kernel: Shape, geometry: Geometry) -> Expr:
    """The maximum of each window. As in PyTorch, the first of a tie takes the whole gradient."""
    return _pooled(_largest, x, axes, kernel, geometry)


def average_pool(x: Expr, axes: Shape, kernel: Shape, geometry: Geometry) -> Expr:
    """The mean of each window, in which padding counts as zeros."""
    return _pooled(_summed, x, axes, kernel, geometry) / math.prod(kernel)
