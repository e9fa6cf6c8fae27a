"""The operands and the params of a loop, whose primitive is in `composites/loops.py`.

    operands   ticks, skipped before, skipped after, *carries, *sliced, *shared
    step       (*carries, *slices, *shared) to (*carries, *results)
    outputs    *last carries, *stacked results

The ticks are an empty array whose first axis is the length, which is nowhere else. The two Python
ints leave out steps at either end, whose results are zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ...core.ir import SCALAR_SPECS, ArraySpec, Expr, Graph, Primitive, Several, placeholder
from ...core.primitives.creation import full, is_zero
from ...core.primitives.indexing import Window, update, window
from ...core.primitives.views import reshape
from ...core.symbolic.generic import keep_nodes_apart
from ...dtypes import Bool

T = TypeVar("T")

BOUNDS = 3
"""The operands that come before the carries."""


class _Node(NamedTuple):
    primitive: Primitive
    operands: tuple[int, ...]
    params: Any
    spec: ArraySpec | tuple[ArraySpec, ...]


class Body(NamedTuple):
    """A graph in plain tuples. Equal steps are then equal, and are merged and compiled once."""

    inputs: tuple[ArraySpec, ...]
    nodes: tuple[_Node, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, graph: Graph) -> Body:
        """The body that computes what `graph` does."""
        keep_nodes_apart(graph)
        numbers = {x: i for i, x in enumerate([*graph.inputs, *graph.nodes])}
        nodes = (
            _Node(
                x.primitive,
                tuple([numbers[operand] for operand in x.operands]),
                x.params,
                tuple(x.specs) if isinstance(x, Several) else x.spec,
            )
            for x in graph.nodes
        )
        inputs = tuple([x.spec for x in graph.inputs])
        return cls(inputs, tuple(nodes), tuple([numbers[x] for x in graph.outputs]))

    def inline(self, *operands: Expr) -> list[Expr]:
        """The outputs, as expressions of `operands`."""
        exprs = list(operands)
        for primitive, numbers, params, spec in self.nodes:
            given = tuple([exprs[i] for i in numbers])
            if isinstance(spec, ArraySpec):
                exprs.append(Expr(primitive, given, params, *spec))
            else:
                exprs.append(Several(primitive, given, params, spec))
        return [exprs[i] for i in self.outputs]

    def graph(self) -> Graph:
        """The reverse of `of`."""
        inputs = [placeholder(spec) for spec in self.inputs]
        return Graph(inputs, self.inline(*inputs))

    def __repr__(self) -> str:
        return f"a step of {len(self.nodes)} nodes"


class Loop(NamedTuple):
    """The params of `LOOP`: its step, how many operands are carried and sliced, and its way."""

    body: Body
    carried: int
    sliced: int
    reverse: bool
    is_native: bool = False
    """`simplify` has made the step ready for a schedule, of which the loop will be one step."""

    def parts(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """What belongs to the carries, the sliced operands and the shared ones."""
        end = self.carried + self.sliced
        return inputs[: self.carried], inputs[self.carried : end], inputs[end:]


def bounds_of(length: int, skipped: Sequence[Expr] = ()) -> tuple[Expr, ...]:
    """The first operands of a loop."""
    ticks = full(False, ArraySpec((length, 0), Bool, "cpu"))
    return ticks, *(skipped or [full(0, SCALAR_SPECS[int])] * 2)


def looped(
    primitive: Primitive, params: Loop, bounds: Sequence[Expr], arrays: Sequence[Expr]
) -> list[Expr]:
    """The outputs of a loop."""
    body, length = params.body, bounds[0].shape[0]
    every: list[Any] = [*body.inputs, *(node.spec for node in body.nodes)]
    specs = [x.spec for x in arrays[: params.carried]]
    for y in map(every.__getitem__, body.outputs[params.carried :]):
        specs.append(y._replace(shape=(length, *y.shape)))
    return Several(primitive, (*bounds, *arrays), params, specs).outputs if specs else []


def unrolled(params: Loop, length: int, arrays: Sequence[Expr]) -> list[Expr]:
    """The same outputs with no loop, for one step or more."""
    (carries, xs, shared), count = params.parts(arrays), params.carried
    ys: list[Expr] = []
    for t in range(length)[:: -1 if params.reverse else 1]:
        row = {0: Window(t, 1)}
        slices = [reshape(window(x, row), x.shape[1:]) for x in xs]
        results = params.body.inline(*carries, *slices, *shared)
        carries, rows = results[:count], [reshape(y, (1, *y.shape)) for y in results[count:]]
        ys = ys or [full(0, y.spec._replace(shape=(length, *y.shape[1:]))) for y in rows]
        ys = rows if length == 1 else [update(y, row, x) for y, x in zip(ys, rows, strict=True)]
    return [*carries, *ys]


def is_loop(node: Expr) -> bool:
    """Whether a node is a loop."""
    return type(node.params) is Loop


def skips_steps(loop: Expr) -> bool:
    """Whether a loop may leave out steps."""
    return not all(map(is_zero, loop.operands[1:BOUNDS]))


def length_of(loop: Expr) -> int:
    """How many steps a loop has, with any that it skips."""
    return loop.operands[0].shape[0]
