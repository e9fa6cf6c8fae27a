"""A guess at what the next steps of a default scan will do, and whether a loop should take them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ...compiler.cost_model import LARGE, work_of
from ...core.function import Function
from ...core.interpreter import quiet
from ...core.ir import HOST, Graph
from ...core.mode import thread
from ...core.values import Pending, Value, read, value_of, variable_of
from ...fork import no_fork
from ...named.spec import TensorSpec
from .recorder import RecordedStep
from .steps import Steps

_MOST_CALLS = 256
"""Uncompiled code does not wait for a longer step to compile."""

EarlyCheck: TypeAlias = Callable[[int], object]
"""Raises if a call would, on the step at this position."""


class Guess(NamedTuple):
    """A step that has been seen, and the specs of the tensors that it took and returned."""

    step: RecordedStep
    given: list[TensorSpec]
    returned: list[TensorSpec]
    varying: tuple[int, ...] = ()
    """Which of the shared operands are Python numbers that each step may give other data."""

    def after(self, other: Guess | None) -> Guess | None:
        """This guess, if the other step did the same with the same tensors. Numbers may vary."""
        pattern, state, shared = self.step
        if other is None or (pattern, *self[1:]) != (other.step.pattern, *other[1:]):
            return None
        if [*map(id, state)] != [*map(id, other.step.state)]:
            return None
        uses = [pattern.reads[~slot] for _, uses in pattern.calls for slot, _ in uses if slot < 0]
        varying = []
        for i, (a, b) in enumerate(zip(shared, other.step.shared, strict=True), -len(shared)):
            if a._edge is not b._edge or not is_same(a._value, b._value):
                if pattern.inputs[i].device != HOST or uses.count(len(pattern.inputs) + i) > 1:
                    return None
                varying.append(len(shared) + i)
        shared = [
            variable_of(value_of(x._value.data)) if i in varying else x
            for i, x in enumerate(shared)
        ]
        return self._replace(step=self.step._replace(shared=shared), varying=tuple(varying))

    def is_worth_a_loop(self, steps: Steps) -> bool:
        """Whether it all has native code, and, uncompiled, whether a loop is safe and quicker."""
        costs = [_work(function) for function, _ in self.step.pattern.calls]
        if not costs or min(costs) < 0 or any(x.array.device != "cpu" for x in self.given):
            return False
        if thread.mode.transaction is not None:
            return True
        # A loop reads its operands late, and an array that has been lent to us may be refilled.
        arrays = [x._value.data for x in (*self.step.shared, *steps.sliced)]
        if any(hasattr(x, "flags") and not x.flags.writeable for x in arrays):
            return False
        # It writes and raises late too, which only a compiled call may.
        if self.step.state or None in self.early_checks(steps).values():
            return False
        # Its gradient computes each step again, which beats the tape only for small ones.
        return len(costs) <= _MOST_CALLS and sum(costs) <= LARGE // 2 * len(costs)

    def early_checks(self, steps: Steps) -> dict[int, EarlyCheck | None]:
        """The calls that may raise on some steps, with None where only the loop can tell."""
        pattern, _, shared = self.step
        first_shared = len(pattern.inputs) - len(shared)
        axes = [*(x.dims.index(steps.dim) for x in steps.sliced), *[None] * len(shared)]
        sources = zip(read([*steps.sliced, *shared]), axes, strict=True)
        known = {
            i: (value, axis)
            for i, (value, axis) in enumerate(sources, first_shared - len(steps.sliced))
            if type(value) is not Pending or value.source is None
        }
        found: dict[int, EarlyCheck | None] = {}
        for number, (function, uses) in enumerate(pattern.calls):
            if function.checks is not None:
                checks, pick = function.checks
                inputs = [pattern.reads[~slot] if slot < 0 else -1 for slot, _ in pick(uses)]
                if any(i < first_shared or i - first_shared in self.varying for i in inputs):
                    operands = [known[i] for i in inputs if i in known]
                    check = functools.partial(_check, checks, operands)
                    found[number] = check if len(operands) == len(inputs) else None
        return found


def _check(checks: Function, operands: Sequence[tuple[Value, int | None]], position: int) -> None:
    arrays = [
        x.data if axis is None else x.data[*[slice(None)] * axis, position, ...]
        for x, axis in operands
    ]
    quiet().run(checks.kernel, *arrays)


def is_same(a: Value, b: Value) -> bool:
    """Whether they are one value, or equal Python numbers."""
    if a is b or type(a) is not Value or type(b) is not Value:
        return a is b
    x, y = a.data, b.data
    is_number = type(x) is type(y) and type(x) in (int, float, bool)
    return is_number and (x == y if x else str(x) == str(y))  # Zero has a sign.


@functools.lru_cache(1024)
def _work(function: Function) -> int:
    return function.derive(_native_work)


def _native_work(graph: Graph) -> int:
    """The work of a graph, or -1 if the CPU has no generated code for some of it."""
    with no_fork:
        from ...compiler.pipeline import is_native

    return work_of(graph) if is_native(graph.runnable(), "cpu") else -1
