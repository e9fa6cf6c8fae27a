"""Rewriting a function of one example into a function of many, stacked along a new first axis.

Each primitive brings its own batching rule, as `Primitive.batch`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..dtypes import Floating
from .autograd.vjp import reverse
from .function import Function
from .ir import OUTPUT, Expr, Graph, Operand, Several, placeholder
from .primitives import views
from .primitives.contraction import CONTRACT, contract
from .primitives.creation import FULL, full
from .primitives.indexing import Window, update, window
from .primitives.reductions import reduce_sum
from .primitives.views import expand, permute, reshape


class _Operand:
    def __init__(self, expr: Expr, stacked: bool) -> None:
        self.expr, self.stacked = expr, stacked

    def spread(self, n: int) -> Expr:
        spec = self.expr.spec._replace(shape=(n, *self.expr.shape))
        if self.stacked:
            return self.expr
        is_constant = self.expr.primitive is FULL
        return full(self.expr.params.value, spec) if is_constant else expand(self.expr, spec.shape)

    def aligned(self, rank: int) -> Expr:
        if not self.stacked:
            return self.expr
        n, *shape = self.expr.shape
        return reshape(self.expr, (n, *[1] * (rank - len(shape)), *shape))

    def example(self, i: int) -> Expr:
        if not self.stacked:
            return self.expr
        return reshape(window(self.expr, {0: Window(i, 1)}), self.expr.shape[1:])


@functools.lru_cache(4096)
def batched(function: Function, stacked: tuple[bool, ...], n: int) -> Function:
    """`function` for `n` examples of the `stacked` inputs. All of its outputs are stacked."""
    inputs = [
        _Operand(placeholder(x.spec._replace(shape=(n, *x.shape)) if flag else x.spec), flag)
        for x, flag in zip(function.graph.inputs, stacked, strict=True)
    ]
    outputs = _inline(function.graph, inputs, n)
    graph = Graph([x.expr for x in inputs], [x.spread(n) for x in outputs])
    return Function(function.name, graph, function.engine)


def _inline(graph: Graph, inputs: Sequence[_Operand], n: int) -> list[_Operand]:
    copies = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if not isinstance(node, Several):
            source = node.operands[0] if node.primitive is OUTPUT else node
            copies[node] = _batched(node, source, [copies[x] for x in source.operands], n)
    return [copies[output] for output in graph.outputs]


def _batched(node: Expr, source: Expr, operands: Sequence[_Operand], n: int) -> _Operand:
    """A node for many examples. It is `source`, or one output of it."""

    def chosen(x: Expr) -> Expr:
        return x.outputs[node.params.position] if isinstance(x, Several) else x

    def example(i: int) -> Expr:
        return chosen(source.with_operands(tuple(x.example(i) for x in operands)))

    if not any(x.stacked for x in operands):
        return _Operand(example(0), False)
    rule = source.primitive.batch
    if rule is not None and (result := rule(source, operands, n)) is not None:
        return _Operand(chosen(result), True)
    # Adding has the cheaper gradient, but would not keep bits that are no number.
    result, adds = full(0, node.spec._replace(shape=(n, *node.shape))), bool(source.primitive.vjp)
    for i in range(n):
        result = update(result, {0: Window(i, 1)}, example(i), adds)
    return _Operand(result, True)


def _custom_vjp(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    """The gradient knows the axes of one example, so it is traced for one and batched too."""
    placeholders = tuple(placeholder(x.spec) for x in node.operands)
    single, seed = Graph(placeholders, [node.with_operands(placeholders)]), placeholder(node.spec)
    (out,), inputs = single.outputs, single.inputs[1:]
    stacked = [x.stacked for x in operands[1:]]

    def vjp(grad: Expr, result: Expr, *arrays: Expr) -> tuple[Expr | None, ...]:
        grads = reverse(single, [(out, seed)], {x for x in inputs if issubclass(x.dtype, Floating)})
        graph = Graph([seed, out, *inputs], list(grads.values()))
        given = [_Operand(grad, True), _Operand(result, True), *map(_Operand, arrays, stacked)]
        found = {x: y.spread(n) for x, y in zip(grads, _inline(graph, given, n), strict=True)}
        return tuple(
            found.get(x) if flag or x not in found else summed(found[x])
            for x, flag in zip(inputs, stacked, strict=True)
        )

    arrays = [operands[0].spread(n), *(x.expr for x in operands[1:])]
    return node.batched(n, arrays, views.CustomRule(vjp))


views.CUSTOM_VJP.batch = _custom_vjp  # It needs this module, which needs the primitives.


def summed(x: Expr) -> Expr:
    """The sum over the examples. That of a product never holds one result for each."""
    inner = x.operands[0] if x.operands else x
    if x.primitive is views.PERMUTE and x.params.axes[0] == 0:
        return permute(summed(inner), (axis - 1 for axis in x.params.axes[1:]))
    if x.primitive is views.RESHAPE and inner.shape[:1] == x.shape[:1]:
        return reshape(summed(inner), x.shape[1:])
    if x.primitive is CONTRACT:
        left, right, (first, *out) = x.params
        if first in left and first in right:
            return contract(inner, left, x.operands[1], right, out)
    return reduce_sum(x, (0,))
