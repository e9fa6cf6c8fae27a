"""Compiling an operation only once it has been called often enough to repay that.

When that happens depends on the past, which a resumed run does not share. So it is done only for
graphs of which NumPy and generated code give the same bits, and both give them row-major.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.expr import Expr, Kernel
from ..core.graph import Graph, in_order
from ..core.interpreter import interpret
from ..core.primitives import pointwise as p
from ..core.primitives.casts import CAST
from ..core.primitives.indexing import GATHER, SCATTER, UPDATE
from ..core.primitives.reductions import ArgReduction, Reduction
from ..core.primitives.sequential import CUMSUM
from ..core.primitives.sources import FULL, IOTA
from ..core.primitives.views import contiguous
from ..dtypes import HALVES, Float32, Floating, Integer
from ..forking import no_fork

_EXACT = {
    *(p.add, p.sub, p.mul, p.div, p.sqrt, p.neg, p.absolute, p.sign, p.floor, p.ceil, p.rint),
    *(p.equal, p.not_equal, p.less, p.less_equal, p.WHERE, p.CHAIN, p.CHAIN_DIV),
    *(p.bit_and, p.bit_or, p.bit_xor, p.invert, p.shift_right),
    *(FULL, IOTA, GATHER, SCATTER, UPDATE, CUMSUM),
}
"""What IEEE 754 rounds correctly, what only moves values, and sums that go in a fixed order."""

# Of two zeros, generated code takes the second, and so does NumPy on some processors.
if np.signbit(np.maximum([0.0], [-0.0])[0]):
    _EXACT |= {p.maximum, p.minimum}


def is_exact(node: Expr) -> bool:
    """Whether a node has one right answer, to the last bit."""
    primitive = node.primitive
    if primitive is CAST:
        source, target = node.operands[0].dtype, node.dtype
        if source in HALVES or target in HALVES:
            return source is target or Float32 in (source, target)
        # A float that an integer cannot hold gives any integer.
        return not (issubclass(source, Floating) and issubclass(target, Integer))
    if isinstance(primitive, Reduction):
        return not issubclass(node.dtype, Floating)
    return primitive.view or primitive in _EXACT or isinstance(primitive, ArgReduction)


def exact_head(graph: Graph) -> tuple[Graph, Graph | None]:
    """The part that comes before all that is not exact, and the rest, if there is any.

    The rest takes the inputs and then the head's outputs. It makes its own views and constants.
    """
    late: set[Expr] = set()
    for node in graph.nodes:
        if not (is_exact(node) and late.isdisjoint(node.operands)):
            late.add(node)
    if not late:
        return graph, None
    early = (x for x in graph.nodes if x not in late and x.operands)
    computed = {x for x in early if x.primitive is p.BOUNDED or not x.primitive.view}
    handed = [x for x in in_order(graph.outputs, computed) if x in computed]
    return Graph(graph.inputs, handed), Graph([*graph.inputs, *handed], graph.outputs)


def on_first_use(graph: Graph, donated: frozenset[int]) -> Callable[[], Kernel]:
    """A function that gives the graph's compiled kernel. Until it is called, nothing is loaded."""

    @functools.cache
    def compiled() -> Kernel:
        with no_fork:
            from .lowering import lower

        return lower(graph, donated).run

    return compiled


def warming(graph: Graph, donated: frozenset[int], calls: int) -> Kernel:
    """A kernel for an exact graph that goes through NumPy for so many calls."""
    graph = Graph(graph.inputs, list(map(contiguous, graph.outputs)))
    kernel, compiled = interpret(graph, donated), on_first_use(graph, donated)

    def run(*arrays: Any) -> Any:
        nonlocal calls, kernel
        if calls >= 0:
            calls, kernel = calls - 1, kernel if calls else compiled()
        return kernel(*arrays)

    return run
