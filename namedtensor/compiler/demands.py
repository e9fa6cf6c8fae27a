"""What the readers of each node ask of it, found by walking a graph backwards."""

import collections
from collections.abc import Mapping

from ..core.expr import Expr, Shape
from ..core.graph import Graph
from ..core.primitives.casts import CAST
from ..core.primitives.indexing import GATHER
from ..core.primitives.pointwise import BOUNDED, Pointwise
from ..core.primitives.views import CONTIGUOUS, PERMUTE, RESHAPE, inverse
from .indices import picked, row_major
from .target import Target


class Demands:
    """How often each node is read, whether it must be in memory, and in what order.

    Reading a view counts as reading what it is a view of.
    """

    def __init__(self, graph: Graph, orders: Mapping[Expr, Shape], target: Target) -> None:
        self.uses = collections.Counter(graph.outputs)
        self.calls: collections.Counter[Expr] = collections.Counter()
        """How many calls read each node."""
        self.stored = set(graph.outputs)
        self.wanted: dict[Expr, Shape] = {}
        for node in reversed(graph.nodes):
            if node.primitive.view:
                self._through_view(node)
            else:
                for operand in set(node.operands):
                    self.uses[operand] += 1
            if node.primitive is GATHER or node.primitive is BOUNDED:
                self.stored.add(node.operands[0])
            elif isinstance(node.primitive, Pointwise) or node.primitive is CAST:
                self._through_pointwise(node, orders)
            elif target.calls(node):
                self.stored.update(node.operands)
                self.calls.update(node.operands)

    def _through_view(self, node: Expr) -> None:
        source, wanted = node.operands[0], self.wanted.get(node)
        self.uses[source] += self.uses[node]
        if node in self.stored:
            self.stored.add(source)
        if node.primitive is PERMUTE and wanted is not None:
            self.wanted.setdefault(source, picked(node.params, wanted))
        elif node.primitive is CONTIGUOUS or (node.primitive is RESHAPE and _merges_axes(node)):
            self.wanted.setdefault(source, tuple(range(source.rank)))

    def _through_pointwise(self, node: Expr, orders: Mapping[Expr, Shape]) -> None:
        """An input cannot choose its order, so what is computed beside it follows suit."""
        whole = [x for x in node.operands if x.shape == node.shape]
        given = [order for x in whole if (order := _given_order(x, orders)) is not None]
        wanted = given[0] if given else self.wanted.get(node)
        if wanted is not None:
            for x in (node, *whole):
                self.wanted.setdefault(x, wanted)


def _merges_axes(reshape: Expr) -> bool:
    return not {*row_major(reshape.operands[0].shape)} <= {*row_major(reshape.shape), reshape.size}


def _given_order(x: Expr, orders: Mapping[Expr, Shape]) -> Shape | None:
    if x.primitive is PERMUTE and x.operands[0] in orders:
        return picked(inverse(x.params), orders[x.operands[0]])
    return orders.get(x)
