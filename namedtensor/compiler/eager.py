"""The engine behind operations that are not inside `nt.compile`.

A graph may go through NumPy until it has been called often enough to repay compiling. When that
happens depends on the past, which a resumed run does not share. So it is done only for graphs of
which NumPy and generated code give the same bits, and both give them row-major.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import override

from ..backends import Array, Backend
from ..core.function import Engine
from ..core.interpreter import backend_of, interpret
from ..core.ir import HOST, INPUT, ArraySpec, Expr, Graph, Kernel, Primitive, in_order, placeholder
from ..core.primitives.casts import CAST, copied
from ..core.primitives.indexing import SLICE
from ..core.primitives.pointwise import BOUNDS_CHECK
from ..core.primitives.reductions import Reduction
from ..core.primitives.views import CONTIGUOUS, EXPAND, PERMUTE, RESHAPE, contiguous, viewed
from ..dtypes import HALVES, Float32, Floating, Integer
from ..fork import no_fork
from .cost_model import LARGE, TO_SCHEDULE, calls_of, work_of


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
    return primitive.exact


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
    computed = {x for x in early if x.primitive is BOUNDS_CHECK or not x.primitive.view}
    handed = [x for x in in_order(graph.outputs, computed) if x in computed]
    return Graph(graph.inputs, handed), Graph([*graph.inputs, *handed], graph.outputs)


def on_first_use(graph: Graph, donated: frozenset[int]) -> Callable[[], Kernel]:
    """A function that gives the graph's compiled kernel. Until it is called, nothing is loaded."""

    @functools.cache
    def compiled() -> Kernel:
        with no_fork:
            from .pipeline import compile_graph

        return compile_graph(graph, donated).run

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


@functools.lru_cache(256)
def copier(spec: ArraySpec) -> Kernel:
    """A kernel that copies an array to row-major order."""
    x = placeholder(spec)
    return warming(Graph([x], [copied(x)]), frozenset(), TO_SCHEDULE // (4 * x.size + 1))


def may_copy(node: Expr) -> bool:
    """Whether a node is a large view that, for some strides, must be a copy."""
    return (node.primitive is RESHAPE or node.primitive is CONTIGUOUS) and node.size >= LARGE


def copying_quickly(node: Expr) -> Expr:
    """The same value, with any such copy made by `copier`."""
    if not may_copy(node):
        return node
    return Expr(
        _RESHAPE if node.primitive is RESHAPE else _CONTIGUOUS, node.operands, (), *node.spec
    )


def _reshape(backend: Backend, expr: Expr) -> Kernel:
    shape, spec = expr.shape, expr.operands[0].spec

    def reshaped(x: Array) -> Array:
        try:
            return x.reshape(shape, copy=False)
        except ValueError:
            return copier(spec)(x).reshape(shape)

    return reshaped


_RESHAPE = Primitive("reshape", _reshape, view=True)
_CONTIGUOUS = Primitive(
    "contiguous",
    lambda backend, expr: lambda x: x if x.flags.c_contiguous else copier(expr.spec)(x),
    view=True,
)

_FEWEST_CALLS, _CALLS_TO_COMPILE = 4, 40_000
"""The calls into NumPy that take as long as running a small program, and as compiling one."""


class _Fusing(Engine):
    """Compiles large graphs. The results depend on the graph and its inputs alone."""

    @override
    def fuses(self, graph: Graph) -> bool:
        if backend_of(graph).device != "cpu":
            # CuPy's own kernels are slower, and wrong in places, so it only makes views.
            return any(x.primitive is BOUNDS_CHECK or not x.primitive.view for x in graph.nodes)
        return work_of(graph) >= LARGE

    @override
    def kernel(self, graph: Graph, donated: frozenset[int]) -> Kernel:
        device = backend_of(graph).device
        if device == "cpu":
            work = work_of(graph)
            return _large(graph, donated, work) if work >= LARGE else _small(graph, donated)
        if not self.fuses(graph):
            return interpret(graph, donated)
        with no_fork:
            from .pipeline import compile_graph, target_for

        # An operation meets new addresses on every call, so a CUDA graph would not pay.
        return compile_graph(graph, donated, target_for(device, replays=False)).run


ENGINE = _Fusing()


def _may_warm(graph: Graph) -> bool:
    """Whether the graph is exact, and has no result that is better left as a view."""
    for output in graph.outputs:
        *views, source = viewed(output)
        if source.primitive is INPUT or any(x.primitive in (EXPAND, SLICE) for x in views):
            return False
    return all(map(is_exact, graph.nodes))


def _large(graph: Graph, donated: frozenset[int], work: int) -> Kernel:
    """Generated code: at once, unless NumPy can stand in for it while the size may be passing."""
    compiled = on_first_use(graph, donated)
    permutes = any(x.primitive is PERMUTE for x in graph.nodes)
    if work > TO_SCHEDULE or permutes or not _may_warm(graph):
        return compiled()
    row_major = warming(graph, donated, TO_SCHEDULE // work)

    def run(*arrays: Any) -> Any:
        for array in arrays:
            if type(array) is np.ndarray and not array.flags.c_contiguous:
                return compiled()(*arrays)  # The result had better follow its order.
        return row_major(*arrays)

    return run


def _small(graph: Graph, donated: frozenset[int]) -> Kernel:
    """NumPy's calls, of which the exact ones become one once they have been made often."""
    if any(map(may_copy, graph.nodes)):
        return interpret(Graph(graph.inputs, graph.outputs, copying_quickly), donated)
    if calls_of(graph) <= _FEWEST_CALLS:
        return interpret(graph, donated)
    head, tail = exact_head(graph)
    calls = calls_of(head)
    # A program makes an array for each result and each number, which is a call too.
    own = len(head.outputs) + sum(x.device == HOST for x in head.inputs) + (tail is not None)
    is_small = all(x.size < LARGE for x in head.outputs)
    if calls < _FEWEST_CALLS + own or not (is_small and _may_warm(head)):
        return interpret(graph, donated)
    if tail is None:
        return warming(graph, donated, _CALLS_TO_COMPILE // calls)
    if any(x.primitive.in_place for x in graph.nodes):
        return interpret(graph, donated)
    first, rest = warming(head, frozenset(), _CALLS_TO_COMPILE // calls), interpret(tail)
    if len(head.outputs) == 1:
        return lambda *arrays: rest(*arrays, first(*arrays))
    return lambda *arrays: rest(*arrays, *first(*arrays))
