"""Values, which never change, and the cells that are rebound from one value to the next."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from .function import Function
from .interpreter import quiet
from .ir import ArraySpec, Kernel
from .mode import thread


class Value:
    """An array or a Python number. A tracer returns subclasses whose `data` comes later."""

    __slots__ = ("data",)
    data: Any


data_of = operator.attrgetter("data")


def value_of(data: Any) -> Value:
    """Wrap an array or a number. `Value` has no `__init__`, which would slow every operation."""
    value = Value()
    value.data = data
    return value


class Pending(Value):
    """A value that has only been recorded. Reading its data has it computed."""

    __slots__ = ("source",)
    source: Any
    """What can `force` it, or None once it has its data."""

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        if (source := self.source) is not None:  # Another thread may have run it just now.
            source.force(self)
        return self.data


class Cell:
    """Holds one value at a time. Inside a compiled call, that may not be the `current` one."""

    __slots__ = ("__weakref__", "_value")
    _value: Any


committed = operator.attrgetter("_value")
"""What a cell holds for every other thread."""


def current(cell: Cell) -> Any:
    """What a cell holds for this thread."""
    return thread.mode.staged.get(cell, cell._value)


def read(cells: Sequence[Cell]) -> list[Any]:
    """What each cell holds for this thread, at one moment: no write falls between two of them."""
    values, staged = [*map(committed, cells)], thread.mode.staged
    return [*map(staged.get, cells, values)] if staged else values


def materialize(cell: Cell) -> Any:
    """A cell's array, for Python code to look at or export."""
    mode = thread.mode
    if mode.tracer is None:
        return cell._value.data
    mode.tracer.materializing()
    return current(cell).data


class Leaf(Cell):
    """Where gradients end up. Its value is the gradient so far, or None."""

    __slots__ = ("behind", "spec", "updated")

    def __init__(self, spec: ArraySpec, behind: Edge = None) -> None:
        self.spec = spec
        self.behind = behind
        """Inside `nt.vmap`, the edge of the tensor that this one is a slice of."""
        self.updated = -1
        """The position on the tape at which its tensor was last updated."""
        self._value = None


Node: TypeAlias = list[Any]
"""`[pullback, position on the tape, saved values, *input edges]`; one for each operation.

It is a list because a class with slots takes up to 2.5 times as long to make and free, which is
7% of a small operation. The saved values become None once a backward pass has freed them.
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
    tracer = thread.mode.tracer
    if tracer is not None:
        return tracer.record(function, values, cells)
    return call(function, function.kernel, values)


def call(function: Function, kernel: Kernel, values: Sequence[Value]) -> list[Value]:
    """The results of one of a function's kernels."""
    arrays, results = quiet().run(kernel, *map(data_of, values)), []
    for array in (arrays,) if function.returns_one else arrays:
        value = Value()
        value.data = array
        results.append(value)
    return results
