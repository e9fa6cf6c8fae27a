"""Functions: graphs that are ready to run, and to be differentiated."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..backends import backend_for
from ..cache import cached_property
from .interpreter import interpret
from .ir import HOST, ArraySpec, Expr, Graph, Kernel, in_order, placeholder
from .primitives.pointwise import BOUNDS_CHECK

FEWEST_TO_REUSE = 1 << 13
"""Fewer elements are copied in less time than it takes to find out that they need not be."""


Owner: TypeAlias = tuple[int, Callable[[Any], bool]]


def is_worth_reusing(array: Expr) -> bool:
    """Whether a program should write over it. A CUDA graph needs even small ones to stay put."""
    return array.size >= FEWEST_TO_REUSE or array.device not in ("cpu", HOST)


def owners_of(graph: Graph, positions: Iterable[int]) -> list[Owner]:
    """Each of these inputs that is an array, with its backend's test of whether it is unshared."""
    devices = ((i, graph.inputs[i].device) for i in positions)
    return [(i, backend_for(device).owns) for i, device in devices if device != HOST]


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter`, but always giving a sequence."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Checks(NamedTuple):
    """A function's bounds checks alone, and what picks the operands that they take."""

    function: Function
    pick: Callable[[Sequence[Any]], Sequence[Any]]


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

    def __init__(self, name: str, graph: Graph, engine: Engine, is_backward: bool = False) -> None:
        self.is_backward = is_backward
        self.name = name
        self.graph = graph
        self.engine = engine
        self.returns_one = len(graph.outputs) == 1
        self.kernel: Kernel = self._first_call
        self._donating: dict[frozenset[int], Kernel] = {}
        self.pullbacks: dict[int, Any] = {}
        """The tape's cache, by which inputs need gradients."""

    @classmethod
    def trace(
        cls,
        name: str,
        body: Callable[..., Expr | Sequence[Expr]],
        specs: Sequence[ArraySpec],
        engine: Engine,
    ) -> Function:
        """The function that `body` computes, found by calling it on placeholders."""
        inputs = [placeholder(spec) for spec in specs]
        outputs = body(*inputs)
        return cls(name, Graph(inputs, [outputs] if isinstance(outputs, Expr) else outputs), engine)

    @cached_property
    def reuses_memory(self) -> bool:
        """Whether its kernel gains from an input that it may overwrite."""
        if sum(output.size for output in self.graph.outputs) < FEWEST_TO_REUSE:
            return False
        writes = any(node.primitive.in_place for node in self.graph.nodes)
        return writes or self.engine.fuses(self.graph)

    @cached_property
    def owners(self) -> list[Owner]:
        """See `owners_of`."""
        return owners_of(self.graph, range(len(self.graph.inputs)))

    @cached_property
    def checks(self) -> Checks | None:
        """The part of it that may raise for some values, if there is any."""
        nodes = [node for node in self.graph.nodes if node.primitive is BOUNDS_CHECK]
        if not nodes or self.is_backward:  # That repeats the checks of the forward pass.
            return None
        used = set(in_order(nodes))
        positions = [i for i, x in enumerate(self.graph.inputs) if x in used]
        graph = Graph([self.graph.inputs[i] for i in positions], nodes)
        return Checks(Function(self.name, graph, Engine()), picker(positions))

    def _first_call(self, *arrays: Any) -> Any:
        # A function that is only ever recorded never pays for a kernel.
        self.kernel = self.donating(frozenset())
        return self.kernel(*arrays)

    def donating(self, donated: frozenset[int]) -> Kernel:
        """A kernel that may overwrite the inputs at these positions."""
        if donated not in self._donating:
            self._donating[donated] = self.engine.kernel(self.graph.runnable().pruned(), donated)
        return self._donating[donated]

    def __repr__(self) -> str:
        return f"<Function {self.name}>"
