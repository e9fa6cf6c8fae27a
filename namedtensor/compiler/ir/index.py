"""Where elements are: as a function of an array's axes, or of a kernel's flat position.

A kernel counts positions from 0 to its size. Describing each access by that one number makes a
reshape free, and lets two kernels of one size merge whatever shapes they came from.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...core.ir import Shape
from ...core.symbolic.symbols import ascending


class Extent(NamedTuple):
    """Adds `position // period % size * stride` to an index."""

    period: int
    size: int
    stride: int


class Index(NamedTuple):
    """An offset, plus modes from the fastest to the slowest. Equal functions have equal indices."""

    offset: int
    extents: tuple[Extent, ...]

    @property
    def reach(self) -> int:
        """How many elements it steps through, not counting repeats due to broadcasting."""
        return math.prod([mode.size for mode in self.extents])

    def stride(self, period: int) -> int:
        """How far it moves with each turn of a loop that has this period."""
        for start, size, stride in self.extents:
            if start <= period < start * size:
                return stride * (period // start)
        return 0


def canonical(offset: int, extents: Iterable[tuple[int, int, int]]) -> Index:
    """The index with these modes, the fastest first."""
    merged: list[Extent] = []
    for period, size, stride in extents:
        if size == 1 or stride == 0:
            continue
        if merged:
            start, length, step = merged[-1]
            if (start * length, step * length) == (period, stride):
                merged[-1] = Extent(start, length * size, step)
                continue
        merged.append(Extent(period, size, stride))
    return Index(offset, tuple(merged))


@functools.lru_cache(4096)
def index_of(shape: Shape, strides: Shape, offset: int = 0) -> Index:
    """The index that walks a strided array in row-major order."""
    return canonical(offset, zip(row_major(shape)[::-1], shape[::-1], strides[::-1], strict=True))


def identity(size: int) -> Index:
    """The position itself."""
    return index_of((size,), (1,))


@functools.lru_cache(4096)
def each_axis(shape: Shape) -> tuple[Index, ...]:
    """The position along each axis."""
    periods = zip(row_major(shape), shape, strict=True)
    return tuple(canonical(0, [(period, size, 1)]) for period, size in periods)


@functools.lru_cache(4096)
def row_major(shape: Shape) -> Shape:
    """The strides, in elements, of a dense array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def picked(values: Sequence[int], order: Iterable[int]) -> Shape:
    """`values` in another order."""
    return tuple([values[axis] for axis in order])


@functools.lru_cache(4096)
def dense_strides(shape: Shape, order: Shape) -> Shape:
    """The strides of a dense array whose axes are stored in `order`, the outermost first."""
    strides = dict(zip(order, row_major(picked(shape, order)), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))


@functools.lru_cache(4096)
def storage_order(shape: Shape, strides: Shape) -> Shape:
    """The axes from the outermost to the innermost. One that never moves follows its neighbour."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    # Sliding windows tie with the axis that counts them, which makes the better inner loop.
    order = sorted(moving, key=lambda axis: (-abs(strides[axis]), axis < len(shape) - 1))
    for axis in range(len(shape)):
        if axis not in moving:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def boundaries(indices: Iterable[Index], size: int) -> list[int] | None:
    """The periods of the fewest nested loops in which every index is linear, and then `size`."""
    found = {1, size}
    for index in indices:
        for period, length, _ in index.extents:
            found.update((period, period * length))
    ordered = ascending(found)
    return None if any(b % a for a, b in itertools.pairwise(ordered)) else ordered


@functools.lru_cache(4096)
def strides_over(index: Index, shape: Shape) -> Shape | None:
    """The strides with which an array of `shape` follows `index`, if there are any."""
    periods = row_major(shape)
    strides = tuple(index.stride(p) if n > 1 else 0 for p, n in zip(periods, shape, strict=True))
    return strides if index_of(shape, strides, index.offset) == index else None


@functools.lru_cache(4096)
def compose(outer: Index, inner: Index) -> Index | None:
    """`outer` at the position that `inner` gives, unless no index can express that."""
    periods = ascending([1, *(p * n for p, size, _ in outer.extents for n in (1, size))])
    sizes = [b // a for a, b in itertools.pairwise(periods)] + [1 << 62]
    strides = [outer.stride(period) for period in periods]
    first = [inner.offset // period % size for period, size in zip(periods, sizes, strict=True)]
    low, high = first.copy(), first.copy()
    extents = []
    for period, size, stride in inner.extents:
        while size > 1:
            digit = max(i for i, start in enumerate(periods) if start <= abs(stride))
            step, rest = divmod(stride, periods[digit])
            turns = size if abs(step) * (size - 1) < sizes[digit] else sizes[digit] // abs(step)
            if rest or turns < 2 or size % turns:
                return None
            (high if step > 0 else low)[digit] += step * (turns - 1)
            extents.append((period, turns, step * strides[digit]))
            period, size, stride = period * turns, size // turns, stride * turns
    if min(low) < 0 or any(top >= size for top, size in zip(high, sizes, strict=True)):
        return None  # One digit would carry into the next.
    return canonical(
        outer.offset + sum(a * b for a, b in zip(first, strides, strict=True)), extents
    )
