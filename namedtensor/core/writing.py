"""Writing to cells, over their old memory where nothing can tell, and safely among threads."""

from __future__ import annotations

import _thread
import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Any

from ..backends import backend_for
from .expr import HOST
from .function import Function
from .mode import thread
from .values import Cell, Value, call, data_of, rebind, run

other_threads = _thread._count
"""How many threads there are beside the main one. With none, there is nothing to guard against."""

_ALONE = contextlib.nullcontext()


class _Claim:
    """A place in the queue of writers. It waits for the earlier ones that share a cell with it."""

    __slots__ = ("cells", "open", "writer")

    def __init__(self, cells: Collection[Cell] | None) -> None:
        self.cells, self.writer, self.open = cells, _thread.get_ident(), _thread.allocate_lock()

    def __enter__(self) -> None:
        self.open.acquire()
        _claims.append(self)
        try:
            if len(_claims) > 1:
                self._wait(list(itertools.takewhile(lambda x: x is not self, _claims.copy())))
        except BaseException:
            self.__exit__()
            raise

    def _wait(self, earlier: list[_Claim]) -> None:
        if all(claim.writer != self.writer for claim in earlier):  # Or else others wait for us.
            mine = set(map(id, self.cells or ()))
            for claim in earlier:
                if None in (self.cells, claim.cells) or mine & set(map(id, claim.cells or ())):
                    with claim.open:
                        pass

    def __exit__(self, *error: object) -> None:
        _claims.remove(self)
        self.open.release()


_claims: list[_Claim] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_claims.clear)


def claimed(cells: Collection[Cell] | None) -> contextlib.AbstractContextManager[None]:
    """Keep other threads from writing between reading cells and rebinding them. None is all."""
    return _Claim(cells) if other_threads() else _ALONE


class _StandIn(Value):
    """Is in a cell whose memory may be half overwritten. Other threads wait for the outcome."""

    __slots__ = ("value", "writer")
    value: Value
    writer: threading.Thread | None

    def __getattr__(self, name: str) -> Any:
        # Not a lock, which a forked child or the writer's own signal handler would never get.
        while (writer := self.writer) and writer.is_alive() and writer.ident != _thread.get_ident():
            time.sleep(1e-4)
        return getattr(self.value, name)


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
    writer, hidden = threading.current_thread(), []
    try:
        for cell in cells:
            if cell._value is not None:
                stand_in = _StandIn()
                stand_in.value, stand_in.writer = cell._value, writer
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
