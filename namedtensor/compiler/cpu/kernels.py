"""Choosing the loops of a fused kernel, and emitting them.

Every step's function is `main(arguments, slots, first, last, scratch)`, and does the units of work
from `first` up to `last`. Here a unit is a block of each loop that is not reduced.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.primitives.reductions import Reduction
from ..indices import Index
from ..steps import Kernel, Loop
from ..terms import LOAD, Term, cost, operation_cost
from .builder import Code, Value, Variable
from .evaluation import Evaluation
from .machine import Machine
from .operations import COMBINERS, forms, kind_of, neutral
from .templates import Locator, Node, Template, abstract

LONGEST_ROW = 1 << 15
_KEPT_BYTES = 8 * LONGEST_ROW + 1024
_MOST_KEPT = 3
_WORTH_KEEPING = 12
_UNIT = 4096
_TRANSPOSED_BLOCK = 32


class Launch(NamedTuple):
    """A step, ready to compile. `cycles` is a guess at the time of all its units."""

    source: str
    arguments: list[int]
    units: int
    cycles: int
    keeps: object = None
    """Whatever the arguments point into."""


class _Nest(NamedTuple):
    reduced: tuple[bool, ...]
    vector: int
    widths: tuple[int, int]
    blocks: int
    """Where among the arguments each loop's block size is."""


def step_function() -> Code:
    """An empty function with the parameters of a step."""
    return Code("ptr", "ptr", "i64", "i64", "ptr")


def launch(kernel: Kernel, machine: Machine, locate: Locator) -> Launch:
    """Plan a kernel."""
    loops = kernel.loops or (Loop(1, 1, False),)
    lanes = natural_lanes(kernel, machine)
    costs = [_cycles(kernel, loop, lanes) for loop in loops]
    vector = min(reversed(range(len(loops))), key=costs.__getitem__)
    along = loops[vector]
    strided = any(index.stride(along.period) not in (0, 1) for index in _accesses(kernel))
    scatters = any(store.address.jumps for store in kernel.stores) and along.reduced
    if scatters or along.size == 1:
        widths = (1, 0)
    else:
        reductions = sum(isinstance(x.op, Reduction) for x in kernel.terms)
        columns = reductions == 1 and not along.reduced and cost(kernel.terms) < 4
        most = 1 if strided else 8 if columns else None
        widths = vector_widths(kernel, along.size, lanes, most)

    blocks = _blocks(kernel, loops, vector, max(widths), strided)
    units = math.prod(-(-x.size // n) for x, n in zip(loops, blocks, strict=True) if not x.reduced)
    sizes, periods, reduced = zip(*loops, strict=True)
    template, arguments = abstract(kernel, sizes, periods, locate)
    source = _source(template, _Nest(reduced, vector, widths, len(arguments)))
    return Launch(source, arguments + blocks, units, int(costs[vector] * kernel.size))


def _blocks(
    kernel: Kernel, loops: Sequence[Loop], vector: int, width: int, strided: bool
) -> list[int]:
    """How much of each loop a unit covers. One that transposes takes whole cache lines both ways."""
    blocks = [1] * len(loops)
    for index in _accesses(kernel) if strided else ():
        for i, loop in enumerate(loops):
            if index.stride(loop.period) == 1 and not loop.reduced:
                blocks[i] = min(loop.size, _TRANSPOSED_BLOCK)
    for i in sorted(range(len(loops)), key=lambda i: (i != vector, -i)):
        taken = math.prod(min(n, x.size) for n, x in zip(blocks, loops, strict=True))
        room = 1 if loops[i].reduced else max(1, _UNIT // (taken * kernel.row_length))
        blocks[i] *= room
        if i == vector:
            blocks[i] = (
                -(-(min(blocks[i], _TRANSPOSED_BLOCK) if strided else blocks[i]) // width) * width
            )
    return blocks


def natural_lanes(kernel: Kernel, machine: Machine) -> int:
    """The lanes in a register: of 64 bits if the kernel handles nothing shorter, or else of 32."""
    return machine.vector_bytes // (8 if all(x.dtype.bits == 64 for x in kernel.terms) else 4)


def vector_widths(
    kernel: Kernel, size: int, lanes: int, most: int | None = None
) -> tuple[int, int]:
    """The widths for `each_vector`. Several registers at a time hide the latency of each."""
    work = cost(kernel.terms)
    most = most or (4 if work < 60 else 2 if work < 120 else 1)
    if size % lanes == 0:
        dividing = math.gcd(size // lanes, most)
        if dividing == most or size < 4 * most * lanes:
            return dividing * lanes, 0
    return (most * lanes if size >= most * lanes else 0), lanes


def _accesses(kernel: Kernel) -> list[Index]:
    return [x.params.at for x in kernel.loads] + [store.address.at for store in kernel.stores]


def _cycles(kernel: Kernel, loop: Loop, lanes: int) -> float:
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


@functools.lru_cache(4096)
def _source(template: Template, nest: _Nest) -> str:
    return _Emitter(template, nest).code.source()


class _Emitter:
    def __init__(self, template: Template, nest: _Nest) -> None:
        self.code, self.nest, self.nodes = step_function(), nest, template.nodes
        order = sorted(range(len(nest.reduced)), key=lambda loop: loop == nest.vector)
        self.outer = [loop for loop in order if not nest.reduced[loop]]
        self.inner = [loop for loop in order if nest.reduced[loop]]
        self.state = state = Evaluation(self.code, template, nest.vector, self._row_loops)
        self.passes: list[int] = []
        for node in self.nodes:
            before = max([self.passes[operand] for operand in node.operands], default=0)
            self.passes.append(before + isinstance(node.op, Reduction))
        self.everywhere = [x for x in template.stores if self._at_each_position(x)]
        self.once = [x for x in template.stores if not self._at_each_position(x)]
        self.kept: dict[int, Value] = {}
        """The costly nodes that one pass over a row leaves in scratch memory for the next."""
        everything = range(len(self.nodes))
        first, last = self.code.parameters[2:4]
        state.hoist(everything)
        with self.code.loop(first, last) as unit:
            ranges = {}
            for loop in reversed(self.outer):
                size, block = state.argument(loop), state.argument(nest.blocks + loop)
                with self.code.at_entry():
                    count = (size + block - 1) // block
                start = (unit if loop == self.outer[0] else unit % count) * block
                ranges[loop], unit = (
                    (start, self.code.intrinsic("umin", start + block, size)),
                    unit // count,
                )
            self._nested(self.outer, ranges, everything, self._row)

    def _row_loops(self, node: Node) -> set[int] | None:
        return set(self.outer) if isinstance(node.op, Reduction) else None

    def _at_each_position(self, store: Node) -> bool:
        assert store.pattern is not None
        steps = store.pattern.steps
        return len(store.operands) > 1 or any(steps[loop] != 0 for loop in self.inner)

    def _nested(
        self,
        loops: Sequence[int],
        ranges: dict[int, tuple[Value, Value]],
        roots: Sequence[int],
        body: Callable[[], None],
    ) -> None:
        if not loops:
            return body()
        state, loop = self.state, loops[0]
        state.hoist(roots)
        if loop == self.nest.vector:
            return state.each_vector(*ranges[loop], self.nest.widths, body)
        with self.code.loop(*ranges[loop]) as i, state.inside({loop: i}):
            self._nested(loops[1:], ranges, roots, body)

    def _row(self) -> None:
        stored = [operand for store in self.everywhere for operand in store.operands]
        count = max([*self.passes, *(self.passes[x] + 1 for x in stored)])
        reductions = [i for i, node in enumerate(self.nodes) if isinstance(node.op, Reduction)]
        roots = [
            [self.nodes[i].operands[0] for i in reductions if self.passes[i] == now + 1]
            for now in range(count)
        ]
        if count:
            roots[-1] += stored
        for now in range(count):
            later = [root for following in roots[now + 1 :] for root in following]
            due = [i for i in reductions if self.passes[i] == now + 1]
            self._pass(due, roots[now], later, self.everywhere if now == count - 1 else [])
        self.state.store(self.once)

    def _pass(self, due: list[int], roots: list[int], later: list[int], stores: list[Node]) -> None:
        """One walk along a row."""
        state, code, nest = self.state, self.code, self.nest
        across = nest.reduced[nest.vector]
        widths = {width for width in nest.widths if width} if across else {state.lanes}
        totals = {
            (i, width): Variable(self._neutral(i).spread(width)) for i in due for width in widths
        }
        needed = state.needed(roots, self.kept)
        recalled = [i for i in needed if i in self.kept]
        keeping = self._to_keep(needed, later)

        def body() -> None:
            for i in recalled:
                state.values[i] = self._kept_at(i).load(kind_of(self.nodes[i].dtype), state.lanes)
            state.hoist(roots)
            for i in keeping:
                self._kept_at(i).store(state.values[i])
            for i in due:
                total = totals[i, state.lanes]
                value = self._combined(i, state.values[self.nodes[i].operands[0]], total.get())
                total.set(
                    code.select(state.mask, value, total.get()) if across and state.mask else value
                )
            state.store(stores)

        ranges = {loop: (code.constant(0), state.argument(loop)) for loop in self.inner}
        self._nested(self.inner, ranges, roots, body)
        for i in due:
            value, *others = (totals[i, width].get() for width in sorted(widths, reverse=True))
            while across and value.lanes > 1:
                value = self._combined(i, *value.halves())
                if others and others[0].lanes == value.lanes:
                    value = self._combined(i, value, others.pop())
            state.values[i] = value

    def _to_keep(self, needed: list[int], later: list[int]) -> list[int]:
        if self.inner != [self.nest.vector]:
            return []
        costly = [
            i
            for i in needed
            if i not in self.kept
            and self.nest.vector in self.state.varies[i]
            and kind_of(self.nodes[i].dtype) != "i1"
            and operation_cost(self.nodes[i].op, self.nodes[i].dtype) >= _WORTH_KEEPING
        ]
        wanted = self.state.needed(later, [*self.kept, *costly])
        keeping = [i for i in costly if i in wanted][: _MOST_KEPT - len(self.kept)]
        for i in keeping:
            with self.code.at_entry():
                self.kept[i] = self.code.parameters[4].at(64 + len(self.kept) * _KEPT_BYTES, "i8")
        return keeping

    def _kept_at(self, i: int) -> Value:
        return self.kept[i].at(self.state.counters[self.nest.vector], kind_of(self.nodes[i].dtype))

    def _neutral(self, i: int) -> Value:
        op, dtype = self.nodes[i][:2]
        assert op is not None
        return self.code.constant(neutral(op, dtype), kind_of(dtype))

    def _combined(self, i: int, a: Value, b: Value) -> Value:
        op, dtype = self.nodes[i][:2]
        assert op is not None
        return forms(dtype)[COMBINERS[op]](a, b)
