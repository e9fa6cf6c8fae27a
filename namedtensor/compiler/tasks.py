"""Tasks that fill buffers, with cheap values computed where they are read.

Every node gets a buffer and a step that fills it. A reader may take the node's term in place of a
load, and a step whose buffer is never loaded is dropped.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.expr import Expr, Shape
from .demands import Demands
from .indices import (
    boundaries,
    each_axis,
    identity,
    picked,
)
from .steps import Kernel, Step, Store, View, fresh
from .terms import Address, Buffer, InexpressibleError, Term, cost, load, rewriter

_FREE = 3
"""The cost of a term that is quicker to compute, even repeatedly, than to load."""
_WORTH_REPEATING = 48
_MOST_TERMS = 64


class Task:
    """A step, and the tasks that must come before it."""

    __slots__ = ("needs", "step")

    def __init__(self, step: Step, needs: Iterable[Task]) -> None:
        self.step = step
        self.needs = dict.fromkeys(needs)


class _Formula(NamedTuple):
    """The kernel that fills a buffer, for readers to use in place of the buffer."""

    kernel: Kernel
    bears_broadcasting: bool


class Tasks:
    """A growing list of tasks, and the ways to add to it that every primitive shares."""

    def __init__(self, demands: Demands) -> None:
        self.tasks: list[Task] = []
        self._demands = demands
        self._writers: dict[Buffer, list[Task]] = {}
        self._formulas: dict[Buffer, _Formula] = {}
        self._for_copies: dict[Buffer, _Formula] = {}
        """Cheap formulas of buffers that a call may want in another order, and so never read."""
        self._copies: dict[tuple[View, Shape], View] = {}
        self._called: set[Buffer] = set()

    def _writing(self, buffers: Iterable[Buffer]) -> list[Task]:
        return [task for buffer in buffers for task in self._writers.get(buffer, ())]

    def _add(self, step: Step, after: Iterable[Task] = ()) -> Task:
        task = Task(step, [*self._writing(step.reads), *after])
        self.tasks.append(task)
        self._writers.update({buffer: [task] for buffer in step.writes})
        return task

    def _order_for(self, node: Expr, operands: Sequence[View]) -> Shape:
        """The order of the operand that has most to gain from being read in order."""
        if node.rank < 2:
            return tuple(range(node.rank))

        def weight(view: View) -> int:
            formula = self._formulas.get(view.buffer)
            if formula is None:
                return view.reach
            loaded = sum([x.params.at.reach for x in formula.kernel.loads])
            return min(loaded, 2 * formula.kernel.size) * view.reach // formula.kernel.size

        weights = list(map(weight, operands))
        most, wanted = max(weights), self._demands.wanted.get(node)
        heavy = [x for x, load in zip(operands, weights, strict=True) if 2 * load >= most]
        if wanted and (16 * most < node.size or any(_is_in(wanted, x) for x in heavy)):
            return wanted
        return operands[weights.index(most)].order

    def _read(self, views: Sequence[View], order: Shape, copying: bool = False) -> list[Term]:
        """The elements of views of one shape, for a kernel that nests their axes in `order`."""
        size = math.prod(views[0].shape)
        indices = {*each_axis(picked(views[0].shape, order))}
        found = []
        for view in views:
            position, formula = view.walked(order), self._formulas.get(view.buffer)
            formula = self._for_copies.get(view.buffer, formula) if copying else formula
            value = load(Address(view.buffer, position))
            if formula and (formula.bears_broadcasting or position.reach == size):
                kernel = formula.kernel
                with contextlib.suppress(InexpressibleError):
                    if (position, size) != (identity(kernel.size), kernel.size):
                        store = kernel.stores[0].rewritten(rewriter({}, position), position)
                        kernel = Kernel(size, (store,))
                    if boundaries([*indices, *kernel.indices], size):
                        indices |= kernel.indices
                        value = kernel.stores[0].value
            found.append(value)
        return found

    def _fill(self, shape: Shape, order: Shape, value: Term) -> tuple[View, Kernel]:
        view = fresh(shape, value.dtype, order)
        size = view.buffer.size
        kernel = Kernel(size, (Store(Address(view.buffer, identity(size)), value),))
        self._add(kernel)
        return view, kernel

    def _define(self, node: Expr, order: Shape, value: Term) -> View:
        """A buffer that holds `value`, and the decision whether its readers should load it."""
        view, kernel = self._fill(node.shape, order, value)
        work = cost(kernel.terms)
        streams = [x.params for x in kernel.loads if x.operands or x.params.at.reach == node.size]
        if node.size == 1:
            inline = work <= 4 * _WORTH_REPEATING and node not in self._demands.stored
        elif not streams and work <= _FREE:
            inline = True
        elif node in self._demands.stored:
            inline = False
            if len(streams) <= 1 and work <= _FREE:
                self._for_copies[view.buffer] = _Formula(kernel, False)
        elif self._demands.uses[node] > 1:
            inline = len(streams) <= 1 and work <= _WORTH_REPEATING
        else:
            # Combining a call's result at once lets the call do it, and frees memory early.
            inline = len(streams) <= 1 or self._called.isdisjoint(x.buffer for x in streams)
        if not value.operands or (inline and len(kernel.terms) <= _MOST_TERMS):
            cheap = work <= _FREE and not any(x.operands for x in kernel.loads)
            self._formulas[view.buffer] = _Formula(kernel, cheap or node.size == 1)
        return view

    def _copy(self, view: View, order: Shape) -> View:
        if (view, order) not in self._copies:
            (value,) = self._read([view], order, copying=True)
            self._copies[view, order] = self._fill(view.shape, order, value)[0]
        return self._copies[view, order]

    def _dense(self, view: View, order: Shape | None = None) -> View:
        """`view`, or a copy, so as to fill a buffer."""
        order = view.order if order is None else order
        size = math.prod(view.shape)
        fills = size == view.buffer.size and view.walked(order) == identity(size)
        return view if fills or not size else self._copy(view, order)


def _is_in(order: Shape, view: View) -> bool:
    """Whether a view reads every one of its elements once, going through memory in `order`."""
    return view.reach == math.prod(view.shape) and view.walked(order) == view.walked(view.order)
