"""The VJP of a graph: what it saves on the way forward, and the graph of its backward pass."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...cache import cached_property
from ...dtypes import Floating
from ..function import Engine, Function
from ..ir import INPUT, OUTPUT, ArraySpec, Expr, Graph, Several, drop_marker, in_order, placeholder
from ..primitives.casts import CAST, cast, copied
from ..primitives.creation import full
from ..primitives.indexing import added_into
from ..primitives.pointwise import Pointwise
from ..primitives.reductions import sum_to
from ..primitives.views import CUSTOM_VJP, expand
from ..values import Cell, Node, Value, Variable, run


def varying_with(graph: Graph, inputs: Iterable[Expr]) -> set[Expr]:
    """The nodes through which a gradient could reach `inputs`, and those inputs."""
    varying = set(inputs)
    for node in graph.nodes:
        is_floating = issubclass(node.dtype, Floating) or isinstance(node, Several)
        if node.primitive.vjp is not None and is_floating:
            operands = node.operands[1:] if node.primitive is CUSTOM_VJP else node.operands
            if not varying.isdisjoint(operands):
                varying.add(node)
    return varying


def reverse(
    graph: Graph, seeds: Iterable[tuple[Expr, Expr]], varying: set[Expr]
) -> Mapping[Expr, Expr]:
    """The gradient of each input that one reaches, from (output, its gradient) pairs."""
    grads: dict[Expr, Expr] = {}
    parts: dict[Expr, list[Expr]] = {}

    def accumulate(target: Expr, grad: Expr) -> None:
        if target in grads:
            sparse = added_into(grads[target], grad)
            grad = grads[target] + grad if sparse is None else sparse
        grads[target] = grad

    for output, seed in seeds:
        accumulate(output, seed)
    for node in reversed(graph.nodes):
        if node.primitive is OUTPUT and node in grads:
            whole = node.operands[0]
            assert isinstance(whole, Several)
            zeros = [full(0, spec) for spec in whole.specs]
            parts.setdefault(whole, zeros)[node.params.position] = grads.pop(node)
        if node not in grads and node not in parts:
            continue
        assert node.primitive.vjp is not None
        incoming = grads.pop(node) if node in grads else tuple(parts[node])
        found = node.primitive.vjp(incoming, node, *node.operands)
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


class Pullback(ABC):
    """Takes a tape node's gradient to its inputs. A node with several outputs gets a dict."""

    name: str
    adders: Sequence[Function | None]
    """For each input, the function that adds two of its gradients."""
    accumulator: Function | None = None
    """From (gradient so far, *saved, grad), the new gradient of the first input, if it is the
    only one that needs one and only a part of it changes."""
    overwriter: Callable[[Sequence[Cell]], Sequence[Value | None]] | None = None
    """`pull` from cells of (grad, *saved), if it gives `grad` back with only a part cleared."""

    @abstractmethod
    def pull(self, saved: Sequence[Any], grad: Any) -> Sequence[Value | None]:
        """The gradient of each input, as plain values."""

    @abstractmethod
    def pull_variables(self, node: Node, grad: Any, wanted: int) -> Sequence[Variable | None]:
        """The same, on the tape, for the inputs whose bits are set in `wanted`."""


@functools.lru_cache(1024)
def adder(spec: ArraySpec, engine: Engine) -> Function:
    """The function that adds two gradients."""
    return Function.trace("backward of a tensor used twice", operator.add, (spec, spec), engine)


@functools.lru_cache(1024)
def filler(value: int, spec: ArraySpec, engine: Engine) -> Function:
    """The function that makes a constant gradient."""
    return Function.trace("backward", lambda: full(value, spec), (), engine)


class VJP:
    """A function's backward pass for the inputs whose bits are set in `needed`.

    The forward pass gives its outputs and then the intermediate values worth keeping. With
    `remat` it keeps none: the compiler merges what it computes again with the forward pass.
    """

    def __init__(self, function: Function, needed: int, remat: bool) -> None:
        graph, self.function = function.graph, function
        chosen = [x for i, x in enumerate(graph.inputs) if needed >> i & 1]
        varying = varying_with(graph, chosen)
        self.outputs = [j for j, output in enumerate(graph.outputs) if output in varying]
        """The outputs that have a gradient."""
        seeds = [(graph.outputs[j], placeholder(graph.outputs[j].spec)) for j in self.outputs]
        grads = reverse(graph, seeds, varying)
        self.inputs = [i for i, x in enumerate(graph.inputs) if x in grads]
        """The inputs that get one."""
        joint = Graph(
            [*graph.inputs, *(seed for _, seed in seeds)],
            [*graph.outputs, *(grads[graph.inputs[i]] for i in self.inputs)],
        )
        arity, count = len(graph.inputs), len(graph.outputs)
        self._seeds, self._grads = joint.inputs[arity:], joint.outputs[count:]
        self._ends = [*joint.inputs[:arity], *joint.outputs[:count]]
        residuals = [] if remat else self._residuals(joint.outputs[:count])
        self._known = self._ends + residuals
        self._ends_used = self._used(self._ends)
        # The ends alone must suffice too: only they have edges, which higher derivatives need.
        self.saved = sorted({*self._ends_used, *self._used(self._known)})
        """Positions in (*inputs, *outputs, *residuals)."""
        self.forward = function
        if residuals:
            extended = Graph(joint.inputs[:arity], self._known[arity:])
            self.forward = Function(function.name, extended, function.engine)

    def _used(self, known: list[Expr]) -> list[int]:
        position = {expr: i for i, expr in reversed(list(enumerate(known)))}
        return sorted(position[x] for x in in_order(self._grads, position) if x in position)

    def _residuals(self, outputs: Sequence[Expr]) -> list[Expr]:
        recomputes = self.function.engine.fuses(self.function.graph)
        variable: set[Expr] = set()
        worth_keeping: set[Expr] = set()
        for node in in_order(outputs):
            if node.primitive is INPUT or not variable.isdisjoint(node.operands):
                variable.add(node)
                cheap = isinstance(node.primitive, Pointwise) or node.primitive is CAST
                if not (node.primitive.view or isinstance(node, Several) or (cheap and recomputes)):
                    worth_keeping.add(node)
        # A loop has outputs that only its gradient reads.
        reads = (x for x in in_order(self._grads) if x.primitive is OUTPUT)
        worth_keeping.update(x for x in reads if x.operands[0] in variable)
        worth_keeping.difference_update(self._ends)
        used = in_order(self._grads, worth_keeping.union(self._ends))
        return [x for x in used if x in worth_keeping]

    def _backward(self, positions: Sequence[int], *, marked: bool) -> Function:
        inputs = [*(self._known[position] for position in positions), *self._seeds]
        graph = Graph(inputs, self._grads, None if marked else drop_marker)
        return Function(
            f"backward of {self.function.name}", graph, self.function.engine, is_backward=True
        )

    @cached_property
    def backward(self) -> Function:
        """From (*saved, *output gradients) to the input gradients."""
        return self._backward(self.saved, marked=False)

    @cached_property
    def differentiable(self) -> tuple[list[int], Function]:
        """The same from inputs and outputs alone, with their positions."""
        return self._ends_used, self._backward(self._ends_used, marked=True)

    @cached_property
    def accumulator(self) -> Function | None:
        """See `Pullback.accumulator`."""
        if self.inputs != [0] or not self.function.returns_one:
            return None
        graph = self.backward.graph
        running = placeholder(graph.outputs[0].spec)
        summed = added_into(running, graph.outputs[0])
        if summed is None:
            return None
        summing = Graph([running, *graph.inputs], [summed])
        return Function(self.backward.name, summing, self.function.engine, is_backward=True)

    @cached_property
    def overwriter(self) -> Function | None:
        """See `Pullback.overwriter`. It makes the gradient of filling a cache cost one row each."""
        if not self.function.returns_one or self.inputs[:1] != [0]:
            return None
        graph = self.backward.graph
        *saved, grad = graph.inputs
        first, *others = graph.outputs
        if not (first.primitive.in_place and first.operands[0] is grad):
            return None
        copying = Graph([grad, *saved], [first, *map(copied, others)])
        return Function(self.backward.name, copying, self.function.engine, is_backward=True)


def zero_gradient(function: Function, output: int) -> Value:
    """The gradient of an output that nothing used."""
    return run(filler(0, function.graph.outputs[output].spec, function.engine), ())[0]
