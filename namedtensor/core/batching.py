"""Rewriting a function of one example into a function of many, stacked along a new first axis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ..dtypes import Floating
from .autograd.vjp import reverse
from .function import Function
from .ir import Expr, Graph, Primitive, placeholder
from .primitives import views
from .primitives.casts import CAST, TRANSFER
from .primitives.contraction import CONTRACT, contract
from .primitives.convolution import CONVOLVE, IMAGE_GRADIENT
from .primitives.creation import FULL, full, iota
from .primitives.indexing import GATHER, ROLL, SCATTER, SLICE, UPDATE, Window, roll, update, window
from .primitives.pointwise import Pointwise, broadcast_shape
from .primitives.reductions import CUMSUM, ArgReduction, Reduction, reduce_sum
from .primitives.sorting import ARGSORT, SORT
from .primitives.views import expand, permute, reshape


class Operand(NamedTuple):
    """An expression that is either `stacked`, or shared by all the examples."""

    expr: Expr
    stacked: bool

    def spread(self, n: int) -> Expr:
        """With the first axis, even if it is shared."""
        if self.stacked:
            return self.expr
        if self.expr.primitive is FULL:
            return full(self.expr.params[0], self.expr.spec._replace(shape=(n, *self.expr.shape)))
        return expand(self.expr, (n, *self.expr.shape))

    def aligned(self, rank: int) -> Expr:
        """Ready to broadcast against examples of this rank."""
        if not self.stacked:
            return self.expr
        n, *shape = self.expr.shape
        return reshape(self.expr, (n, *[1] * (rank - len(shape)), *shape))


Rule: TypeAlias = Callable[[Expr, Sequence[Operand], int], Expr]
"""From a node, its new operands and the number of examples, to the node's stacked values."""


@functools.lru_cache(4096)
def batched(function: Function, stacked: tuple[bool, ...], n: int) -> Function:
    """`function` for `n` examples of the `stacked` inputs. All of its outputs are stacked."""
    inputs = [
        Operand(placeholder(x.spec._replace(shape=(n, *x.shape)) if flag else x.spec), flag)
        for x, flag in zip(function.graph.inputs, stacked, strict=True)
    ]
    outputs = _inline(function.graph, inputs, n)
    graph = Graph([x.expr for x in inputs], [x.spread(n) for x in outputs])
    return Function(function.name, graph, function.engine)


def _inline(graph: Graph, inputs: Sequence[Operand], n: int) -> list[Operand]:
    copies = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        operands = [copies[x] for x in node.operands]
        if any(x.stacked for x in operands):
            copies[node] = Operand(rule_for(node.primitive)(node, operands, n), True)
        else:
            copies[node] = Operand(node.with_operands(tuple(x.expr for x in operands)), False)
    return [copies[output] for output in graph.outputs]


def _like(node: Expr, n: int, operands: Sequence[Expr], params: object = None) -> Expr:
    settings = params if isinstance(params, tuple) else node.params
    shape = (n, *node.shape)
    return Expr(node.primitive, tuple(operands), settings, shape, node.dtype, node.device)


def _pointwise(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    return _like(node, n, [x.aligned(node.rank) for x in operands])


def _reduction(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    axes, keep = node.params
    return _like(node, n, [operands[0].expr], (tuple(axis + 1 for axis in axes), keep))


def _along_an_axis(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    axis, *rest = node.params
    return _like(
        node, n, [x.spread(n) for x in operands], (axis % node.operands[0].rank + 1, *rest)
    )


def _roll(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    x, shift = operands
    if shift.stacked:
        return one_by_one(node, operands, n)
    return roll(x.expr, node.params[0] + 1, shift.expr)


def _permute(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    return permute(operands[0].expr, (0, *(axis + 1 for axis in node.params)))


def _reshape(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    return reshape(operands[0].expr, (n, *node.shape))


def _slice(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    return _like(node, n, [x.expr for x in operands], (Window(0, n), *node.params))


def _update(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    (base, values, *starts), (windows, add) = operands, node.params
    arrays = [base.spread(n), values.aligned(node.rank), *(start.expr for start in starts)]
    return _like(node, n, arrays, ((Window(0, n), *windows), add))


def _with_example(indices: Sequence[Operand], rank: int, n: int, device: str) -> list[Expr]:
    return [iota((n, *[1] * rank), device), *(index.aligned(rank) for index in indices)]


def _gather(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    (table, *indices), rank = operands, len(broadcast_shape(*node.operands[1:]))
    picks = _with_example(indices, rank, n, node.device)
    return _like(node, n, [table.expr, *(picks if table.stacked else picks[1:])])


def _scatter(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    (base, values, *indices), rank = operands, len(broadcast_shape(*node.operands[2:]))
    written = values.aligned(rank + node.rank - len(indices))
    return _like(node, n, [base.spread(n), written, *_with_example(indices, rank, n, node.device)])


def _contract(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    (a, b), (left, right, out) = operands, node.params
    left, right = ("n",) * a.stacked + left, ("n",) * b.stacked + right
    return contract(a.expr, left, b.expr, right, ("n", *out))


def _convolution(images: int) -> Rule:
    """With shared weights, the examples are just more images."""

    def rule(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
        if operands[1 - images].stacked:
            return one_by_one(node, operands, n)
        arrays, count = [x.expr for x in operands], n * node.shape[0]
        arrays[images] = reshape(arrays[images], (count, *node.operands[images].shape[1:]))
        spec = node.spec._replace(shape=(count, *node.shape[1:]))
        return reshape(Expr(node.primitive, tuple(arrays), node.params, *spec), (n, *node.shape))

    return rule


def _custom_vjp(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    """The gradient knows the axes of one example, so it is traced for one and batched too."""
    placeholders = tuple(placeholder(x.spec) for x in node.operands)
    single, seed = Graph(placeholders, [node.with_operands(placeholders)]), placeholder(node.spec)
    (out,), inputs = single.outputs, single.inputs[1:]
    stacked = [x.stacked for x in operands[1:]]

    def vjp(grad: Expr, result: Expr, *arrays: Expr) -> tuple[Expr | None, ...]:
        grads = reverse(single, [(out, seed)], {x for x in inputs if issubclass(x.dtype, Floating)})
        graph = Graph([seed, out, *inputs], list(grads.values()))
        given = [Operand(grad, True), Operand(result, True), *map(Operand, arrays, stacked)]
        found = {x: y.spread(n) for x, y in zip(grads, _inline(graph, given, n), strict=True)}
        return tuple(
            found.get(x) if flag or x not in found else summed(found[x])
            for x, flag in zip(inputs, stacked, strict=True)
        )

    return _like(node, n, [operands[0].spread(n), *(x.expr for x in operands[1:])], (vjp,))


def summed(x: Expr) -> Expr:
    """The sum over the examples. That of a product never holds one result for each."""
    inner = x.operands[0] if x.operands else x
    if x.primitive is views.PERMUTE and x.params[0] == 0:
        return permute(summed(inner), (axis - 1 for axis in x.params[1:]))
    if x.primitive is views.RESHAPE and inner.shape[:1] == x.shape[:1]:
        return reshape(summed(inner), x.shape[1:])
    if x.primitive is CONTRACT:
        left, right, (first, *out) = x.params
        if first in left and first in right:
            return contract(inner, left, x.operands[1], right, out)
    return reduce_sum(x, (0,))


def one_by_one(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    """The rule of last resort: a kernel call for each example."""
    result = full(0, node.spec._replace(shape=(n, *node.shape)))
    for i in range(n):
        here = {0: Window(i, 1)}
        arrays = tuple(
            reshape(window(x.expr, here), x.expr.shape[1:]) if x.stacked else x.expr
            for x in operands
        )
        # Adding has the cheaper gradient, but would not keep bits that are no number.
        adds = node.primitive.vjp is not None
        result = update(result, here, node.with_operands(arrays), adds)
    return result


_BY_KIND: dict[type, Rule] = {
    Pointwise: _pointwise,
    Reduction: _reduction,
    ArgReduction: _along_an_axis,
}
_RULES: dict[Primitive, Rule] = {
    **dict.fromkeys((CAST, TRANSFER, views.EXPAND, views.CONTIGUOUS, views.DETACH), _pointwise),
    **dict.fromkeys((CUMSUM, SORT, ARGSORT), _along_an_axis),
    ROLL: _roll,
    views.PERMUTE: _permute,
    views.RESHAPE: _reshape,
    views.CUSTOM_VJP: _custom_vjp,
    SLICE: _slice,
    UPDATE: _update,
    GATHER: _gather,
    SCATTER: _scatter,
    CONTRACT: _contract,
    CONVOLVE: _convolution(images=0),
    IMAGE_GRADIENT: _convolution(images=1),
}


def rule_for(primitive: Primitive) -> Rule:
    """How to batch a primitive."""
    return _RULES.get(primitive) or _BY_KIND.get(type(primitive), one_by_one)
