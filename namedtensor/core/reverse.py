"""Reverse-mode differentiation of a graph, giving more expressions."""

from collections.abc import Iterable, Mapping

from ..dtypes import Floating
from .expr import Expr
from .graph import Graph
from .primitives.casts import cast
from .primitives.indexing import added_into
from .primitives.reductions import sum_to
from .primitives.views import CUSTOM_GRADIENT, expand


def varying_with(graph: Graph, inputs: Iterable[Expr]) -> set[Expr]:
    """The nodes through which a gradient could reach `inputs`, and those inputs."""
    varying = set(inputs)
    for node in graph.nodes:
        if node.primitive.gradient is not None and issubclass(node.dtype, Floating):
            operands = node.operands[1:] if node.primitive is CUSTOM_GRADIENT else node.operands
            if not varying.isdisjoint(operands):
                varying.add(node)
    return varying


def reverse(
    graph: Graph, seeds: Iterable[tuple[Expr, Expr]], varying: set[Expr]
) -> Mapping[Expr, Expr]:
    """The gradient of each input that one reaches, from (output, its gradient) pairs."""
    grads: dict[Expr, Expr] = {}

    def accumulate(target: Expr, grad: Expr) -> None:
        if target in grads:
            sparse = added_into(grads[target], grad)
            grad = grads[target] + grad if sparse is None else sparse
        grads[target] = grad

    for output, seed in seeds:
        accumulate(output, seed)
    for node in reversed(graph.nodes):
        if node not in grads:
            continue
        assert node.primitive.gradient is not None
        found = node.primitive.gradient(grads.pop(node), node, *node.operands)
        flowing = found if isinstance(found, tuple) else (found,)
        for operand, grad in zip(node.operands, flowing, strict=False):
            if grad is not None and operand in varying:
                accumulate(operand, _fitted(grad, operand))
    return grads


def _fitted(grad: Expr, operand: Expr) -> Expr:
    """A gradient in the operand's own shape and dtype."""
    if grad.shape != operand.shape:
        rank = max(grad.rank, operand.rank)
        have, want = ((1,) * (rank - x.rank) + x.shape for x in (grad, operand))
        spread = tuple(wanted if had == 1 else had for had, wanted in zip(have, want, strict=True))
        grad = sum_to(expand(grad, spread), operand.shape)
    return cast(grad, operand.dtype)
