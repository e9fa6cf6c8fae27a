"""Codegen for a fused kernel: its loop nest, with each value as far out as it can be."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...core.primitives.casts import CAST
from ...core.primitives.creation import FULL, IOTA
from ...core.primitives.reductions import Reduction, neutral
from ...dtypes import Bool
from ..ir.scalar import LOAD, operation_cost
from .builder import BYTES, Code, Local, Register
from .ops import COMBINERS, cast, forms, kind_of, stored_kind
from .templates import Instruction, Template


class Evaluation:
    """The values of a template's nodes. Those that vary along the `vector` loop are vectors.

    `given` says along which loops the nodes vary that the caller works out, such as reductions.
    """

    def __init__(
        self,
        code: Code,
        template: Template,
        vector: int,
        given: Callable[[Instruction], set[int] | None],
    ) -> None:
        self.code, self.nodes, self.vector = code, template.nodes, vector
        self._arguments, self._slots = code.parameters[:2]
        self._at_entry: dict[object, Register] = {}
        self.counters: dict[int, Register] = {}
        self.values: dict[int, Register] = {}
        self.lanes = 1
        self.mask: Register | None = None
        self._remaining: Register | None = None
        self.varies: list[set[int]] = []
        self._given = set()
        for i, node in enumerate(self.nodes):
            loops = given(node)
            if loops is not None:
                self._given.add(i)
            self.varies.append(self.loops_of(node) if loops is None else loops)

    def loops_of(self, node: Instruction) -> set[int]:
        """The loops along which a node or a store changes."""
        own = {i for i, step in enumerate(node.pattern.steps) if step != 0} if node.pattern else ()
        return set().union(own, *(self.varies[operand] for operand in node.operands))

    def argument(self, position: int, kind: str = "i64") -> Register:
        """One of the kernel's numbers."""
        if (position, kind) not in self._at_entry:
            with self.code.at_entry():
                self._at_entry[position, kind] = self._arguments.at(position).load(kind)
        return self._at_entry[position, kind]

    def needed(self, roots: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """The nodes that have yet to be emitted for `roots`, in order."""
        wanted, stops = set(roots), {*self.values, *self._given, *known}
        for i in range(max(wanted, default=0), -1, -1):
            if i in wanted and i not in stops:
                wanted.update(self.nodes[i].operands)
        return sorted(wanted.difference(self.values))

    def hoist(self, roots: Iterable[int]) -> None:
        """Emit all that `roots` need which is the same throughout the loops still to open."""
        for i in self.needed(roots):
            ready = i not in self._given and all(x in self.values for x in self.nodes[i].operands)
            if ready and self.varies[i] <= self.counters.keys():
                self.values[i] = self._emit(self.nodes[i])

    @contextlib.contextmanager
    def inside(self, counters: dict[int, Register]) -> Iterator[None]:
        """A scope in which some more loops have these counters."""
        before = self.counters, self.values, self.lanes, self.mask, self._remaining
        self.counters, self.values = self.counters | counters, self.values.copy()
        yield
        self.counters, self.values, self.lanes, self.mask, self._remaining = before

    def each_vector(
        self, start: Register, stop: Register, widths: tuple[int, int], body: Callable[[], None]
    ) -> None:
        """Run the vector loop: whole vectors of the first width, then masked ones of the second.

        Either width may be 0, for a part that is known to be empty.
        """
        code, (whole, masked) = self.code, widths
        middle = stop if not masked else start if not whole else stop - (stop - start) % whole
        if whole:
            with code.loop(start, middle, whole) as i, self.inside({self.vector: i}):
                self.lanes = whole
                body()
        if masked:
            with code.loop(middle, stop, masked) as i, self.inside({self.vector: i}):
                self.lanes, self._remaining = masked, stop - i
                self.mask = code.first_lanes(self._remaining, masked)
                body()

    def _emit(self, node: Instruction) -> Register:
        code, kind = self.code, kind_of(node.dtype)
        if node.op is FULL and node.literal is not None:
            return code.constant(node.literal.value, kind)
        if node.op is FULL or node.op is LOAD:
            stored = stored_kind(node.dtype)
            value = self.argument(node.arguments, stored) if node.op is FULL else self._load(node)
            return value.differs(0) if node.dtype is Bool else value
        if node.op is IOTA:
            value = (self._offset(node) + self.argument(node.arguments)).to(kind, "trunc")
            if self._step(node) == 0:
                return value
            return value + code.counting(self.lanes, kind) * self._stride(node).to(kind, "trunc")
        operands = [self.values[operand] for operand in node.operands]
        source = self.nodes[node.operands[-1]].dtype
        if node.op is CAST:
            return cast(operands[0], source, node.dtype)
        assert node.op is not None
        return forms(source)[node.op](*operands)

    def _step(self, node: Instruction) -> int | None:
        """How an access moves from one lane to the next."""
        assert node.pattern is not None
        return node.pattern.steps[self.vector] if self.lanes > 1 else 0

    def _stride(self, node: Instruction, loop: int | None = None) -> Register:
        assert node.pattern is not None
        loop = self.vector if loop is None else loop
        if node.pattern.steps[loop] == 1:
            return self.code.constant(1)
        return self.argument(node.pattern.arguments + loop)

    def _offset(self, node: Instruction) -> Register:
        assert node.pattern is not None
        offset = self.code.constant(0)
        for loop, counter in self.counters.items():
            if node.pattern.steps[loop] != 0:
                offset += counter * self._stride(node, loop)
        return offset

    def _pointer(self, node: Instruction, amounts: Iterable[int]) -> Register:
        """The address of the first lane, or of each lane if its jumps differ between them."""
        if node.arguments not in self._at_entry:
            slot, offset = self.argument(node.arguments), self.argument(node.arguments + 1)
            with self.code.at_entry():
                self._at_entry[node.arguments] = self._slots.at(slot).load("ptr").at(offset, "i8")
        offset = self._offset(node)
        for i, amount in enumerate(amounts):
            stride, last = (self.argument(node.arguments + 2 * i + j) for j in (2, 3))
            offset += self.code.intrinsic("umin", self.values[amount], last) * stride
        if offset.lanes > 1 and self._step(node) != 0:
            offset += self.code.counting(self.lanes) * self._stride(node)
        return self._at_entry[node.arguments].at(offset, stored_kind(node.dtype))

    def _every_lane(self) -> Register:
        return self.mask or self.code.constant(1, "i1").spread(self.lanes)

    def _load(self, node: Instruction, amounts: Iterable[int] | None = None) -> Register:
        pointer = self._pointer(node, node.operands if amounts is None else amounts)
        kind, step = stored_kind(node.dtype), self._step(node)
        if pointer.lanes > 1:
            return pointer.load(kind, self.lanes, self._every_lane())
        if step is not None:
            return pointer.load(kind, self.lanes, self.mask) if step else pointer.load(kind)
        # Scalar loads beat the gather instruction. Lanes past the end read the last one again.
        lanes = [self.code.constant(lane) for lane in range(self.lanes)]
        if self._remaining is not None:
            lanes = [self.code.intrinsic("umin", lane, self._remaining - 1) for lane in lanes]
        stride = self._stride(node) * BYTES[kind]
        return self.code.vector(
            [pointer.at(x * stride, "i8").load(kind) for x in lanes], self.lanes
        )

    def store(self, stores: Iterable[Instruction]) -> None:
        """Work out the values of some stores, and only then write them all."""
        stores = list(stores)
        self.hoist(operand for store in stores for operand in store.operands)
        for store in stores:
            *amounts, stored = store.operands
            value, kind, step = self.values[stored], stored_kind(store.dtype), self._step(store)
            if store.combine:
                before = self._load(store, amounts)
                value = forms(store.dtype)[store.combine](before.to(value.kind, "trunc"), value)
            value, pointer = value.to(kind, "zext"), self._pointer(store, amounts)
            if step == 0:
                pointer.store(value)
            elif step == 1 and self._remaining is not None:
                self._store_first(pointer, value.spread(self.lanes), self._remaining)
            elif step == 1:
                pointer.store(value.spread(self.lanes))
            elif self.mask is None:
                for lane in range(self.lanes):
                    element = value.shuffled([lane]) if value.lanes > 1 else value
                    pointer.at(self._stride(store) * lane, kind).store(element)
            else:
                pointers = pointer.at(self.code.counting(self.lanes) * self._stride(store), kind)
                pointers.store(value.spread(self.lanes), self.mask)

    def _store_first(self, pointer: Register, value: Register, count: Register) -> None:
        """Store `count` lanes by halves. A masked store takes AMD's processors ten times longer."""
        code, count = self.code, self.code.intrinsic("umin", count, value.lanes)
        upper = value
        while True:
            taken = (count & value.lanes).differs(0)
            with code.when(taken):
                pointer.store(value)
            if value.lanes == 1:
                return
            pointer = pointer.at(count & value.lanes, value.kind)
            rest = code.select(taken, upper, value)
            value, upper = rest.halves()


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
        self.kept: dict[int, Register] = {}
        """The costly nodes that one pass over a row leaves in scratch memory for the next."""
        everything = range(len(self.nodes))
        first, last = self.code.parameters[2:4]
        state.hoist(everything)
        with self.code.loop(first, last) as work_item:
            ranges = {}
            for loop in reversed(self.outer):
                size, block = state.argument(loop), state.argument(nest.blocks + loop)
                with self.code.at_entry():
                    count = (size + block - 1) // block
                start = (work_item if loop == self.outer[0] else work_item % count) * block
                ranges[loop], work_item = (
                    (start, self.code.intrinsic("umin", start + block, size)),
                    work_item // count,
                )
            if nest.sweeps:
                self._nested(self.outer[:-1], ranges, everything, lambda: self._sweep(ranges))
            else:
                self._nested(self.outer, ranges, everything, self._row)

    def _row_loops(self, node: Instruction) -> set[int] | None:
        return set(self.outer) if isinstance(node.op, Reduction) else None

    def _at_each_position(self, store: Instruction) -> bool:
        assert store.pattern is not None
        steps = store.pattern.steps
        return len(store.operands) > 1 or any(steps[loop] != 0 for loop in self.inner)

    def _nested(
        self,
        loops: Sequence[int],
        ranges: dict[int, tuple[Register, Register]],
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

    def _sweep(self, ranges: dict[int, tuple[Register, Register]]) -> None:
        """Reduce a block of rows that lie side by side, in the order of memory."""
        state, vector = self.state, self.nest.vector
        due = [i for i, node in enumerate(self.nodes) if isinstance(node.op, Reduction)]
        roots = [self.nodes[i].operands[0] for i in due]
        roots += [operand for store in self.everywhere for operand in store.operands]

        def place(i: int) -> Register:
            totals = self.code.parameters[4].at(64 + due.index(i) * _SWEEP_BYTES, "i8")
            return totals.at(
                state.counters[vector] - ranges[vector][0], kind_of(self.nodes[i].dtype)
            )

        def total(i: int) -> Register:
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

    def _whole(self, loops: Sequence[int]) -> dict[int, tuple[Register, Register]]:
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

    def _pass(
        self, due: list[int], roots: list[int], later: list[int], stores: list[Instruction]
    ) -> None:
        """One walk along a row."""
        state, code, nest = self.state, self.code, self.nest
        across = nest.reduced[nest.vector]
        widths = {width for width in nest.widths if width} if across else {state.lanes}
        totals = {
            (i, width): Local(self._neutral(i).spread(width)) for i in due for width in widths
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

    def _kept_at(self, i: int) -> Register:
        return self.kept[i].at(self.state.counters[self.nest.vector], kind_of(self.nodes[i].dtype))

    def _neutral(self, i: int) -> Register:
        op, dtype = self.nodes[i][:2]
        assert op is not None
        return self.code.constant(neutral(op, dtype), kind_of(dtype))

    def _combined(self, i: int, a: Register, b: Register) -> Register:
        op, dtype = self.nodes[i][:2]
        assert op is not None
        return forms(dtype)[COMBINERS[op]](a, b)
