"""Rewriting a function of one example into a function of many, stacked along a new first axis.

Each primitive brings its own batching rule, as `Primitive.batch`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..dtypes import INEXACT
from .autograd.vjp import reverse
from .function import Engine, Function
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
    return function.derive(_function, function.name, function.engine, stacked, more=(n,))


def _function(graph: Graph, name: str, engine: Engine, stacked: Sequence[bool], n: int) -> Function:
    return Function.of(name, batched_graph(graph, stacked, n), engine)


def batched_graph(graph: Graph, stacked: Sequence[bool], n: int) -> Graph:
    """As `batched`, for a graph."""
    inputs = [
        _Operand(placeholder(x.spec._replace(shape=(n, *x.shape)) if flag else x.spec), flag)
        for x, flag in zip(graph.inputs, stacked, strict=True)
    ]
    return Graph([x.expr for x in inputs], [x.spread(n) for x in _inline(graph, inputs, n)])


def _inline(graph: Graph, inputs: Sequence[_Operand], n: int) -> list[_Operand]:
    copies = {x: [operand] for x, operand in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        if node.primitive is OUTPUT:
            copies[node] = [copies[node.operands[0]][node.params.position]]
        else:
            copies[node] = _batched(node, [copies[x][0] for x in node.operands], n)
    return [copies[output][0] for output in graph.outputs]


def _each_output(x: Expr | list[Expr]) -> list[Expr]:
    return x if isinstance(x, list) else x.outputs if isinstance(x, Several) else [x]


def _batched(node: Expr, operands: Sequence[_Operand], n: int) -> list[_Operand]:
    """Each output of a node, for many examples."""

    def example(i: int) -> list[Expr]:
        return _each_output(node.with_operands(tuple(x.example(i) for x in operands)))

    if not any(x.stacked for x in operands):
        return [_Operand(x, False) for x in example(0)]
    rule = node.primitive.batch
    if rule is not None and (result := rule(node, operands, n)) is not None:
        return [_Operand(x, True) for x in _each_output(result)]
    # Adding has the cheaper gradient, but would not keep bits that are no number.
    adds = bool(node.primitive.vjp)
    results = [full(0, x.spec._replace(shape=(n, *x.shape))) for x in _each_output(node)]
    for i in range(n):
        pairs = zip(results, example(i), strict=True)
        results = [update(whole, {0: Window(i, 1)}, x, adds) for whole, x in pairs]
    return [_Operand(x, True) for x in results]


def _custom_vjp(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    arrays = [operands[0].spread(n), *(x.expr for x in operands[1:])]
    settings = node.params, tuple([x.stacked for x in operands[1:]])
    return node.batched(n, arrays, views.CustomRule(_batched_vjp, settings))


def _batched_vjp(grad: Expr, result: Expr, *rest: Any) -> tuple[Expr | None, ...]:
    """The gradient knows the axes of one example, so it is traced for one and batched too."""
    *arrays, rule, stacked = rest
    given = [_Operand(grad, True), _Operand(result, True), *map(_Operand, arrays, stacked)]
    specs = [x.expr.spec._replace(shape=x.expr.shape[x.stacked :]) for x in given[1:]]
    placeholders, seed, n = tuple(map(placeholder, specs)), placeholder(specs[0]), result.shape[0]
    single = Graph(placeholders, [Expr(views.CUSTOM_VJP, placeholders, rule, *specs[0])])
    (out,), inputs = single.outputs, single.inputs[1:]
    grads = reverse(single, [(out, seed)], {x for x in inputs if issubclass(x.dtype, INEXACT)})
    graph = Graph([seed, out, *inputs], list(grads.values()))
    found = {x: y.spread(n) for x, y in zip(grads, _inline(graph, given, n), strict=True)}
    return tuple(
        found.get(x) if flag or x not in found else summed(found[x])
        for x, flag in zip(inputs, stacked, strict=True)
    )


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
