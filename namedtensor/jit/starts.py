"""Which starts of slices a program has built in, and which it reads as it runs.

The two may add in another order. So on the CPU the choice follows from the graph alone, and not
from which starts have changed so far, which a resumed run does not know.
"""

from collections.abc import Mapping

from ..core.ir import HOST, INPUT, Expr, Graph
from ..core.primitives.casts import CAST
from ..core.primitives.creation import FULL, full
from ..core.primitives.indexing import SLICE, UPDATE
from ..core.primitives.pointwise import Pointwise
from ..core.primitives.reductions import Reduction


def starts_to_build_in(graph: Graph) -> list[int]:
    """The positions of those inputs. A GPU takes all, and the CPU those that spare a copy.

    A part of an input that fused kernels read or write, as of a cache, costs the same either way.
    """
    stored, wanted_whole = set(graph.inputs), set[Expr]()
    for node in graph.nodes:
        if _passes_on(node) and node.operands[0] in stored:
            stored.add(node)
    for node in reversed(graph.nodes):
        is_fused = isinstance(node.primitive, Pointwise | Reduction) or _passes_on(node)
        if not is_fused or (node in wanted_whole and _passes_on(node)):
            wanted_whole.update(node.operands[:1] if is_fused else node.operands)
    starts = {
        start
        for node in graph.nodes
        if node.primitive in (SLICE, UPDATE)
        if node.device != "cpu"
        or node not in stored
        or (node.primitive is SLICE and node in wanted_whole)
        for start in node.operands
        if start.primitive is INPUT and start.device == HOST
    }
    return [position for position, x in enumerate(graph.inputs) if x in starts]


def _passes_on(node: Expr) -> bool:
    """Whether it gives its first operand's elements, with no arithmetic."""
    return node.primitive.view or node.primitive is UPDATE or node.primitive is CAST


def with_starts(graph: Graph, starts: Mapping[int, int]) -> Graph:
    """`graph` with these starts built in, which makes better kernels. They stay as idle inputs."""
    if not starts:
        return graph
    operands = [full(starts[i], x.spec) if i in starts else x for i, x in enumerate(graph.inputs)]
    return Graph(graph.inputs, graph.inline(operands), _build_in_starts)


def _build_in_starts(node: Expr) -> Expr:
    if node.primitive not in (SLICE, UPDATE):
        return node
    operands = [x for x in node.operands if x.device != HOST]
    starts = iter(node.operands[len(operands) :])
    windows = []
    for window in node.params.windows:
        start = next(starts) if window.start is None else None
        if start is not None and start.primitive is FULL:
            window = window._replace(start=start.params.value)
        elif start is not None:
            operands.append(start)
        windows.append(window)
    params = node.params._replace(windows=tuple(windows))
    return Expr(node.primitive, tuple(operands), params, *node.spec)
