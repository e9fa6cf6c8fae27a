"""Functions: graphs that are ready to run, and to be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..remembering import remembered
from .expr import Expr, Kernel, Spec, placeholder
from .graph import Graph
from .interpreter import interpret


class Engine:
    """Turns graphs into kernels. This one interprets them; the compiler's may fuse them."""

    def fuses(self, graph: Graph) -> bool:
        """Whether pointwise values of this graph are cheaper to compute again than to keep."""
        return False

    def kernel(self, graph: Graph, donated: frozenset[int]) -> Kernel:
        """A kernel for a runnable graph, under the contract of `interpret`."""
        return interpret(graph, donated)


class Function:
    """One operation for one set of input specs: one kernel call, tape node or recorded step."""

    def __init__(self, name: str, graph: Graph, engine: Engine) -> None:
        self.name = name
        self.graph = graph
        self.engine = engine
        self.returns_one = len(graph.outputs) == 1
        self.kernel: Kernel = self._first_call
        self._donating: dict[frozenset[int], Kernel] = {}
        self.derivatives: dict[int, Any] = {}
        """The tape's cache, by which inputs need gradients."""

    @classmethod
    def trace(
        cls,
        name: str,
        body: Callable[..., Expr | Sequence[Expr]],
        specs: Sequence[Spec],
        engine: Engine,
    ) -> Function:
        """The function that `body` computes, found by calling it on placeholders."""
        inputs = [placeholder(spec) for spec in specs]
        outputs = body(*inputs)
        return cls(name, Graph(inputs, [outputs] if isinstance(outputs, Expr) else outputs), engine)

    @remembered
    def reuses_memory(self) -> bool:
        """Whether its kernel has any use for an input that it may overwrite."""
        writes = any(node.primitive.in_place for node in self.graph.nodes)
        return writes or self.engine.fuses(self.graph)

    def _first_call(self, *arrays: Any) -> Any:
        # A function that is only ever recorded never pays for a kernel.
        self.kernel = self.donating(frozenset())
        return self.kernel(*arrays)

    def donating(self, donated: frozenset[int]) -> Kernel:
        """A kernel that may overwrite the inputs at these positions."""
        if donated not in self._donating:
            self._donating[donated] = self.engine.kernel(self.graph.runnable(), donated)
        return self._donating[donated]

    def __repr__(self) -> str:
        return f"<Function {self.name}>"
