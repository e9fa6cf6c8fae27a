"""From a graph to a step for each node, with cheap values computed where they are read.

Every node gets a buffer and a step that fills it. A reader may take the node's term in place of a
load, and a step whose buffer is never loaded is dropped.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.expr import HOST, Expr, Shape
from ..core.graph import Graph
from ..core.primitives.casts import CAST
from ..core.primitives.indexing import GATHER, SCATTER, SLICE, UPDATE, Window
from ..core.primitives.pointwise import BOUNDED, add, broadcast_shape
from ..core.primitives.reductions import Reduction
from ..core.primitives.sources import FULL, IOTA, is_zero
from ..core.primitives.views import CONTIGUOUS, EXPAND, PERMUTE, RESHAPE
from ..dtypes import DType, Int64
from .demands import Demands
from .indices import (
    boundaries,
    dense_strides,
    each_axis,
    identity,
    index_of,
    picked,
    row_major,
    strides_over,
)
from .steps import Call, Check, Kernel, Step, Store, View
from .strided import STRIDED
from .target import Target
from .terms import LOAD, Address, Buffer, InexpressibleError, Jump, Term, cost, load, rewriter, term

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


class _Patches:
    """A buffer that is being written window by window."""

    def __init__(self, fill: Task, zero: bool) -> None:
        self.fill, self.zero = fill, zero
        self.tasks: list[Task] = []
        self.box: list[tuple[int, int]] = []
        self.covered = 0
        self.sources: set[Buffer | None] = set()
        """For each write, the buffer that has its values at the same positions, if one does."""

    def claim(self, windows: Sequence[Window]) -> bool:
        """Note a write, if it surely overlaps no earlier one."""
        spans = [(w.start, w.start + w.size) for w in windows if isinstance(w.start, int)]
        if len(spans) < len(windows) or any(w.step != 1 for w in windows):
            return False
        pairs = list(zip(spans, self.box or spans, strict=True))
        if self.covered and all(a < d and c < b for (a, b), (c, d) in pairs):
            return False
        self.box = [(min(a, c), max(b, d)) for (a, b), (c, d) in pairs]
        self.covered += math.prod(w.size for w in windows)
        return True


class Translation:
    """The tasks of a graph whose array inputs have these strides."""

    def __init__(self, graph: Graph, strides: Sequence[Shape | None], target: Target) -> None:
        self.target = target
        self.tasks: list[Task] = []
        self.inputs = [
            None if steps is None else View(Buffer(x.size, x.dtype), x.shape, steps)
            for x, steps in zip(graph.inputs, strides, strict=True)
        ]
        self.numbers: dict[tuple[int, type[DType]], Buffer] = {}
        self._positions = {x: i for i, x in enumerate(graph.inputs)}
        self._views = {x: v for x, v in zip(graph.inputs, self.inputs, strict=True) if v}
        self._writers: dict[Buffer, list[Task]] = {}
        self._formulas: dict[Buffer, _Formula] = {}
        self._for_copies: dict[Buffer, _Formula] = {}
        """Cheap formulas of buffers that a call may want in another order, and so never read."""
        self._patches: dict[Buffer, _Patches] = {}
        self._copies: dict[tuple[View, Shape], View] = {}
        self._called: set[Buffer] = set()
        orders = {x: v.order for x, v in self._views.items() if _reach(v) == x.size}
        self._demands = Demands(graph, orders, target)
        for node in graph.nodes:
            self._views[node] = self._translated(node)
        self.outputs = [self._dense(self._views[x]) for x in graph.outputs]
        for i, view in enumerate(self.outputs):
            if view.buffer in self.numbers.values():  # Their memory lasts for one run only.
                self.outputs[i] = self._copy(view, view.order)
        checks = [task for task in self.tasks if isinstance(task.step, Check)]
        self.goals = checks + self._writing(view.buffer for view in self.outputs)
        """The tasks that matter for their own sake."""

    def _translated(self, node: Expr) -> View:
        primitive = node.primitive
        if 0 in node.shape:
            return _fresh(node.shape, node.dtype, tuple(range(node.rank)))
        if primitive.view:
            return self._viewed(node, self._views[node.operands[0]])
        if primitive is CAST and node.operands[0].device == HOST:
            return self._number(node.operands[0], node.dtype)
        if primitive is FULL or primitive is IOTA:
            value = term(primitive, node.dtype, (), node.params or identity(node.size))
            return self._define(node, tuple(range(node.rank)), value)
        if primitive is GATHER:
            return self._gather(node)
        if primitive is UPDATE or primitive is SCATTER:
            return self._written(node)
        if self.target.calls(node):
            return self._call(node)
        if isinstance(primitive, Reduction):
            return self._reduction(node)
        operands = [_broadcast(self._views[x], node.shape) for x in node.operands]
        order = self._order_for(node, operands)
        values = tuple(self._read(operands, order))
        return self._define(node, order, term(primitive, node.dtype, values, node.params))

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
                return _reach(view)
            loaded = sum([x.params.at.reach for x in formula.kernel.loads])
            return min(loaded, 2 * formula.kernel.size) * _reach(view) // formula.kernel.size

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
        view = _fresh(shape, value.dtype, order)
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

    def _number(self, x: Expr, dtype: type[DType]) -> View:
        if x not in self._positions:
            return self._fill((), (), term(CAST, dtype, (*self._read([self._views[x]], ()),)))[0]
        return View(self.numbers.setdefault((self._positions[x], dtype), Buffer(1, dtype)), (), ())

    def _viewed(self, node: Expr, view: View) -> View:
        primitive, natural = node.primitive, tuple(range(len(view.shape)))
        if primitive is PERMUTE:
            return view._replace(shape=node.shape, strides=picked(view.strides, node.params))
        if primitive is EXPAND:
            return _broadcast(view, node.shape)
        if primitive is CONTIGUOUS:
            return self._dense(view, natural)
        if primitive is RESHAPE:
            strides = strides_over(view.walked(natural), node.shape)
            if strides is not None:
                return view._replace(shape=node.shape, strides=strides)
            whole = self._define(node.operands[0], natural, *self._read([view], natural))
            return View(whole.buffer, node.shape, row_major(node.shape))
        if primitive is STRIDED:
            starts, moves = node.params
            offset, *strides_found = (
                sum(a * b for a, b in zip(move, view.strides, strict=True))
                for move in (starts, *moves)
            )
            return View(view.buffer, node.shape, tuple(strides_found), view.offset + offset)
        if primitive is BOUNDED:
            self._add(Check(node, self._dense(view)))
            return view
        assert primitive is SLICE
        part, jumps, amounts = self._window(view, node.params, node.operands[1:])
        if not jumps:
            return part
        address = Address(part.buffer, part.walked(part.order), jumps)
        return self._define(node, part.order, load(address, amounts))

    def _window(
        self, view: View, windows: Sequence[Window], starts: Sequence[Expr]
    ) -> tuple[View, tuple[Jump, ...], tuple[Term, ...]]:
        offset, jumps, amounts, given = view.offset, [], [], iter(starts)
        for (start, size, step), length, stride in zip(
            windows, view.shape, view.strides, strict=True
        ):
            if isinstance(start, int):
                offset += start * stride
                continue
            x, lowest = next(given), max(0, -step * (size - 1))
            number = self._number(x, Int64) if x.device == HOST else self._views[x]
            amount = self._read([number], ())[0]
            if lowest:
                amount = term(add, Int64, (amount, term(FULL, Int64, (), (-lowest, -1))))
            offset += lowest * stride
            jumps.append(Jump(stride, length - 1 - abs(step) * (size - 1)))
            amounts.append(amount)
        shape = tuple(w.size for w in windows)
        strides = tuple(w.step * stride for w, stride in zip(windows, view.strides, strict=True))
        return View(view.buffer, shape, strides, offset), tuple(jumps), tuple(amounts)

    def _picks(
        self, table: View, indices: Sequence[Expr]
    ) -> tuple[View, tuple[Jump, ...], list[View], Shape]:
        """`table[*indices]` as a view and jumps, the jumps' amounts, and the order to walk in."""
        count = len(indices)
        grid, rest = broadcast_shape(*indices), table.shape[count:]
        amounts = [
            View(x.buffer, grid + rest, x.strides + (0,) * len(rest), x.offset)
            for x in (_broadcast(self._views[index], grid) for index in indices)
        ]
        jumps = tuple(Jump(table.strides[i], table.shape[i] - 1) for i in range(count))
        strides = (0,) * len(grid) + table.strides[count:]
        part = View(table.buffer, grid + rest, strides, table.offset)
        return part, jumps, amounts, part.order

    def _gather(self, node: Expr) -> View:
        part, jumps, amounts, order = self._picks(self._views[node.operands[0]], node.operands[1:])
        address = Address(part.buffer, part.walked(order), jumps)
        return self._define(node, order, load(address, tuple(self._read(amounts, order))))

    def _writable(self, node: Expr) -> View:
        """Memory that holds the first operand, and that nothing else will read."""
        base = node.operands[0]
        view = self._views[base]
        written = base.primitive.in_place and view.buffer not in self._called
        if written and self._demands.uses[base] == node.operands.count(base) == 1:
            return view
        order = view.order
        if base.primitive is FULL and node.primitive is UPDATE:
            values = self._views[node.operands[1]]
            order = values.order if len(values.shape) == node.rank else order
        view = self._fill(view.shape, order, *self._read([view], order))[0]
        self._patches[view.buffer] = _Patches(self.tasks[-1], is_zero(base))
        return view

    def _written(self, node: Expr) -> View:
        whole, adds = self._writable(node), node.params[-1]
        buffer, values = whole.buffer, self._views[node.operands[1]]
        patches = self._patches.pop(buffer, None)
        if node.primitive is SCATTER:
            part, jumps, indices, order = self._picks(whole, node.operands[2:])
            value, *amounts = self._read([_broadcast(values, part.shape), *indices], order)
            address, size = Address(buffer, part.walked(order), jumps), math.prod(part.shape)
            row = address.at.reach
            store = Store(address, value, tuple(amounts), adds)
            rows = index_of((size // row, row), (0, 1))
            self._add(Kernel(size, (store,), rows), self._writers[buffer])
            return whole
        part, jumps, starts = self._window(whole, node.params[0], node.operands[2:])
        address = Address(buffer, part.walked(part.order), jumps)
        (value,) = self._read([_broadcast(values, part.shape)], part.order)
        if patches and not ((patches.zero or not adds) and patches.claim(node.params[0])):
            patches = None
        if patches:
            in_place = value.op is LOAD and value.params[1:] == (address.at, ())
            patches.sources.add(value.params.buffer if in_place else None)
        if adds:
            before = term(FULL, node.dtype, (), (0, 1)) if patches else load(address, starts)
            value = term(add, node.dtype, (before, value))
        kernel = Kernel(math.prod(part.shape), (Store(address, value, starts),))
        if patches is None:
            self._add(kernel, self._writers[buffer])
            return whole
        patches.tasks.append(self._add(kernel, [patches.fill]))
        self._writers[buffer], self._patches[buffer] = patches.tasks, patches
        if patches.covered == buffer.size:
            source, *others = patches.sources
            if source and source in self._called and source.size == buffer.size and not others:
                return whole._replace(buffer=source)  # Its parts were put back as they lay.
            for task in patches.tasks:
                del task.needs[patches.fill]
        return whole

    def _reduction(self, node: Expr) -> View:
        source, axes = self._views[node.operands[0]], node.params[0]
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
        result = _fresh(kept, node.dtype, source.order)
        rows = _broadcast(result, source.shape).walked(source.order)
        value = term(node.primitive, node.dtype, (*self._read([source], source.order),), rows)
        self._add(
            Kernel(math.prod(source.shape), (Store(Address(result.buffer, rows), value),), rows)
        )
        remaining = [axis for axis in range(len(kept)) if node.params[1] or axis not in axes]
        return View(result.buffer, node.shape, picked(result.strides, remaining))

    def _call(self, node: Expr) -> View:
        views = [self._views[x] for x in node.operands]
        uses = [self._demands.calls[x] for x in node.operands]
        orders = self.target.operand_orders(node, views, uses)
        operands = tuple(
            view if order is None else self._copy(view, order)
            for view, order in zip(views, orders, strict=True)
        )
        order = self.target.result_order(node, operands, self._demands.wanted.get(node))
        result = _fresh(node.shape, node.dtype, order)
        self._add(Call(node, operands, result))
        self._called.add(result.buffer)
        return result


def _fresh(shape: Shape, dtype: type[DType], order: Shape) -> View:
    return View(Buffer(math.prod(shape), dtype), shape, dense_strides(shape, order))


def _reach(view: View) -> int:
    return math.prod([size for size, step in zip(view.shape, view.strides, strict=True) if step])


def _is_in(order: Shape, view: View) -> bool:
    """Whether a view reads every one of its elements once, going through memory in `order`."""
    return _reach(view) == math.prod(view.shape) and view.walked(order) == view.walked(view.order)


def _broadcast(view: View, shape: Shape) -> View:
    if view.shape == shape:
        return view
    own = [step if size > 1 else 0 for size, step in zip(view.shape, view.strides, strict=True)]
    return View(view.buffer, shape, (*[0] * len(shape), *own)[len(own) :], view.offset)
