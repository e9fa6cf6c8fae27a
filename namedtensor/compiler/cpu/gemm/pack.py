"""Copying the operands of a product into the order in which its strips read them."""

import functools

from ..builder import BYTES, Code
from ..transpose import transposed

STRIP = 6
"""The rows in a strip: as many as leave registers for a row of the right operand."""

STRIP_PITCH = 8
"""The elements from one depth of a packed strip to the next."""

DEEPEST_PACKED = 256
PACKED_STRIP = (DEEPEST_PACKED + 8) * STRIP_PITCH
STRIPS_AT_ONCE = 4
"""Packing these together uses most of each cache line that it fetches."""


@functools.cache
def pack_strips(kind: str) -> str:
    """Copies a few strips whose rows are adjacent. Their depths lie far apart."""
    code = Code("ptr", "ptr", "ptr", "ptr", "i64", "i64")
    packed, left, rows, depths, depth, height = code.parameters
    tops = range(0, STRIPS_AT_ONCE * STRIP, STRIP)
    starts = [
        left.at(rows.at(code.intrinsic("smin", top, height - 1)).load(), "i8") for top in tops
    ]
    masks = [
        code.first_lanes(code.intrinsic("smin", height - top, STRIP), STRIP_PITCH) for top in tops
    ]
    with code.loop(0, depth) as k:
        offset, later = (
            depths.at(i).load() for i in (k, code.intrinsic("smin", k + 16, depth - 1))
        )
        for line in range(0, tops.stop * BYTES[kind] + 63, 64):
            starts[0].at(later + line, "i8").prefetch()
        for i, (start, mask) in enumerate(zip(starts, masks, strict=True)):
            column = start.at(offset, "i8").load(kind, STRIP_PITCH, mask)
            packed.at(k * STRIP_PITCH + i * PACKED_STRIP, kind).store(column)
    return code.source()


def _pack_function() -> Code:
    """Copies `width` columns, `stride` bytes apart, to panels that are `depth` rows each."""
    return Code("ptr", "ptr", "ptr", "i64", "i64", "i64", "i64")


@functools.cache
def pack_rows(kind: str, panel: int) -> str:
    """The packing for columns that are next to each other."""
    code = _pack_function()
    packed, right, depths, depth, width, _, _ = code.parameters
    whole = width & -panel
    with code.loop(0, depth) as k:
        row, target = right.at(depths.at(k).load(), "i8"), packed.at(k * panel, kind)
        ahead = right.at(depths.at(code.intrinsic("smin", k + 6, depth - 1)).load(), "i8")
        with code.loop(0, whole, panel) as j:
            for line in range(0, panel * BYTES[kind], 64):
                ahead.at(j, kind).at(line, "i8").prefetch()
            target.at(j * depth, kind).store(row.at(j, kind).load(kind, panel))
        with code.when(whole < width):
            rest = row.at(whole, kind).load(kind, panel, code.first_lanes(width - whole, panel))
            target.at(whole * depth, kind).store(rest)
    return code.source()


@functools.cache
def pack_columns(kind: str, panel: int, side: int, transposes: bool) -> str:
    """The packing for any other columns. It `transposes` squares if each column is contiguous."""
    code = _pack_function()
    packed, right, depths, depth, width, stride, _ = code.parameters
    with code.loop(0, (width + (panel - 1)) & -panel, side) as j:
        # Columns past the end repeat the last, and their results are never read.
        starts = [
            right.at(code.intrinsic("smin", j + i, width - 1) * stride, "i8") for i in range(side)
        ]
        target = packed.at((j & -panel) * depth + (j & panel - 1), kind)
        squares = depth & -side if transposes else code.constant(0)
        if transposes:
            with code.loop(0, squares, side) as k:
                offset = depths.at(k).load()
                for start in starts:
                    start.at(offset + stride * side, "i8").prefetch()
                square = transposed([x.at(offset, "i8") for x in starts], kind)
                for i, row in enumerate(square):
                    target.at((k + i) * panel, kind).store(row)
        with code.loop(squares, depth) as k:
            offset = depths.at(k).load()
            row = code.vector([x.at(offset, "i8").load(kind) for x in starts], side)
            target.at(k * panel, kind).store(row)
    return code.source()
