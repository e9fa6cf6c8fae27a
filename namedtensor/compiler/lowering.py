"""From a graph to a program."""

from collections.abc import Callable
from typing import NamedTuple

from ..core.expr import Kernel
from ..core.graph import Graph
from ..core.interpreter import interpret


class Program(NamedTuple):
    """A compiled graph. `run` has the contract of `interpret`, and `explain` lists the kernels."""

    run: Kernel
    explain: Callable[[], str]


def lower(graph: Graph, donated: frozenset[int] = frozenset()) -> Program:
    """Compile a runnable graph, which may overwrite the inputs whose positions are `donated`."""
    return Program(interpret(graph), lambda: "\n".join(map(repr, graph.nodes)))
