"""Writing to cells, over their old memory where nothing can tell, and safely among threads."""

from __future__ import annotations

import _thread
import contextlib
import itertools
import os
import sys
import time
import weakref
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Any

from ..backends import backend_for
from ..errors import FrozenError
from .expr import HOST
from .function import Function
from .mode import thread
from .values import Cell, Value, call, data_of, rebind, run

other_threads = _thread._count
"""How many threads there are beside the main one. With none, there is nothing to guard against."""

_ALONE = contextlib.nullcontext()
_PATIENCE = 60


class _Claim:
    """A place in the queue of writers. It waits for the earlier ones that share a cell with it.

    It ends by its lock's own `__exit__`, and leaves the queue as the lock is freed. Neither runs
    any Python, in which Ctrl-C could land and leave other threads waiting for ever.
    """

    __slots__ = ("__exit__", "cells", "lock")
    __exit__: Any
    cells: Collection[Cell] | None
    lock: Any

    def __enter__(self) -> None:
        try:
            self.lock.acquire()
            _claims[weakref.ref(self.lock, _claims.pop)] = _thread.get_ident(), self.cells
            if len(_claims) > 1:
                self._wait()
        except BaseException:
            self.lock.release()
            raise

    def _wait(self) -> None:
        queue = [(place(), cells) for place, (_, cells) in _claims.copy().items()]
        earlier = list(itertools.takewhile(lambda x: x[0] is not self.lock, queue))
        if not any(lock and lock._is_owned() for lock, _ in earlier):  # Or else others wait for us.
            mine = set(map(id, self.cells or ()))
            for lock, cells in earlier:
                if lock and cells is None:
                    _await_recording(lock)
                elif lock and (self.cells is None or not mine.isdisjoint(map(id, cells or ()))):
                    with lock:
                        pass


def _await_recording(lock: Any) -> None:
    """A claim on all cells lasts for a user's own code, which may be waiting for this thread."""
    if not lock.acquire(timeout=_PATIENCE):
        raise FrozenError(
            f"a write has waited {_PATIENCE} seconds for another thread to record a frozen "
            "function. If that waits for this thread, move the waiting out of it."
        )
    lock.release()


_claims: dict[weakref.ref[Any], tuple[int, Collection[Cell] | None]] = {}
"""The queue: by the lock of each claim, its thread and its cells."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_claims.clear)


def claimed(cells: Collection[Cell] | None) -> contextlib.AbstractContextManager[None]:
    """Keep other threads from writing between reading cells and rebinding them. None is all."""
    if not other_threads():
        return _ALONE
    claim, lock = _Claim(), _thread.RLock()  # An `__init__` would slow every write.
    claim.cells, claim.lock, claim.__exit__ = cells, lock, lock.__exit__
    return claim


class _StandIn(Value):
    """Is in a cell whose memory may be half overwritten. Other threads wait for the outcome."""

    __slots__ = ("claim", "value", "writer")
    claim: object
    value: Value
    writer: int | None

    def __getattr__(self, name: str) -> Any:
        if self.writer == _thread.get_ident():  # A signal handler, which cannot wait.
            return getattr(self.value, name)
        # The claim ends even if a fork or Ctrl-C keeps the writer from finishing.
        while self.writer and self.claim in _claims:
            time.sleep(1e-4)
        if name != "data":
            return getattr(self.value, name)
        # The cell has the same array, and this reference keeps either from overwriting it.
        self.data = self.value.data
        return self.data


def await_all(values: Iterable[Value]) -> None:
    """Return once each of these has its data."""
    list(map(data_of, values))


def withheld(
    cells: Sequence[Cell], read: Iterable[Value]
) -> contextlib.AbstractContextManager[None]:
    """Hide claimed cells while deciding whether to overwrite them, doing so, and rebinding them.

    `read` are all the values that the write needs. Any that another writer hides are awaited first.
    """
    return _withheld(cells, read) if other_threads() else _ALONE


@contextlib.contextmanager
def _withheld(cells: Sequence[Cell], read: Iterable[Value]) -> Iterator[None]:
    await_all(read)
    writer, claim, hidden = _thread.get_ident(), None, []
    for place, (owner, _) in _claims.copy().items():
        claim = place if owner == writer else claim
    try:
        for cell in cells:
            if cell._value is not None:
                stand_in = _StandIn()
                stand_in.value, stand_in.writer, stand_in.claim = cell._value, writer, claim
                hidden.append((cell, stand_in))
                cell._value = stand_in
        yield
    finally:
        for cell, stand_in in hidden:
            if cell._value is stand_in:
                cell._value = stand_in.value
            stand_in.value, stand_in.writer = cell._value or stand_in.value, None


def run_replacing(
    function: Function, cells: Sequence[Cell], count: int, kept: Container[int] = ()
) -> Sequence[Value]:
    """`run` on what some cells hold, and rebind the first `count` to the first results.

    The memory of an old value is used again if nothing else can see it, and it is not `kept`.
    """
    values = [cell._value for cell in cells]
    if thread.mode.recorder is not None or not function.reuses_memory:
        return _rebound(cells, count, run(function, values, cells))
    inputs, donated = function.graph.inputs, []
    with withheld(cells[:count], values):
        for i in range(count):
            # One reference each from the cell, from `values` and from this very call.
            if (
                sys.getrefcount(values[i]) == 3
                and sys.getrefcount(values[i].data) == 2
                and i not in kept
                and inputs[i].device != HOST
                and backend_for(inputs[i].device).owns(values[i].data)
            ):
                donated.append(i)
        return _rebound(cells, count, call(function, function.donating(frozenset(donated)), values))


def _rebound(cells: Sequence[Cell], count: int, results: Sequence[Value]) -> Sequence[Value]:
    for i in range(count):
        rebind(cells[i], results[i])
    return results
