"""How a kernel's positions are shared among threads.

Every kernel is a set of rows, each reduced by some lanes. A pointwise kernel has rows of one
position. A thread takes `width` neighbours in the innermost loop, to load them in one instruction.
"""

import math
from typing import NamedTuple

from ..steps import Kernel

_THREADS = 256
_ENOUGH_THREADS = 1 << 16
_MOST_ITEMS = 4
TILE_ROWS, TILE_COLUMNS = 32, 8


class Tiling(NamedTuple):
    """A block has `lanes * slots` threads, and both are powers of two."""

    width: int
    along: bool
    """The innermost loop is reduced, so a thread's neighbours are in one row, not in several."""
    lanes: int
    slots: int
    items: int
    """How many groups of neighbours a lane takes at a time."""
    blocks: int
    tile: tuple[int, ...] = ()
    """For a pointwise kernel that transposes, how much of each loop a block takes."""

    @property
    def threads(self) -> int:
        """The size of a block."""
        return self.lanes * self.slots

    @property
    def stretch(self) -> int:
        """How many positions of a row its lanes take at a time."""
        return self.lanes * self.items * (self.width if self.along else 1)


def parts(size: int, part: int) -> int:
    """How many parts cover a size."""
    return -(-size // part)


def rounded(size: int) -> int:
    """A size in bytes that keeps what follows aligned."""
    return parts(size, 256) * 256


def power_of_two(size: int) -> int:
    """The least that is no smaller than `size`."""
    return 1 << (size - 1).bit_length()


def width_of(kernel: Kernel) -> int:
    """As many neighbours as fill 16 bytes of the widest array that is read or written whole."""
    addresses = [x.params for x in kernel.loads] + [store.address for store in kernel.stores]
    dense = [x for x in addresses if x.at.stride(1) == 1]
    if not dense:
        return 1
    reach = max(x.at.reach for x in dense)
    width = min(8, 128 // max(x.buffer.dtype.bits for x in dense if x.at.reach == reach))
    while kernel.loops[-1].size % width:
        width //= 2
    return width


def _tile(kernel: Kernel, width: int) -> tuple[int, ...]:
    """A block that is a square of positions uses the whole of each cache line, in both orders."""
    *outer, innermost = kernel.loops
    against = [x for x in kernel.indices if x.reach == kernel.size and x.stride(1) > 1]
    for i, (size, period, _) in enumerate(outer):
        if any(x.stride(period) == 1 for x in against) and min(size, innermost.size) >= 16:
            return (*(TILE_ROWS if j == i else 1 for j in range(len(outer))), TILE_COLUMNS * width)
    return ()


def tiling_of(kernel: Kernel) -> Tiling:
    """Enough threads to fill the GPU, with neighbouring threads on neighbouring elements."""
    width, length = width_of(kernel), kernel.row_length
    rows, along = kernel.size // length, bool(kernel.loops) and kernel.loops[-1].reduced
    if length == 1 < len(kernel.loops) and (tile := _tile(kernel, width)):
        blocks = math.prod(parts(x.size, n) for x, n in zip(kernel.loops, tile, strict=True))
        return Tiling(width, False, 1, _THREADS, 1, blocks, tile)
    if along:
        length //= width
        most = 1024 if kernel.revisits and len(kernel.loads) <= 6 else _THREADS
        lanes = max(min(32, power_of_two(length)), power_of_two(parts(length, _MOST_ITEMS)))
        lanes = min(lanes, most)
    else:
        rows //= width
        side_by_side = power_of_two(kernel.loops[-1].size // width) if kernel.loops else 1
        most, lanes = _THREADS // min(8, side_by_side), 1
    while lanes < min(length, most) and rows * lanes < _ENOUGH_THREADS * (1 if along else 2):
        lanes *= 2
    slots = max(1, _THREADS // lanes)
    items = min(parts(length, lanes), _MOST_ITEMS)
    if items * lanes < length and (len(kernel.loads) * width > 8 or lanes > _THREADS):
        items = 2
    return Tiling(width, along, lanes, slots, items, parts(rows, slots))


def part_length(kernel: Kernel) -> int:
    """Parts short enough to give about a thousand blocks, and long enough to be worth a launch."""
    innermost = kernel.loops[-1]
    if innermost.reduced:
        return min(max(kernel.size >> 10, 8192), 1 << 17)
    side_by_side = min(innermost.size, 32)
    return min(max(kernel.size >> 10, 4096), 1 << 17) // side_by_side
