"""Cutting a matrix product into blocks that fit the caches and keep every thread busy."""

from .machine import Machine
from .matrices import Matrices, count
from .packing import DEEPEST_PACKED, STRIP

DEEPEST = 512
_STRIP_BYTES = 24 << 10
"""For a strip's sums, in the first-level cache."""
_PACKED_BYTES, _SUMS_BYTES = 192 << 10, 256 << 10
"""For a block of the right operand, and for unfinished sums, in the second-level cache."""
_ROWS_TO_REPAY_PACKING = 192
_UNITS_EACH = 8


def _share(total: int, pieces: int, multiple: int = 1) -> int:
    """The size of each of `pieces`, rounded up to a multiple of something."""
    return -(-total // (pieces * multiple)) * multiple


class Blocking:
    """The sizes that `tiles.Plan` describes. Sums are the same for any number of `threads`."""

    def __init__(self, shape: Matrices, size: int, machine: Machine, threads: int) -> None:
        self.batch, self.rows, self.depth = map(count, (shape.batch, shape.rows, shape.depth))
        self.columns = columns = shape.columns.size
        self.lanes = lanes = machine.vector_bytes // size
        vectors = _share(columns, lanes)
        self.registers = min(machine.registers // 8, 1 << (vectors - 1).bit_length())
        self.edge = vectors % self.registers
        self.panel = self.registers * lanes
        self._choose_packing(shape, size)
        self._choose_columns(size, threads)
        if self.depth_block < self.depth:
            blocks = _share(self.rows * self.widest * size, self.parts * _SUMS_BYTES)
        else:
            blocks = _share(_UNITS_EACH * threads, self.batch * self.parts * self.column_blocks)
        self.row_blocks = max(1, min(blocks, self.rows // (self.parts * STRIP)))

    def _choose_packing(self, shape: Matrices, size: int) -> None:
        *outer_rows, rows = shape.rows
        adjacent = rows.left == 1 and (not outer_rows or rows.size % STRIP == 0)
        scattered = abs(shape.depth[-1].left) * size >= 256
        self.packs_left = adjacent and scattered and self.columns > 2 * self.panel

        # With few rows the cost is fetching the right operand, best done a whole row at a time.
        in_order, pitch = shape.columns.right == 1, abs(shape.depth[0].right) * size
        large = self.columns >= 256 and self.depth * self.columns > 1 << 18
        streamed = in_order and large and self.rows <= 32
        deepest = 32 if streamed else DEEPEST_PACKED if self.packs_left else DEEPEST
        self.depth_block = _share(self.depth, _share(self.depth, deepest), 8)

        readable = in_order and len(shape.depth) == 1 and self.columns % self.panel == 0
        compact = pitch * self.depth <= 64 << 10 or self.columns * size == pitch <= 256
        read_once = self.rows <= STRIP and not streamed
        self.packs_right = not (readable and (compact or read_once))

    def _choose_columns(self, size: int, threads: int) -> None:
        width = self.columns * size
        blocks = max(
            _share(width * self.depth_block, _PACKED_BYTES), _share(width * STRIP, _STRIP_BYTES)
        )
        self.parts = 1
        if self.batch < 4 * threads and self.batch % threads:
            # Each part of the rows packs the same columns again.
            cheap = not self.packs_right or self.rows >= _ROWS_TO_REPAY_PACKING * threads
            if (cheap or self.columns < 2 * threads * self.panel) and self.rows >= threads * STRIP:
                self.parts = threads
            else:
                blocks = _share(blocks, 1, threads)
        # Wider granules let an epilogue take more vectors at a time.
        wide = 4 * self.lanes
        self.granule = wide if self.columns % (wide * threads) == 0 else self.panel
        self.column_blocks = min(blocks, _share(self.columns, self.granule))
        self.widest = _share(self.columns, self.column_blocks, self.granule)
