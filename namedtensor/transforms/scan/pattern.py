"""A recorded step, and the function that repeats it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ...compiler.eager import ENGINE
from ...composites.loops import has_gradient, loop
from ...core.autograd.vjp import varying_with
from ...core.function import Function
from ...core.ir import SCALAR_SPECS, ArraySpec, Expr, Graph, in_order, placeholder
from ...core.primitives.casts import cast
from ...core.primitives.creation import full
from ...core.primitives.indexing import Window, window
from ...core.primitives.pointwise import BOUNDS_CHECK, where
from ...core.primitives.reductions import reduce_max
from ...core.primitives.views import detach, move_axis, reshape
from ...core.symbolic.size_cache import SizeCache, Sizes
from ...dtypes import Int64, UInt64

Use: TypeAlias = tuple[int, bool]
"""A slot, and whether a gradient flows back to it. Results count up from 0, and reads down."""


class Pattern(NamedTuple):
    """What a step did, with no tensor in it. Steps with equal patterns share their code."""

    inputs: tuple[ArraySpec, ...]
    reads: tuple[int, ...]
    """For the slots -1, -2 and so on, the input that each is."""
    calls: tuple[tuple[Function, tuple[Use, ...]], ...]
    outputs: tuple[Use, ...]

    def inline(self, *operands: Expr) -> tuple[list[Expr], list[Expr]]:
        """The outputs as expressions of `operands`, and the results of every call."""
        results: list[Expr] = []

        def used(use: Use) -> Expr:
            slot, flows = use
            x = results[slot] if slot >= 0 else operands[self.reads[~slot]]
            return x if flows or not has_gradient(x) else detach(x)

        for function, uses in self.calls:
            results += function.graph.inline([*map(used, uses)])
        return [*map(used, self.outputs)], results

    @property
    def sizes(self) -> Sizes:
        """All of its sizes that may be others."""
        parts = *(x.shape for x in self.inputs), *(function.sizes for function, _ in self.calls)
        return tuple(itertools.chain(*parts))

    @property
    def unsized(self) -> Hashable:
        """The rest of it."""
        inputs = [(len(x.shape), x.dtype, x.device) for x in self.inputs]
        calls = [(function.generic or function, uses) for function, uses in self.calls]
        return tuple(inputs), self.reads, tuple(calls), self.outputs

    def at(self, sizes: Sizes) -> Pattern:
        """The same with other `sizes`, which may be symbols."""
        take = functools.partial(_take, iter(sizes))
        inputs = tuple([x._replace(shape=take(x.shape)) for x in self.inputs])
        calls = tuple(
            [(Function(f.name, f.at(take(f.sizes)), f.engine), uses) for f, uses in self.calls]
        )
        return self._replace(inputs=inputs, calls=calls)


def _take(sizes: Iterator[int], like: Sizes) -> Sizes:
    return tuple(itertools.islice(sizes, len(like)))


class Repetition(NamedTuple):
    """A pattern as a loop. Its inputs are the carries, the slices, and what all steps share."""

    pattern: Pattern
    carried: int
    axes: tuple[int, ...]
    """For each slice, where the dim is in the tensor that it comes from."""
    length: int
    reverse: bool
    name: str


@functools.lru_cache(256)
def repeated(repetition: Repetition, needed: tuple[bool, ...], is_partial: bool) -> Function:
    """From the operands to the last carries, the stacked results, and any index checks.

    Gradients flow to the `needed` operands. A partial loop also takes the steps to skip at either
    end and a position, and gives the slices there ahead of the checks.
    """
    pattern, count, axes, length, reverse, name = repetition

    def planner(sizes: Sizes) -> Function:
        sized = repetition._replace(pattern=pattern.at(sizes[1:]), length=sizes[0])
        return _repeated(sized, needed, is_partial)

    family = _family(pattern.unsized, count, axes, reverse, name, needed, is_partial)
    return family.get((length, *pattern.sizes), planner)


@functools.lru_cache(256)
def _family(*unsized: Hashable) -> SizeCache[Function]:
    return SizeCache()


def _repeated(repetition: Repetition, needed: tuple[bool, ...], is_partial: bool) -> Function:
    pattern, count, axes, length, reverse, name = repetition
    end = count + len(axes)
    step, checks = _checked_afterwards(pattern)
    operands = [placeholder(spec) for spec in pattern.inputs]
    for i, axis in enumerate(axes, count):
        spec = operands[i].spec
        shape = (*spec.shape[:axis], length, *spec.shape[axis:])
        operands[i] = placeholder(spec._replace(shape=shape))
    bounds = [placeholder(SCALAR_SPECS[int]) for _ in range(3 * is_partial)]
    worst = [full(0, x.spec) for x in step.inputs[: len(checks)]]
    xs = [move_axis(x, axis, 0) for x, axis in zip(operands[count:], axes, strict=False)]
    carries, shared = [*worst, *operands[:count]], operands[end:]
    found = loop(lambda *x: step.inline(x), length, carries, xs, shared, reverse, bounds[:2])
    varies = _varying(step, len(carries), [False] * len(checks) + [*needed])
    outputs = [y if flag else detach(y) for y, flag in zip(found, varies, strict=True)]
    del outputs[: len(checks)]
    outputs += [reshape(window(x, {0: Window(bounds[2], 1)}), x.shape[1:]) for x in xs if bounds]
    for check, index in zip(checks if length else (), found, strict=False):
        index = cast(index, Int64)
        outputs.append(Expr(BOUNDS_CHECK, (index,), check.params, *index.spec))
    return Function.of(name, Graph([*operands, *bounds], outputs), ENGINE)


def _checked_afterwards(pattern: Pattern) -> tuple[Graph, list[Expr]]:
    """The step with a carry in front for each of its bounds checks, in place of those checks.

    Such a carry keeps the first bad index, which the step takes for 0. So a loop never fails, and
    a check after it raises as any other does.
    """
    inputs = [placeholder(spec) for spec in pattern.inputs]
    outputs, results = pattern.inline(*inputs)
    copies: dict[Expr, Expr] = {}
    checks, befores, afters = [], [], []
    for node in in_order([*results, *outputs]):
        operands = tuple([copies[x] for x in node.operands])
        if node.primitive is not BOUNDS_CHECK:
            copies[node] = node.with_operands(operands) if operands else node
            continue
        unsigned, limit = cast(operands[0], UInt64), node.params.limit
        # If only 0 can pass, the gradient's loop need not compute the index again.
        copies[node] = full(0, node.spec) if limit == 1 else where(unsigned < limit, operands[0], 0)
        if node.size:
            before = placeholder(unsigned.spec._replace(shape=()))
            checks.append(node)
            befores.append(before)
            afters.append(where(before < limit, reduce_max(unsigned, range(node.rank)), before))
    return Graph([*befores, *inputs], [*afters, *map(copies.__getitem__, outputs)]), checks


def _varying(step: Graph, count: int, needed: Sequence[bool]) -> list[bool]:
    """Whether each output has a gradient, after any number of steps."""
    sources = {x for x, flag in zip(step.inputs, needed, strict=True) if flag}
    while True:
        varying = varying_with(step, sources)
        carries = {
            x for x, y in zip(step.inputs[:count], step.outputs, strict=False) if y in varying
        }
        if sources.issuperset(carries):
            return [y in varying for y in step.outputs]
        sources |= carries


@functools.lru_cache(256)
def leading(function: Function, count: int) -> tuple[Function, list[int]]:
    """The function of the first outputs alone, and the inputs that it keeps: the first, too."""
    return function.derive(_leading, function.name, count)


def _leading(graph: Graph, name: str, count: int) -> tuple[Function, list[int]]:
    graph = Graph(graph.inputs, graph.outputs[:count]).pruned()
    reached = set(in_order(graph.outputs))
    kept = [i for i, x in enumerate(graph.inputs) if i < count or x in reached]
    part = Graph([graph.inputs[i] for i in kept], graph.outputs)
    return Function.of(name, part, ENGINE), kept
