"""Checking indices as they are recorded, so that a bad one stops the body at its own line.

An error that waited for the program would find that the Python after it had run, and had put
results that can never be computed in the place of state that eager code would still have.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...core.expr import HOST
from ...core.function import Function
from ...core.interpreter import quiet
from ...core.values import Value
from ...dtypes import Floating
from ..work import LARGE
from .trace import Trace, run_steps


@functools.lru_cache(1024)
def _is_cheap(function: Function) -> bool:
    """Whether it is worth running twice: integers alone, not many, and no GPU to wait for."""
    graph = function.graph
    return all(x.device in ("cpu", HOST) and x.size <= LARGE for x in graph.nodes) and not any(
        issubclass(x.dtype, Floating) and x.device != HOST for x in graph.inputs
    )


class Screen:
    """The early checks of one trace."""

    def __init__(self) -> None:
        self.passed_all = True
        """No check is left for the program."""
        self._arrays: dict[int, Any] = {}
        self._dear: set[int] = set()

    def check(
        self, trace: Trace, function: Function, slots: Sequence[int], values: Sequence[Value]
    ) -> None:
        """Run a step's checks if that is cheap, given its operands and their slots."""
        assert function.checks is not None
        checks, pick = function.checks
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
