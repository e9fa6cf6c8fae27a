"""Emitting a template's nodes inside whatever loops are open, each as far out as it can be."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from ...core.primitives.casts import CAST
from ...core.primitives.pointwise import add
from ...core.primitives.sources import FULL, IOTA
from ...dtypes import Bool
from ..terms import LOAD
from .builder import BYTES, Code, Value
from .operations import cast, forms, kind_of, stored_kind
from .templates import Node, Template


class Evaluation:
    """The values of a template's nodes. Those that vary along the `vector` loop are vectors.

    `given` says along which loops the nodes vary that the caller works out, such as reductions.
    """

    def __init__(
        self, code: Code, template: Template, vector: int, given: Callable[[Node], set[int] | None]
    ) -> None:
        self.code, self.nodes, self.vector = code, template.nodes, vector
        self._arguments, self._slots = code.parameters[:2]
        self._at_entry: dict[object, Value] = {}
        self.counters: dict[int, Value] = {}
        self.values: dict[int, Value] = {}
        self.lanes = 1
        self.mask: Value | None = None
        self._remaining: Value | None = None
        self.varies: list[set[int]] = []
        self._given = set()
        for i, node in enumerate(self.nodes):
            loops = given(node)
            if loops is not None:
                self._given.add(i)
            self.varies.append(self.loops_of(node) if loops is None else loops)

    def loops_of(self, node: Node) -> set[int]:
        """The loops along which a node or a store changes."""
        own = {i for i, step in enumerate(node.pattern.steps) if step != 0} if node.pattern else ()
        return set().union(own, *(self.varies[operand] for operand in node.operands))

    def argument(self, position: int, kind: str = "i64") -> Value:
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
    def inside(self, counters: dict[int, Value]) -> Iterator[None]:
        """A scope in which some more loops have these counters."""
        before = self.counters, self.values, self.lanes, self.mask, self._remaining
        self.counters, self.values = self.counters | counters, self.values.copy()
        yield
        self.counters, self.values, self.lanes, self.mask, self._remaining = before

    def each_vector(
        self, start: Value, stop: Value, widths: tuple[int, int], body: Callable[[], None]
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

    def _emit(self, node: Node) -> Value:
        code, kind = self.code, kind_of(node.dtype)
        if node.op is FULL and node.literal is not None:
            return code.constant(node.literal[0], kind)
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

    def _step(self, node: Node) -> int | None:
        """How an access moves from one lane to the next."""
        assert node.pattern is not None
        return node.pattern.steps[self.vector] if self.lanes > 1 else 0

    def _stride(self, node: Node, loop: int | None = None) -> Value:
        assert node.pattern is not None
        loop = self.vector if loop is None else loop
        if node.pattern.steps[loop] == 1:
            return self.code.constant(1)
        return self.argument(node.pattern.arguments + loop)

    def _offset(self, node: Node) -> Value:
        assert node.pattern is not None
        offset = self.code.constant(0)
        for loop, counter in self.counters.items():
            if node.pattern.steps[loop] != 0:
                offset += counter * self._stride(node, loop)
        return offset

    def _pointer(self, node: Node, amounts: Iterable[int]) -> Value:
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

    def _every_lane(self) -> Value:
        return self.mask or self.code.constant(1, "i1").spread(self.lanes)

    def _load(self, node: Node, amounts: Iterable[int] | None = None) -> Value:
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

    def store(self, stores: Iterable[Node]) -> None:
        """Work out the values of some stores, and only then write them all."""
        stores = list(stores)
        self.hoist(operand for store in stores for operand in store.operands)
        for store in stores:
            *amounts, stored = store.operands
            value, kind, step = self.values[stored], stored_kind(store.dtype), self._step(store)
            if store.adds:
                before = self._load(store, amounts)
                value = forms(store.dtype)[add](before.to(value.kind, "trunc"), value)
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

    def _store_first(self, pointer: Value, value: Value, count: Value) -> None:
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
