"""A loop as native code: the step's table runs again and again, while its pointers move on.

A slice or a result is a pointer that walks through its array. A carry is written over, or trades
places with the buffer that the step has put its next value in. So a step copies next to nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends import Array, numpy_dtype
from ...backends.memory_pool import allocator
from ..ir.index import identity, row_major
from ..ir.scalar import Address, Buffer, load
from ..ir.schedule import Area, FusedKernel, Place, Schedule, Store, View
from ..target import Target
from .executable import Executable
from .thread_pool import pool, repeater, slots_of, this_thread

_WORK_EACH_CALL = 1 << 26
"""Python gets the thread back after this much, some milliseconds, so that it can see Ctrl-C."""


def _apart(schedule: Schedule, carried: int) -> Schedule:
    """The schedule with a buffer for each output alone: a result, or for a carry any carry's."""
    steps, results, places = [*schedule.steps], [*schedule.results], {**schedule.places}
    outputs: list[View] = []
    for i, view in enumerate(schedule.outputs):
        area, position = place = places[view.buffer]
        may_stay = area is Area.RESULT or max(i, position) < carried
        if not may_stay or any(places[x.buffer] == place for x in outputs):
            size = view.buffer.size
            copy = Buffer(size, view.buffer.dtype)
            source, target = (Address(x, identity(size)) for x in (view.buffer, copy))
            steps.append(FusedKernel(size, (Store(target, load(source)),)))
            places[copy] = Place(Area.RESULT, len(results))
            results.append(copy)
            view = view._replace(buffer=copy)
        outputs.append(view)
    return dataclasses.replace(
        schedule, steps=steps, results=results, outputs=outputs, places=places
    )


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return allocator(shape, dtype, tuple([n * dtype.itemsize for n in row_major(shape)]))()


class NativeLoop:
    """Runs a step that was scheduled for row-major inputs and outputs, with its carries donated.

    Its arrays are numbered as `Executable` has them: inputs, numbers, results, and the arena.
    """

    def __init__(
        self, step: Schedule, target: Target, carried: int, sliced: int, reverse: bool, work: int
    ) -> None:
        step = _apart(step, carried)
        executable = target.build(step)
        assert isinstance(executable, Executable)
        self._kept, self._carried, self._reverse = executable, carried, reverse
        self._sliced = range(carried, carried + sliced)
        self._numbers = [(position, numpy_dtype(dtype)) for position, dtype in step.numbers]
        self._outputs = [(x.shape, numpy_dtype(x.buffer.dtype)) for x in step.outputs]
        self._arena_bytes, self._results = step.arena_bytes, len(step.results)
        self._steps_each_call = max(1, _WORK_EACH_CALL // (work + 1))
        first_result = len(step.inputs) + len(step.numbers)
        places = [step.places[x.buffer] for x in step.outputs]
        self._homes = [x.position + first_result * (x.area is Area.RESULT) for x in places]
        """For each output, the array that the step leaves it in."""
        located, self._steps = slots_of(executable.table)
        self._order = [*dict.fromkeys([*located, *range(carried)])]
        """The array of each slot. A carry that is never read may still lend its memory."""
        self._slots = {item: slot for slot, item in enumerate(self._order)}
        self._moves = self._tabulated(step)

    def _tabulated(self, step: Schedule) -> Array:
        """The moves that `repeat_source` describes."""
        carried, homes, slots = self._carried, self._homes, self._slots
        sizes = [x.buffer.nbytes for x in step.outputs]
        kinds = [(x.buffer.size, x.buffer.dtype) for x in step.outputs]
        moves = [(i, homes[i], 0) for i in range(carried) if homes[i] != i]
        spent = [i for i in range(carried) if i not in homes[:carried]]
        for i, home in enumerate(homes[:carried]):
            if home >= carried:
                spare = next(j for j in spent if kinds[j] == kinds[i])
                spent.remove(spare)
                moves.append((home, spare, 0))
        strides = dict(zip(homes[carried:], sizes[carried:], strict=True))
        strides |= {i: x.buffer.nbytes for i in self._sliced if (x := step.inputs[i])}
        moves += [(i, i, -n if self._reverse else n) for i, n in strides.items() if i in slots]
        words = [word for to, source, n in moves for word in (slots[to], slots[source], n)]
        return np.array([len(moves), *words], np.int64)

    def __call__(self, length: int, steps: range, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """See `Runner`."""
        carried, homes = self._carried, self._homes
        items: list[Any] = [np.asarray(x, order="C") for x in arrays]
        items += [np.array(arrays[position], dtype) for position, dtype in self._numbers]
        items += [*[None] * self._results, _empty((self._arena_bytes,), np.dtype(np.uint8))]
        for i, (shape, dtype) in enumerate(self._outputs):
            if i >= carried:
                items[homes[i]] = _empty((length, *shape), dtype)
                continue
            items[i] = _empty(shape, dtype)
            items[i][...] = arrays[i]
            if homes[i] >= carried:
                items[homes[i]] = _empty(shape, dtype)
        ys = [items[home] for home in homes[carried:]]
        if len(steps) < length:
            for y in ys:
                y[: steps.start] = y[steps.stop :] = 0
        if not steps:
            return *items[:carried], *ys
        first = steps[-1 if self._reverse else 0]
        for i in (*self._sliced, *homes[carried:]) if first else ():
            items[i] = items[i][first:]
        addresses = [items[i].ctypes.data for i in self._order]
        slots = np.array(addresses, np.int64)
        run, (scratch, _memory) = repeater(), this_thread.scratch
        arguments = pool().address, self._steps, slots.ctypes.data, scratch, self._moves.ctypes.data
        for done in range(0, len(steps), self._steps_each_call):
            run(*arguments, min(self._steps_each_call, len(steps) - done))
        lasts = (addresses.index(slots[self._slots[i]]) for i in range(carried))
        shapes = (shape for shape, _ in self._outputs)
        return *[items[self._order[i]].reshape(x) for i, x in zip(lasts, shapes, strict=False)], *ys
