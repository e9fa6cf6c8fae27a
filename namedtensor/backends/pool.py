"""Main memory that is used again, since touching a fresh page costs more than computing on it."""

import collections
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

_SMALLEST = 1 << 16
"""The C allocator keeps smaller blocks by itself."""
_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
"""NumPy asks for these for large blocks, and gets only those that lie wholly inside one."""


class _Block(np.ndarray[Any, Any]):
    """Its own class stops NumPy from making it the base of views, in place of their lease."""

    __slots__ = ()


class Lease(np.ndarray[Any, Any]):
    """The base of one array and of nothing else. Its memory goes back when the last view dies."""

    __slots__ = ("block", "pool")
    block: tuple[_Block, int]
    pool: "_Pool"

    def __del__(self) -> None:
        self.pool.give_back(self.size, self.block)


class _Pool:
    """Idle blocks by size. It holds at most twice what was ever in use at once.

    A lease may die inside any of these methods, so there is no lock: each step is atomic.
    """

    def __init__(self) -> None:
        self.idle: dict[int, list[tuple[_Block, int]]] = collections.defaultdict(list)
        self.idle_bytes = self.leased_bytes = self.peak_bytes = 0

    def lease(self, size: int) -> Lease:
        try:
            block = self.idle[size].pop()
            self.idle_bytes -= size
        except IndexError:
            block = self._new_block(size)
        self.leased_bytes += size
        lease = Lease(size, np.uint8, *block)
        lease.block, lease.pool = block, self
        return lease

    def _new_block(self, size: int) -> tuple[_Block, int]:
        needed = self.leased_bytes + size
        if needed + self.idle_bytes > 2 * max(self.peak_bytes, needed):
            self.idle, self.idle_bytes = collections.defaultdict(list), 0
        alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else _ALIGNMENT
        memory = _Block(size + alignment, np.uint8)
        self.peak_bytes = max(self.peak_bytes, needed)
        return memory, -memory.ctypes.data % alignment

    def give_back(self, size: int, block: tuple[_Block, int]) -> None:
        self.leased_bytes -= size
        if self.idle_bytes + size <= self.most_idle:
            self.idle_bytes += size
            self.idle[size].append(block)

    most_idle = 1 << 31


_POOL = _Pool()


def allocator(
    shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]
) -> Callable[[], np.ndarray[Any, Any]]:
    """A function that makes dense, uninitialised arrays."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST:
        make: Callable[..., np.ndarray[Any, Any]] = np.ndarray
        return functools.partial(make, shape, dtype, None, 0, strides if size else None)
    # Eight sizes to each doubling let arrays of nearly one size share blocks.
    step = 1 << size.bit_length() - 4
    size, lease = -(-size // step) * step, _POOL.lease

    def allocate() -> np.ndarray[Any, Any]:
        try:
            return np.ndarray(shape, dtype, lease(size), 0, strides)
        except MemoryError:
            raise MemoryError(
                f"there is no room for {size / 2**30:,.1f} GiB, which an array of {dtype} with the "
                f"sizes {shape} takes. Check the sizes, or work on a part at a time."
            ) from None

    return allocate
