"""Leaving a program's large outputs as views where uncompiled code would, and not storing them."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from ..core.function import is_worth_reusing, picker
from ..core.interpreter import interpret
from ..core.ir import HOST, INPUT, Expr, Graph, Kernel, in_order
from ..core.primitives.indexing import SLICE
from ..core.primitives.views import EXPAND, PERMUTE, RESHAPE, STRIDED
from ..core.symbolic.symbols import deferred
from .pipeline import Program, compile_graph


def compile_keeping_views(graph: Graph, donated: frozenset[int]) -> Program:
    """`compile_graph`, but broadcasts and slices of inputs are taken after the program has run."""
    intact = {x for i, x in enumerate(graph.inputs) if i not in donated}
    bases = [_base(x, intact) for x in graph.outputs]
    if all(base is x for base, x in zip(bases, graph.outputs, strict=True)):
        return compile_graph(graph, donated)
    stored = [*dict.fromkeys(x for x in bases if x not in intact)]
    used = set(in_order(graph.outputs, {*stored}))
    taken = [i for i, x in enumerate(graph.inputs) if x in used and x not in stored]
    views = interpret(Graph([*stored, *[graph.inputs[i] for i in taken]], graph.outputs))
    first = compile_graph(Graph(graph.inputs, stored), donated) if stored else _NOTHING
    return Program(deferred(_in_turn, first.run, views, len(stored), picker(taken)), first.explain)


_NOTHING = Program(lambda *arrays: (), lambda: "0 steps, 0 bytes of scratch")


def _base(output: Expr, intact: Container[Expr]) -> Expr:
    """What to store in place of an output. A slice of a computed array is less than that array."""
    if output.device != "cpu":
        return output  # A CUDA graph needs its results to stay put.
    base, x, is_sliced = output, output, False
    while _never_copies(x):
        is_sliced |= x.primitive in (SLICE, STRIDED)
        if x.primitive in (EXPAND, STRIDED) and x.operands[0].size < base.size:
            base = x.operands[0]
        x = x.operands[0]
    if is_sliced and x.primitive is INPUT and x in intact:
        base = x
    is_saving = base is not output and base.device == "cpu" and is_worth_reusing(output)
    return base if is_saving else output


def _never_copies(x: Expr) -> bool:
    if x.primitive is RESHAPE:
        return [n for n in x.shape if n != 1] == [n for n in x.operands[0].shape if n != 1]
    starts_are_given = all(start.device == HOST for start in x.operands[1:])
    return x.primitive in (EXPAND, PERMUTE, SLICE, STRIDED) and starts_are_given


def _in_turn(
    first: Kernel, views: Kernel, count: int, pick: Callable[[Sequence[Any]], Sequence[Any]]
) -> Kernel:
    if count == 1:
        return lambda *arrays: views(first(*arrays), *pick(arrays))
    return lambda *arrays: views(*first(*arrays), *pick(arrays))
