"""Noting what one step does, and running the loop of such steps."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...core.autograd.grad_mode import in_no_grad
from ...core.autograd.tape import apply
from ...core.function import Function
from ...core.interceptor import Interceptor
from ...core.ir import ArraySpec
from ...core.values import Cell, Edge, Leaf, Value, Variable, read, variable_of
from ...core.writing import write
from ...named.base import Named
from ...named.writes import replace_edge
from ..vmap import BatchedValue
from .pattern import Pattern, Repetition, Use, leading, repeated


class _Read(NamedTuple):
    """A value from outside the step, and the cell that it was read from, while that lives."""

    cell: Callable[[], Cell | None]
    value: Value
    edge: Edge
    spec: ArraySpec


class RecordedStep(NamedTuple):
    """A pattern, and the operands that it has besides the carry and the slices."""

    pattern: Pattern
    state: list[Named]
    """The tensors from outside that it writes to. They are carried too, ahead of the others."""
    shared: list[Variable]

    def with_sliced(self, numbers: Sequence[int]) -> RecordedStep:
        """The step that takes these shared operands, Python numbers, as further slices."""
        pattern, first = self.pattern, len(self.pattern.inputs) - len(self.shared)
        others = [i for i in range(len(self.shared)) if i not in numbers]
        order = [*range(first), *(first + i for i in (*numbers, *others))]
        inputs = [pattern.inputs[i] for i in order]
        for i in range(first, first + len(numbers)):
            inputs[i] = inputs[i]._replace(device="cpu")
        pattern = pattern._replace(
            inputs=tuple(inputs), reads=tuple(map(order.index, pattern.reads))
        )
        return RecordedStep(pattern, self.state, [self.shared[i] for i in others])

    def repeat(
        self,
        repetition: Repetition,
        operands: Sequence[Variable],
        bounds: Sequence[Variable] = (),
    ) -> list[Variable]:
        """Run the loop on a carry and whole tensors. Gives the outputs that are no state."""
        state, count = self.state, len(self.state)
        given = [*state, *operands, *self.shared]
        needed = tuple([x._edge is not None and not in_no_grad() for x in given])
        function = repeated(repetition, needed, bool(bounds))
        given += bounds
        results = [Variable() for _ in function.outline.outputs]
        while results:
            olds = read(state)
            apply(function, given, results)
            if count and any(type(value) is BatchedValue for value in read(given)):
                # All that a batch gives is a batch, but the examples share a generator's state.
                part, kept = leading(function, count)
                apply(part, [given[i] for i in kept], results[:count])
            # Not as a write in place, which Ctrl-C would have to wait for.
            if not count or write(state, [x._value for x in results[:count]], olds):
                break
        for tensor, result in zip(state, results, strict=False):
            if tensor._edge is not None or result._edge is not None:
                replace_edge(tensor, result._edge)
        return results[count:]


class Recorder(Interceptor):
    """Notes the calls of one step, given the values that differ from each step to the next."""

    def __init__(self, arguments: Sequence[Value], specs: Sequence[ArraySpec]) -> None:
        self._specs = specs
        self._slots = {value: ~i for i, value in enumerate(arguments)}
        self._results = 0
        self._calls: list[tuple[Function, tuple[Use, ...]]] = []
        self._reads: list[_Read] = []
        self._read_slots: dict[object, int] = {}
        self._written: dict[int, tuple[weakref.ref[Cell], Use | None]] = {}

    def use(self, value: Value, cell: Cell | None, spec: ArraySpec) -> Use:
        """An operand, as a pattern has it."""
        edge = getattr(cell, "_edge", None)
        flows = edge is not None and not in_no_grad()
        if (slot := self._slots.get(value)) is not None:
            return slot, flows and type(edge) is not Leaf  # The step's own leaf ends a gradient.
        # Two tensors may share a value, until the step writes to one of them.
        key = id(cell), value, id(edge)
        if (slot := self._read_slots.get(key)) is None:
            slot = self._read_slots[key] = ~(len(self._specs) + len(self._reads))
            held = (lambda: None) if cell is None else weakref.ref(cell)
            self._reads.append(_Read(held, value, edge, spec))
        return slot, flows

    def note(
        self,
        function: Function,
        values: Sequence[Value],
        cells: Sequence[Cell],
        results: Sequence[Value],
    ) -> None:
        """Add a call to the pattern."""
        holders = [*cells, *[None] * (len(values) - len(cells))]
        self._calls.append((function, tuple(map(self.use, values, holders, function.input_specs))))
        for result in results:
            self._slots[result] = self._results
            self._results += 1

    def note_write(self, cells: Sequence[Cell], values: Sequence[Any]) -> None:
        """Note what some cells now hold."""
        for cell, value in zip(cells, values, strict=False):
            slot = self._slots.get(value)
            self._written[id(cell)] = weakref.ref(cell), None if slot is None else (slot, True)

    def written(self) -> list[tuple[Cell, Use | None]]:
        """The cells that have been written to and still live, and with what, if it is a result."""
        return [(cell, use) for held, use in self._written.values() if (cell := held()) is not None]

    def finished(self, state: Sequence[tuple[Named, Use]], outputs: Sequence[Use]) -> RecordedStep:
        """The step that writes this state, and gives these outputs."""
        tensors = [tensor for tensor, _ in state]
        count, specs = len(state), [*(x._spec.array for x in tensors), *self._specs]
        numbers = {id(tensor): i for i, tensor in enumerate(tensors)}
        firsts = {x.value: numbers[id(x.cell())] for x in self._reads if id(x.cell()) in numbers}
        reads = [*range(count, len(specs))]
        shared: list[Variable] = []
        known: dict[object, int] = {}
        for held, value, edge, spec in self._reads:
            # What no lasting cell holds may be a copy of the state's handle, as the tape keeps.
            number = firsts.get(value) if held() is None else numbers.get(id(held()))
            if number is None and (number := known.get((value, id(edge)))) is None:
                number = known[value, id(edge)] = len(specs)
                specs.append(spec)
                shared.append(variable_of(value, edge))
            reads.append(number)
        uses = *(use for _, use in state), *outputs
        return RecordedStep(
            Pattern(tuple(specs), tuple(reads), tuple(self._calls), uses), tensors, shared
        )
