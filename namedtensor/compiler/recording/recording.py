"""Noting operations in place of running them, and running them when a value is needed."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ...core.function import Function
from ...core.interpreter import quiet
from ...core.values import Cell, Leaf, Value
from ...core.writing import await_all, other_threads
from .interrupts import Uninterrupted
from .programs import Programs
from .steps import Step

_MOST_STEPS = 4096
"""A longer recording is cut into programs of this length, which bounds the time to compile one."""


class Pending(Value):
    """A value that has only been recorded. Reading its data runs the recording."""

    __slots__ = ("source",)
    source: Any
    """The recording, then None once that has run, or a `_Failure`."""

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        if (source := self.source) is not None:  # Another thread may have run it just now.
            source.flush()
        return self.data


class _Failure:
    """The source of values that a failed recording never computed."""

    def __init__(self, error: Exception) -> None:
        self.message = f"{type(error).__name__}: {error}"

    def flush(self) -> NoReturn:
        raise RuntimeError(
            f"this tensor has no value, as the compiled call that made it failed ({self.message})."
        )


class Recording:
    """The operations of one call that have not run yet."""

    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self.steps: list[Step] = []
        self.slots: dict[Value, int] = {}
        self.writes: list[tuple[int, Cell, int | Value | None]] = []
        """(steps before it, cell, what it held): a slot where possible, to keep nothing alive."""
        self._lock = threading.RLock()  # Another thread may read a weight, and so flush.

    def record(
        self, function: Function, values: Sequence[Value], cells: Sequence[Cell]
    ) -> Sequence[Value]:
        """Note a call, and give values that stand for its results."""
        if other_threads():
            # What another thread has recorded runs now, or two recordings could await each other.
            await_all([value for value in values if not self.is_pending(value)])
        with self._lock:
            if len(self.steps) == _MOST_STEPS:
                self.overflow()
            slots = self.slots
            step: list[Any] = [function, 0]
            for value in values:
                step.append(slots[value] if value in slots else slots.setdefault(value, len(slots)))
            step[1] = slot = len(slots)
            results = []
            for _ in function.graph.outputs:
                result = Pending()
                result.source = self
                slots[result] = slot
                slot += 1
                results.append(result)
            self.steps.append(tuple(step))
            return results

    def writing(self, cell: Cell, value: Value | None) -> None:
        """Note what a cell held, so that a failure can put it back."""
        old = cell._value
        # A gradient that is thrown away is not worth its memory.
        held = self.slots.get(old, None if type(cell) is Leaf else old)
        self.writes.append((len(self.steps), cell, held))

    def watching(self, owner: object, attribute: str) -> None:
        """Nothing to do, since the body runs on every call."""

    def preparing(self, prepare: Callable[[], None]) -> None:
        """Nothing to do, since the body runs on every call."""

    def revealing(self) -> None:
        """Nothing to do: a pending value runs the recording by itself."""

    def overflow(self) -> None:
        """The recording has grown long."""
        self.flush()

    def overwritten(self) -> list[int]:
        """The slots of the values that cells have given up."""
        return [held for _, _, held in self.writes if type(held) is int]

    def is_pending(self, value: Value | None) -> bool:
        """Whether `value` is one of this recording's results."""
        return type(value) is Pending and value.source is self

    def in_use(self) -> list[int]:
        """The slots of the results that something outside still refers to."""
        # One reference is the dict's and one is `map`'s.
        counts = list(map(sys.getrefcount, self.slots))
        return [
            slot
            for value, slot in self.slots.items()
            if counts[slot] > 2 and type(value) is Pending and value.source is self
        ]

    def flush(self) -> None:
        """Run what has been recorded, and give each result that is still in use its data."""
        with self._lock:
            if not self.steps:
                return
            wanted = self.in_use()
            key = tuple(self.steps), tuple(wanted), tuple(self.overwritten())
            values: list[Any] = list(self.slots)
            entry = self.programs.find(key, values) if wanted else None
            if entry is not None:
                with Uninterrupted():
                    try:
                        arrays = entry.run(entry.pick_inputs(values), references=3)
                    except (IndexError, ArithmeticError, ValueError, MemoryError):
                        pass  # Step by step, the error comes at its own operation.
                    except Exception as error:
                        self._fail(values, error, after=0)
                        self._clear()
                        raise
                    else:
                        for slot, array in zip(wanted, arrays, strict=True):
                            values[slot].data, values[slot].source = array, None
                        return self._clear()
            with Uninterrupted():
                self._step_by_step(values, wanted)

    def _step_by_step(self, values: list[Any], wanted: Sequence[int]) -> None:
        """Run as eager code would have. After an error, undo the writes that came later."""
        kept = {*wanted, *self.overwritten()}
        temporary = {slot for slot, value in enumerate(values) if self.is_pending(value)} - kept
        last_use = {slot: step for step in self.steps for slot in step[2:] if slot in temporary}
        done = 0
        try:
            for step in self.steps:
                function, first, *operands = step
                results = quiet().run(function.kernel, *[values[slot].data for slot in operands])
                for slot, array in enumerate(
                    (results,) if function.returns_one else results, first
                ):
                    values[slot].data, values[slot].source = array, None
                for slot in operands:
                    if last_use.get(slot) is step:
                        values[slot].data = None
                done += 1
        except Exception as error:
            self._fail(values, error, after=done)
            raise
        finally:
            self._clear()

    def _fail(self, values: Sequence[Any], error: Exception, after: int) -> None:
        self.undo(values, after)
        for value in filter(self.is_pending, values):
            value.source = _Failure(error)

    def undo(self, values: Sequence[Value], after: int) -> None:
        """Put back what the cells held when only `after` steps had been recorded."""
        for position, cell, held in reversed(self.writes):
            if position > after:
                cell._value = values[held] if type(held) is int else held

    def _clear(self) -> None:
        self.steps, self.slots, self.writes = [], {}, []
