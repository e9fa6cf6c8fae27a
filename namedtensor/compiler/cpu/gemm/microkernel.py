"""The code of a matrix product: multiplying strips of rows by panels of columns.

Rows, batches and the summed axes are all reached through tables of offsets, so the same code
serves any strides, any number of axes and the overlapping windows of a convolution.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from ..builder import BYTES, Code, Operand, Value, Variable
from ..codegen import step_function
from ..vector_math import fma
from .pack import PACKED_STRIP, STRIP, STRIPS_AT_ONCE

_SCRATCH = (64, 72 << 10, 512 << 10)
"""Where a thread's scratch memory holds packed strips, packed columns, and sums."""

_UNROLLED = 4


class Plan(NamedTuple):
    """The arguments of `product`. Offsets are in bytes, and tables and functions are addresses.

    A unit is a block of rows by a block of columns. Units count through the batch, then the parts
    that the rows are cut into, then the blocks of columns, then the blocks of rows in a part.
    """

    left_slot: int
    left_offset: int
    right_slot: int
    right_offset: int
    left_batches: int
    right_batches: int
    left_rows: int
    left_depths: int
    right_depths: int
    rows: int
    columns: int
    depth: int
    granule: int
    """Blocks are as even as they can be, in whole strips and whole granules of columns."""
    widest: int
    depth_block: int
    parts: int
    row_blocks: int
    column_blocks: int
    column_stride: int
    panel: int
    """The columns that a strip takes at a time."""
    pack: int
    """Null where the right operand is read as it is, `depth_stride` bytes to a row."""
    depth_stride: int
    pack_strips: int
    """Null where the left operand is read as it is."""
    strip_offsets: int
    """The offsets of a packed strip's rows, and then those of its depths."""
    whole_strip: int
    last_strip: int
    epilogue: int
    """Null where the sums go straight to the result, which the fields below then describe."""
    result_slot: int
    result_offset: int
    result_batches: int
    result_stride: int


_ADDRESSES = {"left_batches", "right_batches", "left_rows", "left_depths", "right_depths"}
_ADDRESSES |= {
    "pack",
    "pack_strips",
    "strip_offsets",
    "whole_strip",
    "last_strip",
    "epilogue",
    "result_batches",
}


@functools.cache
def product(kind: str) -> str:
    """The step. The epilogue's own arguments follow the plan."""
    code, size = step_function(), BYTES[kind]
    arguments, slots, first, last, scratch = code.parameters
    plan = {
        name: arguments.at(i).load("ptr" if name in _ADDRESSES else "i64")
        for i, name in enumerate(Plan._fields)
    }
    left, right, result = (
        slots.at(plan[f"{side}_slot"]).load("ptr").at(plan[f"{side}_offset"], "i8")
        for side in ("left", "right", "result")
    )
    copy, packed, sums = (scratch.at(start, "i8") for start in _SCRATCH)
    packs, copies, finishes = (
        plan[name].to("i64", "ptrtoint").differs(0) for name in ("pack", "pack_strips", "epilogue")
    )
    several = plan["depth"] > plan["depth_block"]
    panel, sum_stride = plan["panel"], plan["widest"] * size
    sum_stride = code.select(finishes, sum_stride, plan["result_stride"])

    def block(number: Value, count: Value, total: Value, step: Operand) -> list[Value]:
        steps = (total + step - 1) // step
        return [
            code.intrinsic("smin", i * steps // count * step, total) for i in (number, number + 1)
        ]

    with code.loop(first, last) as unit:
        key, row_block = unit // plan["row_blocks"], unit % plan["row_blocks"]
        rest, column = key // plan["column_blocks"], key % plan["column_blocks"]
        batch, part = rest // plan["parts"], rest % plan["parts"]
        row_block, row_blocks = (
            part * plan["row_blocks"] + row_block,
            plan["parts"] * plan["row_blocks"],
        )
        top, bottom = block(row_block, row_blocks, plan["rows"], STRIP)
        column, end = block(column, plan["column_blocks"], plan["columns"], plan["granule"])
        width = end - column
        a = left.at(plan["left_batches"].at(batch).load(), "i8")
        b = right.at(plan["right_batches"].at(batch).load() + column * plan["column_stride"], "i8")
        c = result.at(plan["result_batches"].at(batch).load() + column * size, "i8")
        with code.loop(0, plan["depth"], plan["depth_block"]) as k:
            depth = code.intrinsic("smin", plan["depth_block"], plan["depth"] - k)
            depths = plan["right_depths"].at(k)
            # The first word of scratch memory, zero as a step begins, says what is packed there.
            with code.when(packs & (several | scratch.load().differs(key + 1))):
                stride = plan["column_stride"]
                code.call(plan["pack"], [packed, b, depths, depth, width, stride, panel], "i64")
                scratch.store(key + 1)
            source = code.select(packs, packed, b.at(depths.load(), "i8"))
            down = code.select(packs, panel * size, plan["depth_stride"])
            across = code.select(packs, depth, 1) * panel * size
            with code.loop(top, bottom, STRIP) as row:
                height = code.intrinsic("smin", bottom - row, STRIP)
                strip = code.select(height.equals(STRIP), plan["whole_strip"], plan["last_strip"])
                out = sums.at(code.select(several, (row - top) * sum_stride, 0), "i8")
                home = c.at(row * plan["result_stride"], "i8")
                out = code.select(finishes, out, home)
                lying = [a, plan["left_rows"].at(row), plan["left_depths"].at(k)]
                turn = (row - top) // STRIP % STRIPS_AT_ONCE
                with code.when(copies & turn.equals(0)):
                    code.call(plan["pack_strips"], [copy, *lying, depth, bottom - row], "i64")
                copied = [
                    copy.at(turn * PACKED_STRIP, kind),
                    plan["strip_offsets"],
                    plan["strip_offsets"].at(STRIP),
                ]
                operands = [code.select(copies, *x) for x in zip(copied, lying, strict=True)]
                operands += [depth, source, down, across, width, out, sum_stride, k]
                operands += [home, plan["result_stride"]]
                code.call(strip, operands, "i64")
                with code.when(finishes & (k + depth).equals(plan["depth"])):
                    own, start = arguments.at(len(Plan._fields)), batch * plan["rows"] + row
                    place = [start, start + height, column, end]
                    code.call(plan["epilogue"], [own, slots, *place, out, sum_stride], "i64")
    return code.source()


@functools.cache
def strip(kind: str, lanes: int, height: int, registers: int, edge: int) -> str:
    """Multiplies `height` rows by panels that are `registers` vectors wide, into `out`.

    If the width is not whole panels, the last one needs only `edge` vectors. Meanwhile it fetches
    `home`, where the sums will be stored in the end.
    """
    code = Code("ptr", "ptr", "ptr", "i64", "ptr", *["i64"] * 3, "ptr", "i64", "i64", "ptr", "i64")
    left, rows, depths, depth, right, down, across, width, out, out_stride, *rest = code.parameters
    adds, home, home_stride = rest
    starts = [left.at(rows.at(i).load(), "i8") for i in range(height)]

    def multiply(panel: Value, used: int) -> None:
        places = [(i, j) for i in range(height) for j in range(used)]
        sums = {place: Variable(code.constant(0, kind).spread(lanes)) for place in places}
        cursor = Variable(right.at(panel * across, "i8"))
        for i, line in itertools.product(range(height), range(0, used * lanes * BYTES[kind], 64)):
            home.at(panel * (registers * lanes), kind).at(home_stride * i + line, "i8").prefetch()

        def accumulate(k: Value) -> None:
            offset, here = depths.at(k).load(), cursor.get()
            row = [here.at(j * lanes, kind).load(kind, lanes) for j in range(used)]
            for i, start in enumerate(starts):
                factor = start.at(offset, "i8").load(kind).spread(lanes)
                for j in range(used):
                    sums[i, j].set(fma(factor, row[j], sums[i, j].get()))
            cursor.set(here.at(down, "i8"))

        unrolled = depth & -_UNROLLED
        with code.loop(0, unrolled, _UNROLLED) as k:
            for ahead in range(_UNROLLED):
                accumulate(k + ahead)
        with code.loop(unrolled, depth) as k:
            accumulate(k)
        corner = out.at(panel * (registers * lanes), kind)
        targets = {(i, j): corner.at(out_stride * i, "i8").at(j * lanes, kind) for i, j in places}
        with code.when(adds.differs(0)):
            for place, total in sums.items():
                total.set(total.get() + targets[place].load(kind, lanes))
        for place, total in sums.items():
            targets[place].store(total.get())

    vectors = (width + (lanes - 1)) // lanes
    with code.loop(0, vectors // registers) as panel:
        multiply(panel, registers)
    if edge:
        with code.when((vectors % registers).differs(0)):
            multiply(vectors // registers, edge)
    return code.source()
