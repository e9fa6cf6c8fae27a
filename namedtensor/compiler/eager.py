"""The engine behind operations that are not inside `nt.compile`."""

from typing import Any

import numpy as np
from typing_extensions import override

from ..core.expr import HOST, INPUT, Kernel
from ..core.function import Engine
from ..core.graph import Graph
from ..core.interpreter import backend_of, interpret
from ..core.primitives.indexing import SLICE
from ..core.primitives.pointwise import BOUNDED
from ..core.primitives.views import EXPAND, PERMUTE, viewed
from ..forking import no_fork
from .copying import copying_quickly, may_copy
from .warming import exact_head, is_exact, on_first_use, warming
from .work import LARGE, TO_SCHEDULE, calls_of, work_of

_FEWEST_CALLS, _CALLS_TO_COMPILE = 4, 40_000
"""The calls into NumPy that take as long as running a small program, and as compiling one."""


class _Fusing(Engine):
    """Compiles large graphs. The results depend on the graph and its inputs alone."""

    @override
    def fuses(self, graph: Graph) -> bool:
        if backend_of(graph).device != "cpu":
            # CuPy's own kernels are slower, and wrong in places, so it only makes views.
            return any(x.primitive is BOUNDED or not x.primitive.view for x in graph.nodes)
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
            from .lowering import lower, target_for

        # An operation meets new addresses on every call, so a CUDA graph would not pay.
        return lower(graph, donated, target_for(device, replays=False)).run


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
