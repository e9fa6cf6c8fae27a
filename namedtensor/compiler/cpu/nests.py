"""Emitting the loops of a fused kernel.

Every step's function is `main(arguments, slots, first, last, scratch)`, and does the units of work
from `first` up to `last`. Here a unit is a block of each loop that is not reduced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.primitives.reductions import Reduction, neutral
from ..terms import operation_cost
from .builder import Code, Value, Variable
from .evaluation import Evaluation
from .operations import COMBINERS, forms, kind_of
from .templates import Node, Template

LONGEST_ROW = 1 << 15
LONGEST_SWEEP, MOST_SWEPT = 1 << 13, 14
_KEPT_BYTES = 8 * LONGEST_ROW + 1024
_SWEEP_BYTES = 8 * LONGEST_SWEEP + 1088
_MOST_KEPT = 3
_WORTH_KEEPING = 12


class Nest(NamedTuple):
    """How a kernel's loops are arranged."""

    reduced: tuple[bool, ...]
    vector: int
    widths: tuple[int, int]
    sweeps: bool
    """The vector loop runs inside the reduced ones, and keeps its totals in scratch memory."""
    blocks: int
    """Where among the arguments each loop's block size is."""


def step_function() -> Code:
    """An empty function with the parameters of a step."""
    return Code("ptr", "ptr", "i64", "i64", "ptr")


@functools.lru_cache(4096)
def source_of(template: Template, nest: Nest) -> str:
    """The function of a kernel."""
    return _Emitter(template, nest).code.source()


class _Emitter:
    def __init__(self, template: Template, nest: Nest) -> None:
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
            if nest.sweeps:
                self._nested(self.outer[:-1], ranges, everything, lambda: self._sweep(ranges))
            else:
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

    def _sweep(self, ranges: dict[int, tuple[Value, Value]]) -> None:
        """Reduce a block of rows that lie side by side, in the order of memory."""
        state, vector = self.state, self.nest.vector
        due = [i for i, node in enumerate(self.nodes) if isinstance(node.op, Reduction)]
        roots = [self.nodes[i].operands[0] for i in due]
        roots += [operand for store in self.everywhere for operand in store.operands]

        def place(i: int) -> Value:
            totals = self.code.parameters[4].at(64 + due.index(i) * _SWEEP_BYTES, "i8")
            return totals.at(
                state.counters[vector] - ranges[vector][0], kind_of(self.nodes[i].dtype)
            )

        def total(i: int) -> Value:
            return place(i).load(kind_of(self.nodes[i].dtype), state.lanes)

        def begin() -> None:
            for i in due:
                place(i).store(self._neutral(i).spread(state.lanes))

        def accumulate() -> None:
            state.hoist(roots)
            for i in due:
                place(i).store(self._combined(i, state.values[self.nodes[i].operands[0]], total(i)))
            state.store(self.everywhere)

        def finish() -> None:
            state.values |= {i: total(i) for i in due}
            state.store(self.once)

        self._nested([vector], ranges, (), begin)
        self._nested([*self.inner, vector], ranges | self._whole(self.inner), roots, accumulate)
        self._nested([vector], ranges, (), finish)

    def _whole(self, loops: Sequence[int]) -> dict[int, tuple[Value, Value]]:
        return {loop: (self.code.constant(0), self.state.argument(loop)) for loop in loops}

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

        self._nested(self.inner, self._whole(self.inner), roots, body)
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
