"""Planning a contraction as a generated matrix product, with an epilogue on each finished strip."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.expr import Expr
from ...core.primitives.contraction import contract
from ...core.primitives.reductions import total
from ...core.primitives.views import reshape
from ..fusion import plain_epilogue
from ..indices import Index
from ..steps import Call, View
from ..terms import RESULT, cost
from . import tiles
from .builder import Code, Variable
from .evaluation import Evaluation
from .kernels import Launch, vector_widths
from .machine import Machine, compiled
from .operations import stored_kind
from .templates import Locator, Template, abstract
from .tiles import STRIP, Plan

_DEEPEST = 512
_PACKED = 192 << 10
"""The bytes of the right operand to pack at a time, which must stay in the second-level cache."""
_MOST_SUMS = 256 << 10
_MOST_PARTIAL = 1 << 18
_RUN = 16
_SMALL = 64 << 10


class Axis(NamedTuple):
    """A label of a contraction, with its stride in each operand and in the result."""

    size: int
    left: int
    right: int
    result: int


class Matrices(NamedTuple):
    """A call as a batch of `left @ right`. The columns are the result's innermost axis."""

    left: View
    right: View
    batch: list[Axis]
    rows: list[Axis]
    columns: Axis
    depth: list[Axis]


def matrices(
    node: Expr, operands: Sequence[View], result: View, indices: Iterable[Index]
) -> Matrices:
    """Group the axes. Two become one only if all of the epilogue's `indices` allow it."""
    *labels, out = node.params
    order = [out[axis] for axis in result.order if result.shape[axis] > 1]
    sides = list(zip(operands, labels, strict=True))
    (left, left_labels), (right, right_labels) = sides if order[-1] in labels[1] else sides[::-1]
    sizes = dict(zip(left_labels + right_labels, left.shape + right.shape, strict=True))
    strides = [
        dict(zip(names, view.strides, strict=True))
        for names, view in ((left_labels, left), (right_labels, right), (out, result))
    ]
    axes = {x: Axis(size, *(steps.get(x, 0) for steps in strides)) for x, size in sizes.items()}
    indices = list(indices)

    def merged(chosen: Iterable[int]) -> list[Axis]:
        found: list[Axis] = []
        for inner in map(axes.__getitem__, chosen):
            if found and _continues(found[-1], inner, indices):
                inner = inner._replace(size=found.pop().size * inner.size)
            found.append(inner)
        return found

    *wide, columns = merged(x for x in order if x not in left_labels)
    summed = [x for x in sizes if x not in out and sizes[x] > 1]
    depth = merged(sorted(summed, key=lambda x: -abs(axes[x].left)))
    size, step, stride, _ = depth[-1]
    if 1 not in (columns.right, stride) and size % _RUN == 0:
        # Each operand has its own order. Short runs of the left's, in the right's order, suit both.
        runs = Axis(size // _RUN, step * _RUN, stride * _RUN, 0)
        depth = [
            *sorted([*depth[:-1], runs], key=lambda x: -abs(x.right)),
            Axis(_RUN, step, stride, 0),
        ]
    return Matrices(
        left,
        right,
        merged(x for x in order if x in left_labels and x in right_labels) + wide,
        merged(x for x in order if x not in right_labels),
        columns,
        depth,
    )


def in_parts(node: Expr) -> Expr:
    """A long sum over the leading axis, with a small result, as shorter ones for threads to share."""
    *labels, out = node.params
    sizes = dict(zip(labels[0], node.operands[0].shape, strict=True))
    summed = [x for x in sizes if x not in out and sizes[x] > 1]
    batched = any(x in labels[1] and sizes[x] > 1 for x in sizes if x in out)
    most = min(8, math.prod(sizes[x] for x in summed) // _DEEPEST, _MOST_PARTIAL // node.size)
    cut = summed[0]
    parts = max((n for n in range(1, most + 1) if sizes[cut] % n == 0), default=1)
    if batched or parts == 1 or any(own[0] != cut for own in labels):
        return node
    operands: list[Any] = []
    for x, own in zip(node.operands, labels, strict=True):
        axis = own.index(cut)
        shape = (*x.shape[:axis], parts, sizes[cut] // parts, *x.shape[axis + 1 :])
        operands += reshape(x, shape), (*own[:axis], "part", *own[axis:])
    return total(contract(*operands, ("part", *out)), (0,))  # type: ignore[call-arg]


def _continues(outer: Axis, inner: Axis, indices: list[Index]) -> bool:
    return outer[1:] == tuple(stride * inner.size for stride in inner[1:]) and all(
        index.stride(outer.result) == index.stride(inner.result) * inner.size for index in indices
    )


def _count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


@functools.lru_cache(256)
def offsets(axes: tuple[tuple[int, int], ...]) -> np.ndarray[Any, Any]:
    """The offset of each position, row-major, along axes that are each a size and a stride."""
    table = np.zeros(1, np.int64)
    for size, stride in axes:
        table = np.add.outer(table, np.arange(size) * stride).ravel()
    return table


@functools.cache
def _strip_offsets(size: int) -> np.ndarray[Any, Any]:
    return np.append(np.arange(STRIP), np.arange(_DEEPEST) * tiles.STRIP_PITCH) * size


def _rounded_up(count: int, pieces: int, multiple: int) -> int:
    """The size of each of `pieces`, as a multiple of something."""
    return -(-count // (pieces * multiple)) * multiple


def launch(call: Call, machine: Machine, locate: Locator, threads: int) -> Launch:
    """Plan a product. Only the blocks of rows and columns depend on `threads`, and no sum does."""
    epilogue = call.epilogue or plain_epilogue(call)
    shape = matrices(call.node, call.operands, call.result, epilogue.indices)
    kind, size = stored_kind(call.node.dtype), call.node.dtype.bits // 8
    batch, rows, columns = _count(shape.batch), _count(shape.rows), shape.columns.size
    depth, lanes = _count(shape.depth), machine.vector_bytes // size
    widest = machine.registers // 8
    registers = min(
        (n for n in (4, 2, 1) if n <= widest),
        key=lambda n: _rounded_up(columns, 1, n * lanes) * (1 + 0.7 / n**2),
    )
    panel = registers * lanes
    cycles = batch * rows * _rounded_up(columns, 1, panel) * (depth + 8 + cost(epilogue.terms))
    cycles //= 2 * lanes

    adjacent = shape.rows[-1].left == 1 and (
        len(shape.rows) == 1 or shape.rows[-1].size % STRIP == 0
    )
    copies = adjacent and abs(shape.depth[-1].left) * size >= 256 and columns > 2 * panel
    # With few rows the cost is reading the right operand, which goes best a whole row at a time.
    streamed = (
        rows <= 32 and shape.columns.right == 1 and columns >= 256 and depth * columns > 1 << 18
    )
    depth_block = _rounded_up(
        depth, -(-depth // (32 if streamed else 256 if copies else _DEEPEST)), 8
    )
    several = depth_block < depth
    down = shape.depth[0].right * size
    as_it_is = len(shape.depth) == shape.columns.right == 1 and columns % panel == 0
    as_it_is = as_it_is and (
        abs(down) * depth <= _SMALL
        or (rows <= STRIP and not streamed)
        or columns * size == down <= 256
    )
    column_blocks = -(-columns * min(depth_block, depth) * size // _PACKED)
    column_blocks = max(column_blocks, -(-columns * size * STRIP // (24 << 10)))
    parts = 1
    if batch < 4 * threads and batch % threads:
        # Each part of the rows packs the columns again, so it must be long enough to repay that.
        by_rows = as_it_is or rows >= 192 * threads or columns < 2 * threads * panel
        if by_rows and rows >= threads * STRIP:
            parts = threads
        else:
            column_blocks = _rounded_up(column_blocks, 1, threads)
    column_block = _rounded_up(columns, column_blocks, panel)
    column_blocks = -(-columns // column_block)
    if several:
        row_blocks = -(-rows * column_block * size // (parts * _MOST_SUMS))
    else:
        row_blocks = -(-8 * threads // (batch * parts * column_blocks))
    row_block = _rounded_up(rows, parts * row_blocks, STRIP)
    row_blocks = -(-rows // (parts * row_block))

    if shape.columns.right == 1:
        pack = tiles.pack_rows(kind, panel)
    else:
        inner = shape.depth[-1]
        side = min(lanes, 32 // size)
        runs = inner.right == 1 and (len(shape.depth) == 1 or inner.size % side == 0)
        pack = tiles.pack_columns(kind, panel, side, runs)
    tables = [
        offsets(tuple((axis.size, getattr(axis, operand) * size) for axis in axes))
        for axes, operand in (
            (shape.batch, "left"),
            (shape.batch, "right"),
            (shape.rows, "left"),
            (shape.depth, "left"),
            (shape.depth, "right"),
            (shape.batch, "result"),
        )
    ]
    *addresses, result_batches = (table.ctypes.data for table in tables)
    direct = call.epilogue is None and len(shape.rows) == 1 and columns % panel == 0
    loops = [*shape.batch, *shape.rows, shape.columns]
    template, own = abstract(
        epilogue, tuple(x.size for x in loops), [x.result for x in loops], locate
    )
    widths = vector_widths(
        epilogue, math.gcd(columns, column_block) if columns % lanes == 0 else columns, lanes
    )
    functions = {
        "pack": None if as_it_is else pack,
        "pack_strip": tiles.pack_strip(kind) if copies else None,
        "whole_strip": tiles.strip(kind, lanes, min(rows, STRIP), registers),
        "last_strip": tiles.strip(kind, lanes, rows % STRIP or STRIP, registers),
        "epilogue": None if direct else _epilogue(template, len(loops), widths),
    }
    result_slot, result_offset = locate(epilogue.writes[0])
    plan = Plan(
        *_start(shape.left, locate),
        *_start(shape.right, locate),
        *addresses,
        *(rows, columns, depth, row_block, column_block, depth_block),
        *(parts, row_blocks, column_blocks, shape.columns.right * size, panel),
        depth_stride=down,
        strip_offsets=_strip_offsets(size).ctypes.data,
        result_slot=result_slot,
        result_offset=result_offset,
        result_batches=result_batches,
        result_stride=shape.rows[0].result * size,
        **{name: compiled(source) if source else 0 for name, source in functions.items()},
    )
    units = batch * parts * column_blocks * row_blocks
    return Launch(tiles.product(kind), [*plan, *own], units, cycles, tables)


def _start(view: View, locate: Locator) -> tuple[int, int]:
    slot, offset = locate(view.buffer)
    return slot, offset + view.offset * view.buffer.dtype.bits // 8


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
