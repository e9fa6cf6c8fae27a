"""Writing to cells: all at once, over their old memory where nothing can tell, and losing nothing.

There is one commit point, `swap`, which gives any number of cells their next values in a step
that no thread or signal handler can split. A write that leaves the old values intact computes
first, and starts again if it has been overtaken. One that overwrites them swaps promises in first.
"""

from __future__ import annotations

import _thread
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, compress, repeat, starmap
from operator import is_
from sys import getrefcount
from typing import Any

import numpy as np

from ..backends import backend_for
from ..fork import hold_at_fork
from .function import Function, Owner
from .interpreter import quiet
from .mode import thread
from .signals import uninterrupted
from .values import Cell, Pending, Value, call, committed, data_of, read, value_of

_VALUE, _DATA = repeat("_value"), repeat("data")


def swap(
    cells: Sequence[Cell],
    values: Sequence[Any],
    olds: Sequence[Any] | None = None,
    attributes: Sequence[tuple[object, str, object]] = (),
) -> bool:
    """Give cells the leading `values`, unless one no longer holds its entry of `olds`.

    The `attributes` are set in the same step. It is atomic since Python switches threads and runs
    handlers only around its own calls and loops, and the step is a single call into C.
    """
    if len(cells) == 1 and not attributes:
        if olds and cells[0]._value is not olds[0]:
            return False
        cells[0]._value = values[0]
        return True
    stores: Iterator[None] = map(setattr, cells, _VALUE, values)
    if attributes:
        stores = chain(stores, starmap(setattr, attributes))
    if olds is None:
        return not any(stores)
    unchanged = map(all, [map(is_, olds, map(committed, cells))])
    return bool([*map(any, compress([stores], unchanged))])


def write(cells: Sequence[Cell], values: Sequence[Any], olds: Sequence[Any] | None = None) -> bool:
    """`swap`, or inside a compiled call, stage it. Every write to a tensor comes through here.

    With `olds`, each value is the result of a function whose operand in that place was the old one.
    """
    tracer = thread.mode.tracer
    return swap(cells, values, olds) if tracer is None else tracer.write(cells, values, olds)


def run_replacing(
    function: Function, cells: Sequence[Cell], count: int, kept: Collection[int] = ()
) -> Sequence[Value]:
    """`run` on what some cells hold, and give the first `count` the first results.

    The memory of an old value is used again if nothing else can see it, and it is not `kept`.
    """
    tracer, targets = thread.mode.tracer, cells[:count]
    while tracer is not None:
        values = read(cells)
        if tracer.write(targets, results := tracer.record(function, values, cells), values):
            return results
    if not function.reuses_memory:
        while True:
            values = [*map(committed, cells)]
            if swap(targets, results := call(function, function.kernel, values), values):
                return results
    return uninterrupted(_run_in_place, function, cells, targets, kept)


def _run_in_place(
    function: Function, cells: Sequence[Cell], targets: Sequence[Cell], kept: Collection[int]
) -> Sequence[Value]:
    def compute() -> Sequence[Any]:
        free = unshared(values, 1, function.owners[: len(targets)])
        kernel = function.donating(frozenset(free).difference(kept))
        arrays = quiet().run(kernel, *map(data_of, values))
        return (arrays,) if function.returns_one else arrays

    results = None
    while results is None:
        values = forced([*map(committed, cells)])
        results = overwrite(targets, values, compute)
    return results


def _unshared(values: Sequence[Value], references: int, owners: Sequence[Owner]) -> list[int]:
    return [
        i
        for i, owns in owners
        if getrefcount(values[i]) == references + 1
        and getrefcount(values[i].data) == 2
        and owns(values[i].data)
    ]


def _counts_as_assumed() -> bool:
    """Whether one more reference to a value, its array or that array's base is noticed.

    Python does not promise how many references a call takes, and some releases take fewer.
    """
    values = [value_of(np.zeros(2)[:]) for _ in range(4)]
    held = values[1], values[2].data, values[3].data.base
    owners = [(i, backend_for("cpu").owns) for i in range(len(held) + 1)]
    return _unshared(values, 1, owners) == [0]


unshared: Callable[[Sequence[Value], int, Sequence[Owner]], list[int]] = (
    _unshared if _counts_as_assumed() else lambda values, references, owners: []
)
"""The positions of the values whose memory nothing can see, but for the caller's references.

This is the one test for donation. Where counts cannot be trusted, nothing is donated.
"""


def forced(values: list[Value]) -> list[Value]:
    """The same values, of which none waits for another thread's recording, that may wait for us."""
    for value in values:
        if type(value) is Pending and value.source is not None:
            value.source.force(value)
    return values


class _Promise(Value):
    """What a cell holds while its memory may be half overwritten. Readers wait for the outcome."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        for lock, (promises, olds) in _running.copy().items():
            if self in promises:
                if lock._is_owned():  # A finalizer, say, which cannot wait for its own thread.
                    return olds[promises.index(self)].data.copy()
                with lock:
                    pass
        return self.data


_running: dict[Any, tuple[list[_Promise], Sequence[Value]]] = {}
"""For each `overwrite` that is under way, by its lock: the promises, and the old values."""
_starting = _thread.RLock()


def overwrite(
    cells: Sequence[Cell], olds: Sequence[Value], compute: Callable[[], Sequence[Any]]
) -> list[Value] | None:
    """Give cells the leading arrays from `compute`, which may write over their old values.

    It returns all of those as values, or None at once if a cell no longer holds its entry of
    `olds`. If `compute` raises, the cells keep their values. Call it `uninterrupted`.
    """
    lock, promises = _thread.RLock(), [*starmap(_Promise, repeat((), len(cells)))]
    with lock:
        with _starting:
            _running[lock] = promises, olds
        try:
            if not swap(cells, promises, olds):
                return None
            arrays = compute()
            any(map(setattr, promises, _DATA, arrays))
        except BaseException:
            any(map(setattr, promises, _DATA, map(data_of, olds)))
            raise
        finally:
            del _running[lock]
    return [*promises, *map(value_of, arrays[len(cells) :])]


def await_overwrites() -> None:
    """Return once every `overwrite` that has begun has ended."""
    for lock in list(_running):
        with lock:
            pass


hold_at_fork(_starting, await_overwrites)  # A child could never finish a half-written array.
