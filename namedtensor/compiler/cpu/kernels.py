"""Choosing how a fused kernel runs: its streams, its vector loop and its work items."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.primitives.reductions import Reduction
from ...dtypes import Bool
from ..ir.index import Index, index_of
from ..ir.scalar import LOAD, Term, cost, moved, rewriter, term
from ..ir.schedule import FusedKernel, Loop, Step
from .codegen import LONGEST_SWEEP, MOST_SWEPT, Nest, source_of
from .llvm import Machine
from .ops import COMBINERS
from .templates import Locator, abstract

_STREAMS = 4
_SMALLEST = 1 << 19


def interleaved(step: Step) -> list[Step]:
    """The step, or the same work in an order that has more streams."""
    if not isinstance(step, FusedKernel) or step.rows is None or step.size < _SMALLEST:
        return [step]
    streams = sum(x.params.at.reach == step.size for x in step.loads)
    only_reduces = all(map(step.once_a_row, step.stores)) and not step.revisits
    if streams != 1 or not only_reduces or cost(step.terms) > 8:
        return [step]
    loops = step.loops
    cut = 0 if loops[-1].reduced else next((i for i, x in enumerate(loops) if x.reduced), 0)
    size, period, reduced = loops[cut]
    share, left_over = divmod(size, _STREAMS)
    if share < 2 or (reduced and left_over):
        return [step]

    def part(first: int, count: int) -> Index:
        shape = tuple(count if i == cut else x.size for i, x in enumerate(loops))
        return index_of(shape, tuple(x.period for x in loops), first * period)

    parts = [part(i * share, share) for i in range(_STREAMS)]
    if reduced:
        return [_within_rows(step, step.rows, parts)]
    rest = [[part(size - left_over, left_over)]] if left_over else []
    return [_side_by_side(step, step.rows, positions) for positions in (parts, *rest)]


def _side_by_side(kernel: FusedKernel, rows: Index, parts: list[Index]) -> FusedKernel:
    stores = [x.rewritten(rewriter({}, part), part) for part in parts for x in kernel.stores]
    return FusedKernel(parts[0].reach, tuple(stores), moved(rows, parts[0])._replace(offset=0))


def _within_rows(kernel: FusedKernel, rows: Index, parts: list[Index]) -> FusedKernel:
    rows = moved(rows, parts[0])

    def folded(x: Term) -> Term:
        values = [rewriter({}, part)(x.operands[0]) for part in parts]
        value = functools.reduce(lambda a, b: term(COMBINERS[x.op], x.dtype, (a, b)), values)
        return term(x.op, x.dtype, (value,), rows)

    rewrite = rewriter(
        {x: folded(x) for x in kernel.terms if isinstance(x.op, Reduction)}, parts[0]
    )
    return FusedKernel(
        parts[0].reach, tuple(x.rewritten(rewrite, parts[0]) for x in kernel.stores), rows
    )


_WORK_ITEM_SIZE = 4096
_TRANSPOSED_BLOCK = 32


class Launch(NamedTuple):
    """A step, ready to compile. `cycles` is a guess at the time of all its work items."""

    source: str
    arguments: list[int]
    work_items: int
    cycles: int
    keeps: object = None
    """Whatever the arguments point into."""


def launch(kernel: FusedKernel, machine: Machine, locate: Locator) -> Launch:
    """Plan a kernel."""
    loops = kernel.loops or (Loop(1, 1, False),)
    lanes = natural_lanes(kernel, machine)
    costs = [_cycles(kernel, loop, lanes) for loop in loops]
    vector = min(reversed(range(len(loops))), key=costs.__getitem__)
    along = loops[vector]
    strided = any(index.stride(along.period) not in (0, 1) for index in _accesses(kernel))
    scatters = any(store.address.jumps for store in kernel.stores) and along.reduced
    reductions = [x for x in kernel.terms if isinstance(x.op, Reduction)]
    columns = bool(reductions) and not along.reduced
    light = columns and len(reductions) == 1 and cost(kernel.terms) < 4
    widths = vector_widths(kernel, along.size, lanes, 1 if strided else 8 if light else None)
    widths = (1, 0) if scatters or along.size == 1 else widths
    blocks = _blocks(kernel, loops, vector, max(widths), strided)
    if sweeps := columns and not strided and along.size > max(widths) and _may_sweep(kernel):
        widths = vector_widths(kernel, along.size, lanes)
        pieces = -(-along.size // LONGEST_SWEEP)
        blocks[vector] = -(-along.size // (pieces * max(widths))) * max(widths)
    work_items = math.prod(
        -(-x.size // n) for x, n in zip(loops, blocks, strict=True) if not x.reduced
    )
    sizes, periods, reduced = zip(*loops, strict=True)
    template, arguments = abstract(kernel, sizes, periods, locate)
    source = source_of(template, Nest(reduced, vector, widths, sweeps, len(arguments)))
    return Launch(source, arguments + blocks, work_items, int(costs[vector] * kernel.size))


def _may_sweep(kernel: FusedKernel) -> bool:
    """Narrow strips down a large array would defeat the prefetcher."""
    dtypes = [x.dtype for x in kernel.terms if isinstance(x.op, Reduction)]
    large = sum(x.params.at.reach for x in kernel.loads) >= 1 << 18 and kernel.row_length >= 16
    return large and not kernel.revisits and len(dtypes) <= MOST_SWEPT and Bool not in dtypes


def _blocks(
    kernel: FusedKernel, loops: Sequence[Loop], vector: int, width: int, strided: bool
) -> list[int]:
    """How much of each loop a work item covers. A transpose takes whole cache lines each way."""
    blocks = [1] * len(loops)
    for index in _accesses(kernel) if strided else ():
        for i, loop in enumerate(loops):
            if index.stride(loop.period) == 1 and not loop.reduced:
                blocks[i] = min(loop.size, _TRANSPOSED_BLOCK)
    for i in sorted(range(len(loops)), key=lambda i: (i != vector, -i)):
        taken = math.prod(min(n, x.size) for n, x in zip(blocks, loops, strict=True))
        room = 1 if loops[i].reduced else max(1, _WORK_ITEM_SIZE // (taken * kernel.row_length))
        blocks[i] *= room
        if i == vector:
            blocks[i] = (
                -(-(min(blocks[i], _TRANSPOSED_BLOCK) if strided else blocks[i]) // width) * width
            )
    return blocks


def natural_lanes(kernel: FusedKernel, machine: Machine) -> int:
    """The lanes in a register: of 64 bits if the kernel handles nothing shorter, or else of 32."""
    return machine.vector_bytes // (8 if all(x.dtype.bits == 64 for x in kernel.terms) else 4)


def vector_widths(
    kernel: FusedKernel, size: int, lanes: int, most: int | None = None
) -> tuple[int, int]:
    """The widths for `each_vector`. Several registers at a time hide the latency of each."""
    work = cost(kernel.terms)
    most = most or (4 if work < 60 else 2 if work < 120 else 1)
    if size % lanes == 0:
        dividing = math.gcd(size // lanes, most)
        if dividing == most or size < 4 * most * lanes:
            return dividing * lanes, 0
    return (most * lanes if size >= most * lanes else 0), lanes


def _accesses(kernel: FusedKernel) -> list[Index]:
    return [x.params.at for x in kernel.loads] + [store.address.at for store in kernel.stores]


def _cycles(kernel: FusedKernel, loop: Loop, lanes: int) -> float:
    """About what one position costs if `loop` is the vector loop."""
    if loop.reduced and any(store.address.jumps for store in kernel.stores):
        return 2.0 * lanes + cost(kernel.terms)
    moves: dict[Term, bool] = {}
    memory = sum(lanes if s.address.at.stride(loop.period) > 1 else 1 for s in kernel.stores)
    for x in kernel.terms:
        stride = x.index.stride(loop.period) if x.index else 0
        jumps = any(moves[operand] for operand in x.operands)
        moves[x] = jumps or stride != 0
        if x.op is LOAD:
            memory += 2 * lanes if jumps else 1 if stride in (0, 1) else lanes
    across = sum(isinstance(x.op, Reduction) for x in kernel.terms) * 12 * loop.reduced
    vectors = -(-loop.size // lanes)
    each = (cost(kernel.terms) / 2 + memory) * vectors + 2
    return each / loop.size + across / kernel.row_length
