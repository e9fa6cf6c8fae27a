"""A recording as data, and the graph that it stands for."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ...core.expr import HOST, Expr, placeholder
from ...core.graph import Graph, drop_marker, in_order
from ...core.primitives.indexing import SLICE, UPDATE
from ...core.primitives.pointwise import BOUNDED
from ...core.primitives.sources import FULL, full

Step: TypeAlias = tuple[Any, ...]
"""`(function, slot of its first result, *slots of its operands)`.

Slots number the values in the order that they appear. One that no step fills is an input.
"""

Key: TypeAlias = tuple[tuple[Step, ...], tuple[int, ...], tuple[int, ...]]
"""All that a program depends on: the steps, the slots still wanted, and those it may overwrite."""


def graph_of(steps: Sequence[Step], wanted: Sequence[int]) -> tuple[list[int], Graph]:
    """The slots that are inputs, and the runnable graph from those to the slots `wanted`.

    After those outputs come the checks that none of them needs, which must be heard all the same.
    """
    exprs: dict[int, Expr] = {}
    inputs = []
    for function, first, *operands in steps:
        for slot, formal in zip(operands, function.graph.inputs, strict=True):
            if slot not in exprs:
                exprs[slot] = placeholder(formal.spec)
                inputs.append(slot)
        exprs.update(enumerate(function.graph.inline([exprs[slot] for slot in operands]), first))
    outputs = [exprs[slot] for slot in wanted]
    needed = set(in_order(outputs))
    unused = (x for x in in_order(exprs.values(), needed) if x not in needed)
    outputs += [x for x in unused if x.primitive is BOUNDED]
    return inputs, Graph([exprs[slot] for slot in inputs], outputs, drop_marker)


def window_starts(graph: Graph) -> list[int]:
    """The positions of the inputs that say where a slice starts."""
    sliced = (node for node in graph.nodes if node.primitive in (SLICE, UPDATE))
    starts = {operand for node in sliced for operand in node.operands if operand.device == HOST}
    return [position for position, x in enumerate(graph.inputs) if x in starts]


def with_starts(graph: Graph, starts: Mapping[int, int]) -> Graph:
    """`graph` with these starts built in, which makes better kernels. They stay as idle inputs."""
    if not starts:
        return graph
    operands = [full(starts[i], x.spec) if i in starts else x for i, x in enumerate(graph.inputs)]
    return Graph(graph.inputs, graph.inline(operands), _build_in_starts)


def _build_in_starts(node: Expr) -> Expr:
    if node.primitive not in (SLICE, UPDATE):
        return node
    is_read = node.primitive is SLICE
    operands = [x for x in node.operands if x.device != HOST]
    starts = iter(node.operands[len(operands) :])
    windows = []
    for window in node.params if is_read else node.params[0]:
        start = next(starts) if window.start is None else None
        if start is not None and start.primitive is FULL:
            window = window._replace(start=start.params[0])
        elif start is not None:
            operands.append(start)
        windows.append(window)
    params = tuple(windows) if is_read else (tuple(windows), node.params[1])
    return Expr(node.primitive, tuple(operands), params, *node.spec)


def difference(old: Key, new: Key) -> str:
    """Why a program for `old` does not serve `new`, in words."""
    for number, (before, now) in enumerate(zip(old[0], new[0], strict=False), 1):
        if before[0] is not now[0]:
            return f"operation {number} is {_described(now)}, and was {_described(before)}"
        if before != now:
            return f"operation {number}, {now[0].name}, takes other tensors than before"
    if len(old[0]) != len(new[0]):
        return f"there are {len(new[0])} operations, and there were {len(old[0])}"
    return "other results are kept than before"


def _described(step: Step) -> str:
    arrays = (x for x in step[0].graph.inputs if x.device != HOST)
    return (
        f"{step[0].name} on {', '.join(f'{x.dtype}{list(x.shape)}' for x in arrays) or 'nothing'}"
    )
