"""Values, which never change, and the cells that are rebound from one value to the next."""

from __future__ import annotations

import operator
import sys
from collections.abc import Container, Sequence
from typing import Any, TypeAlias

from ..backends import backend_for
from .expr import HOST, Spec
from .function import Function
from .interpreter import quiet
from .mode import thread


class Value:
    """An array or a Python number. A recorder returns subclasses whose `data` comes later."""

    __slots__ = ("data",)
    data: Any


data_of = operator.attrgetter("data")


def value_of(data: Any) -> Value:
    """Wrap an array or a number. `Value` has no `__init__`, which would slow every operation."""
    value = Value()
    value.data = data
    return value


def revealed(value: Value) -> Any:
    """The array, for Python code to look at or export."""
    recorder = thread.mode.recorder
    if recorder is not None:
        recorder.revealing()
    return value.data


class Cell:
    """Holds one value at a time."""

    __slots__ = ("__weakref__", "_value")
    _value: Any


def rebind(cell: Cell, value: Value | None) -> None:
    """Change what a cell holds. Every write to a tensor that already exists comes through here."""
    recorder = thread.mode.recorder
    if recorder is not None:
        recorder.writing(cell, value)
    cell._value = value


class Leaf(Cell):
    """Where gradients end up. Its value is the gradient so far, or None."""

    __slots__ = ("spec", "updated")

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.updated = -1
        """The position on the tape at which its tensor was last updated."""
        self._value = None


Node: TypeAlias = list[Any]
"""`[pullback, position on the tape, saved values, *input edges]`; a list is the quickest to make.

The saved values become None once a backward pass has freed them.
"""

Edge: TypeAlias = Node | Leaf | None


class Variable(Cell):
    """A value, and the edge along which its gradient flows. Tensors of both kinds are variables."""

    __slots__ = ("_edge",)
    _edge: Edge


def variable_of(value: Value, edge: Edge = None) -> Variable:
    """A variable with no names attached."""
    variable = Variable()
    variable._value, variable._edge = value, edge
    return variable


def run(function: Function, values: Sequence[Value], cells: Sequence[Cell] = ()) -> Sequence[Value]:
    """Call a function now, or record it, with no thought for gradients."""
    recorder = thread.mode.recorder
    if recorder is not None:
        return recorder.record(function, values, cells)
    return _values(function, quiet().run(function.kernel, *map(data_of, values)))


def _values(function: Function, results: Any) -> list[Value]:
    values = []
    for array in (results,) if function.returns_one else results:
        value = Value()
        value.data = array
        values.append(value)
    return values


def run_replacing(
    function: Function, cells: Sequence[Cell], replaced: int, kept: Container[int] = ()
) -> Sequence[Value]:
    """`run`, where the caller will rebind the first `replaced` cells, so their memory may be used.

    That happens only to a value that nothing else can see, so no one can tell.
    """
    values = [cell._value for cell in cells]
    if thread.mode.recorder is not None or not function.reuses_memory:
        return run(function, values, cells)
    inputs = function.graph.inputs
    donated = frozenset(
        [
            i
            for i in range(replaced)
            # One reference each from the cell, from `values` and from this very call.
            if sys.getrefcount(values[i]) == 3
            and sys.getrefcount(values[i].data) == 2
            and i not in kept
            and inputs[i].device != HOST
            and backend_for(inputs[i].device).owns(values[i].data)
        ]
    )
    return _values(function, quiet().run(function.donating(donated), *map(data_of, values)))
