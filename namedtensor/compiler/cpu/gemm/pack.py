"""Copying the operands of a GEMM into the order in which its micropanels read them."""

import functools

from ..builder import BYTES, Code
from ..transpose import transposed

MR = 6
"""The rows in a micropanel: as many as leave registers for a row of the right operand."""

PACKED_MR = 8
"""The elements from one k of a packed micropanel to the next."""

KC_PACKED = 256
PACKED_MICROPANEL = (KC_PACKED + 8) * PACKED_MR
MICROPANELS_AT_ONCE = 4
"""Packing these together uses most of each cache line that it fetches."""


@functools.cache
def pack_left(kind: str) -> str:
    """Copies a few micropanels whose rows are adjacent. Their steps along k lie far apart."""
    code = Code("ptr", "ptr", "ptr", "ptr", "i64", "i64")
    packed, left, rows, k_offsets, k_size, height = code.parameters
    tops = range(0, MICROPANELS_AT_ONCE * MR, MR)
    starts = [
        left.at(rows.at(code.intrinsic("smin", top, height - 1)).load(), "i8") for top in tops
    ]
    masks = [code.first_lanes(code.intrinsic("smin", height - top, MR), PACKED_MR) for top in tops]
    with code.loop(0, k_size) as k:
        offset, later = (
            k_offsets.at(i).load() for i in (k, code.intrinsic("smin", k + 16, k_size - 1))
        )
        for line in range(0, tops.stop * BYTES[kind] + 63, 64):
            starts[0].at(later + line, "i8").prefetch()
        for i, (start, mask) in enumerate(zip(starts, masks, strict=True)):
            column = start.at(offset, "i8").load(kind, PACKED_MR, mask)
            packed.at(k * PACKED_MR + i * PACKED_MICROPANEL, kind).store(column)
    return code.source()


def _pack_function() -> Code:
    """Copies `width` columns, `stride` bytes apart, to panels that are `k_size` rows each."""
    return Code("ptr", "ptr", "ptr", "i64", "i64", "i64", "i64")


@functools.cache
def pack_rows(kind: str, panel: int) -> str:
    """The packing for columns that are next to each other."""
    code = _pack_function()
    packed, right, k_offsets, k_size, width, _, _ = code.parameters
    whole = width & -panel
    with code.loop(0, k_size) as k:
        row, target = right.at(k_offsets.at(k).load(), "i8"), packed.at(k * panel, kind)
        ahead = right.at(k_offsets.at(code.intrinsic("smin", k + 6, k_size - 1)).load(), "i8")
        with code.loop(0, whole, panel) as j:
            for line in range(0, panel * BYTES[kind], 64):
                ahead.at(j, kind).at(line, "i8").prefetch()
            target.at(j * k_size, kind).store(row.at(j, kind).load(kind, panel))
        with code.when(whole < width):
            rest = row.at(whole, kind).load(kind, panel, code.first_lanes(width - whole, panel))
            target.at(whole * k_size, kind).store(rest)
    return code.source()


@functools.cache
def pack_columns(kind: str, panel: int, side: int, transposes: bool) -> str:
    """The packing for any other columns. It `transposes` squares if each column is contiguous."""
    code = _pack_function()
    packed, right, k_offsets, k_size, width, stride, _ = code.parameters
    with code.loop(0, (width + (panel - 1)) & -panel, side) as j:
        # Columns past the end repeat the last, and their results are never read.
        starts = [
            right.at(code.intrinsic("smin", j + i, width - 1) * stride, "i8") for i in range(side)
        ]
        target = packed.at((j & -panel) * k_size + (j & panel - 1), kind)
        squares = k_size & -side if transposes else code.constant(0)
        if transposes:
            with code.loop(0, squares, side) as k:
                offset = k_offsets.at(k).load()
                for start in starts:
                    start.at(offset + stride * side, "i8").prefetch()
                square = transposed([x.at(offset, "i8") for x in starts], kind)
                for i, row in enumerate(square):
                    target.at((k + i) * panel, kind).store(row)
        with code.loop(squares, k_size) as k:
            offset = k_offsets.at(k).load()
            row = code.vector([x.at(offset, "i8").load(kind) for x in starts], side)
            target.at(k * panel, kind).store(row)
    return code.source()
