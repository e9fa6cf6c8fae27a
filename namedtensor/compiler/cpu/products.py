"""Planning a contraction as a generated matrix product, with an epilogue on each finished strip."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..fusion import plain_epilogue
from ..steps import Call
from ..terms import RESULT, cost
from . import packing, tiles
from .blocking import DEEPEST, Blocking
from .builder import BYTES, Code, Variable
from .evaluation import Evaluation
from .kernels import Launch, vector_widths
from .machine import Machine, compiled
from .matrices import Matrices, matrices, offsets
from .operations import stored_kind
from .packing import STRIP, STRIP_PITCH
from .templates import Locator, Template, abstract
from .tiles import Plan


def launch(call: Call, machine: Machine, locate: Locator, threads: int) -> Launch:
    """Plan a product."""
    epilogue, kind = call.epilogue or plain_epilogue(call), stored_kind(call.node.dtype)
    shape, size = matrices(call.node, call.operands, call.result, epilogue.indices), BYTES[kind]
    cut = Blocking(shape, size, machine, threads)
    loops = [*shape.batch, *shape.rows, shape.columns]
    sizes, periods = tuple(x.size for x in loops), [x.result for x in loops]
    template, own = abstract(epilogue, sizes, periods, locate)
    run = cut.columns if cut.columns % cut.lanes else math.gcd(cut.columns, cut.granule)
    widths = vector_widths(epilogue, run, cut.lanes)
    direct = call.epilogue is None and len(shape.rows) == 1 and cut.columns % cut.panel == 0
    functions = {
        "pack": _packing(shape, kind, cut) if cut.packs_right else None,
        "pack_strips": packing.pack_strips(kind) if cut.packs_left else None,
        "whole_strip": tiles.strip(kind, cut.lanes, min(cut.rows, STRIP), cut.registers, cut.edge),
        "last_strip": tiles.strip(
            kind, cut.lanes, cut.rows % STRIP or STRIP, cut.registers, cut.edge
        ),
        "epilogue": None if direct else _epilogue(template, len(loops), widths),
    }
    tables = {
        "left_batches": offsets(tuple((x.size, x.left * size) for x in shape.batch)),
        "right_batches": offsets(tuple((x.size, x.right * size) for x in shape.batch)),
        "result_batches": offsets(tuple((x.size, x.result * size) for x in shape.batch)),
        "left_rows": offsets(tuple((x.size, x.left * size) for x in shape.rows)),
        "left_depths": offsets(tuple((x.size, x.left * size) for x in shape.depth)),
        "right_depths": offsets(tuple((x.size, x.right * size) for x in shape.depth)),
        "strip_offsets": _strip_offsets(size),
    }
    plan = {name: value for name, value in vars(cut).items() if name in Plan._fields}
    plan |= {name: compiled(source) if source else 0 for name, source in functions.items()}
    plan |= {name: table.ctypes.data for name, table in tables.items()}
    result = call.result._replace(buffer=epilogue.writes[0])
    for name, view in (("left", shape.left), ("right", shape.right), ("result", result)):
        plan[f"{name}_slot"], start = locate(view.buffer)
        plan[f"{name}_offset"] = start + view.offset * size
    plan["column_stride"], plan["depth_stride"] = (
        shape.columns.right * size,
        shape.depth[0].right * size,
    )
    plan["result_stride"] = shape.rows[0].result * size

    units = cut.batch * cut.parts * cut.column_blocks * cut.row_blocks
    vectors = cut.batch * cut.rows * -(-cut.columns // cut.lanes)
    cycles = vectors * (cut.depth + 8 + cost(epilogue.terms)) // 2
    return Launch(tiles.product(kind), [*Plan(**plan), *own], units, cycles, tables)


def _packing(shape: Matrices, kind: str, cut: Blocking) -> str:
    if shape.columns.right == 1:
        return packing.pack_rows(kind, cut.panel)
    (*outer, inner), side = shape.depth, min(cut.lanes, 32 // BYTES[kind])
    runs = inner.right == 1 and (not outer or inner.size % side == 0)
    return packing.pack_columns(kind, cut.panel, side, runs)


@functools.cache
def _strip_offsets(size: int) -> np.ndarray[Any, Any]:
    return np.append(np.arange(STRIP), np.arange(DEEPEST) * STRIP_PITCH) * size


@functools.lru_cache(4096)
def _epilogue(template: Template, loops: int, widths: tuple[int, int]) -> str:
    """Stores rows `top` to `bottom`, counted through the whole batch, from the sums in `sums`."""
    code = Code("ptr", "ptr", "i64", "i64", "i64", "i64", "ptr", "i64")
    top, bottom, left, right, sums, sum_stride = code.parameters[2:]
    along, down = loops - 1, loops - 2
    state = Evaluation(code, template, along, lambda x: {*range(loops)} if x.op is RESULT else None)
    everything = range(len(template.nodes))
    state.hoist(everything)
    row = Variable(top)
    with code.forever() as done:
        # Dividing is slow, so it is done once for each run of rows along the innermost axis.
        first, counters = row.get(), {}
        rest = first
        for loop in range(down, 0, -1):
            counters[loop], rest = rest % state.argument(loop), rest // state.argument(loop)
        counters[0] = rest
        start = counters.pop(down)
        count = code.intrinsic("smin", bottom - first, state.argument(down) - start)
        with code.loop(0, count) as i, state.inside(counters | {down: start + i}):
            state.hoist(everything)
            line = sums.at((first - top + i) * sum_stride, "i8")

            def body() -> None:
                for j, node in enumerate(template.nodes):
                    if node.op is RESULT:
                        kind = stored_kind(node.dtype)
                        place = line.at(state.counters[along] - left, kind)
                        state.values[j] = place.load(kind, state.lanes)
                state.store(template.stores)

            state.each_vector(left, right, widths, body)
        row.set(first + count)
        code.leave(done, row.get() >= bottom)
    return code.source()
