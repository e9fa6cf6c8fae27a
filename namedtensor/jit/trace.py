"""Recorded operations, and running some one by one: to check an index early, or after an error."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import compress, repeat
from sys import getrefcount
from typing import Any

from ..compiler.cost_model import LARGE
from ..core.function import Function
from ..core.interpreter import quiet
from ..core.ir import HOST, ArraySpec, Graph, Several
from ..core.values import Pending, Value
from ..core.writing import await_overwrites
from ..dtypes import INEXACT
from .cache import Equation

_FIRST_RESULT, _TWOS = operator.itemgetter(1), repeat(2)


class Trace:
    """Steps, and the slots of their values. It computes a result only if someone reads it."""

    def __init__(self) -> None:
        self.steps: list[Equation] = []
        self.slots: dict[Value, int] = {}

    def is_pending(self, value: Value | None) -> bool:
        """Whether `value` is one of this trace's results."""
        return type(value) is Pending and value.source is self

    def in_use(self) -> list[int]:
        """The slots of the results that something outside still refers to."""
        # One reference is the dict's and one is `map`'s.
        counts, found, slots = [*map(getrefcount, self.slots)], [], self.slots
        for value in compress(slots, map(operator.gt, counts, _TWOS)):
            if type(value) is Pending and value.source is self:
                found.append(slots[value])
        return found

    def producer(self, slot: int) -> int:
        """The position of the step that fills a slot."""
        return bisect.bisect(self.steps, slot, key=_FIRST_RESULT) - 1

    def spec_of(self, value: Value) -> ArraySpec | None:
        """The spec of a value, if it is one of this trace's results."""
        if not self.is_pending(value):
            return None
        function, first, *_ = self.steps[self.producer(self.slots[value])]
        spec: ArraySpec = function.graph.outputs[self.slots[value] - first].spec
        return spec

    def force(self, value: Pending) -> None:
        """Give one result its data. It commits nothing, and disturbs no recording."""
        copy = Trace()
        copy.steps, copy.slots = self.steps.copy(), self.slots.copy()
        await_overwrites()  # Those that begin later will see our references, and leave the inputs.
        if value.source is self:
            values, slot = list(copy.slots), copy.slots[value]
            arrays: dict[int, Any] = {}
            steps = copy.behind([slot], lambda each: self.is_pending(values[each]))
            run_steps(steps, values, arrays, (slot,))
            value.data = arrays[slot]

    def behind(self, slots: Iterable[int], is_needed: Callable[[int], bool]) -> list[Equation]:
        """The steps that lead to some slots, in order, going back only through those needed."""
        found: set[int] = set()
        waiting = list(slots)
        while waiting:
            if is_needed(slot := waiting.pop()) and (position := self.producer(slot)) not in found:
                found.add(position)
                waiting += self.steps[position][2:]
        return [self.steps[position] for position in sorted(found)]


class Abandoned(Trace):
    """What a failed or interrupted call had recorded, for the results that it left about."""

    def __init__(self, trace: Trace) -> None:
        self.steps, self.slots = trace.steps, trace.slots
        for value in filter(trace.is_pending, self.slots):
            value.source = self  # type: ignore[attr-defined]

    def force(self, value: Pending) -> None:
        """See `Trace`."""
        try:
            super().force(value)
        except (IndexError, ArithmeticError, ValueError) as error:
            raise RuntimeError(
                "this tensor has no value, as the compiled call that made it failed "
                f"({type(error).__name__}: {error})."
            ) from error
        value.source = None


def run_steps(
    steps: Sequence[Equation],
    values: Sequence[Value],
    arrays: dict[int, Any],
    kept: Container[int] | None = None,
) -> None:
    """Put the results in `arrays`, by slot. If only some are `kept`, the others go once used."""
    last_use = {slot: step for step in steps for slot in step[2:]}
    for step in steps:
        function, first, *operands = step
        given = [arrays[slot] if slot in arrays else values[slot].data for slot in operands]
        results = quiet().run(function.kernel, *given)
        arrays.update(enumerate((results,) if function.returns_one else results, first))
        for slot in operands:
            if kept is not None and last_use[slot] is step and slot not in kept:
                arrays.pop(slot, None)


@functools.lru_cache(1024)
def _is_cheap(function: Function) -> bool:
    """Whether it is worth running twice: integers alone, not many, and no GPU to wait for."""
    return function.derive(_has_few_integers)


def _has_few_integers(graph: Graph) -> bool:
    if any(isinstance(x, Several) for x in graph.nodes):
        return False  # A loop may be of any length.
    return all(x.device in ("cpu", HOST) and x.size <= LARGE for x in graph.nodes) and not any(
        issubclass(x.dtype, INEXACT) and x.device != HOST for x in graph.inputs
    )


class Screen:
    """The early checks of one trace."""

    def __init__(self) -> None:
        self.passed_all = True
        """No check is left for the program."""
        self._arrays: dict[int, Any] = {}
        self._dear: set[int] = set()
        self._passed: set[object] = set()
        """Every layer of a decoder checks the same position."""

    def check(
        self, trace: Trace, function: Function, slots: Sequence[int], values: Sequence[Value]
    ) -> None:
        """Run a step's checks if that is cheap, given its operands and their slots."""
        assert function.checks is not None
        checks, pick = function.checks
        if (key := (checks, *pick(slots))) in self._passed:
            return
        if not _is_cheap(checks):
            self.passed_all = False
            return
        arrays = []
        for slot, value in zip(pick(slots), pick(values)):  # noqa: B905
            if not trace.is_pending(value):
                arrays.append(value.data)
            elif self._computed(trace, slot):
                arrays.append(self._arrays[slot])
            else:
                self.passed_all = False
                return
        quiet().run(checks.kernel, *arrays)
        self._passed.add(key)

    def _computed(self, trace: Trace, wanted: int) -> bool:
        values, dear = list(trace.slots), []

        def is_needed(slot: int) -> bool:
            if slot in self._arrays or not trace.is_pending(values[slot]):
                return False
            if slot in self._dear or not _is_cheap(trace.steps[trace.producer(slot)][0]):
                dear.append(slot)
            return not dear

        steps = trace.behind([wanted], is_needed)
        if dear:
            self._dear.add(wanted)
        elif steps:
            run_steps(steps, values, self._arrays)
        return not dear
