"""Graphs: expressions with chosen inputs and outputs, in an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence

from .expr import INPUT, Expr, placeholder
from .primitives.views import MARKERS


def in_order(outputs: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """All that `outputs` depend on, operands first, looking no further back than `known`."""
    ordered: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(output, False) for output in reversed(list(outputs))]
    while stack:
        expr, operands_done = stack.pop()
        if operands_done:
            ordered.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            if expr not in known:
                stack.extend([(operand, False) for operand in reversed(expr.operands)])
    return ordered


def _writes_last(outputs: Iterable[Expr]) -> list[Expr]:
    """An order in which a write finds that what it overwrites has been read already."""
    return sorted(outputs, key=lambda output: output.primitive.in_place)


class Graph:
    """A pure function from arrays to arrays, with nothing computed twice or in vain.

    Any expressions may be the inputs: the graph is a fresh copy of what lies between them and the
    outputs. `rewrite` may replace each node, whose operands have been rewritten already, by
    itself, by an earlier node, or by a new one on earlier nodes.
    """

    __slots__ = ("inputs", "nodes", "outputs")

    def __init__(
        self,
        inputs: Sequence[Expr],
        outputs: Sequence[Expr],
        rewrite: Callable[[Expr], Expr] | None = None,
    ) -> None:
        self.inputs = tuple([placeholder(expr.spec) for expr in inputs])
        given = dict(zip(inputs, self.inputs, strict=True))
        copies = given.copy()
        distinct: dict[object, Expr] = {}
        for expr in in_order(_writes_last(outputs), given):
            if expr in given:
                continue
            assert expr.primitive is not INPUT, "the outputs depend on more than the inputs"
            copy = expr.with_operands(tuple([copies[operand] for operand in expr.operands]))
            if rewrite is not None:
                copy = rewrite(copy)
            if copy.primitive is not INPUT:
                key = (
                    copy.primitive,
                    copy.operands,
                    copy.params,
                    copy.shape,
                    copy.dtype,
                    copy.device,
                )
                copy = distinct.setdefault(key, copy)
            copies[expr] = copy
        self.outputs = tuple([copies[output] for output in outputs])
        nodes = distinct.values() if rewrite is None else in_order(_writes_last(self.outputs))
        self.nodes = [node for node in nodes if node.primitive is not INPUT]

    def inline(self, operands: Sequence[Expr]) -> list[Expr]:
        """The outputs, as expressions of `operands` in place of the inputs."""
        copies = dict(zip(self.inputs, operands, strict=True))
        for node in self.nodes:
            copies[node] = node.with_operands(tuple([copies[x] for x in node.operands]))
        return [copies[output] for output in self.outputs]

    def runnable(self) -> Graph:
        """The same values, without the markers that only differentiation needs."""
        if not any(node.primitive in MARKERS for node in self.nodes):
            return self
        return Graph(self.inputs, self.outputs, drop_marker)

    def __repr__(self) -> str:
        names = {expr: f"v{i}" for i, expr in enumerate([*self.inputs, *self.nodes])}
        lines = [
            f"{name} = {expr} ({', '.join(names[x] for x in expr.operands)})"
            for expr, name in names.items()
        ]
        return "\n".join([*lines, f"return {', '.join(names[x] for x in self.outputs)}"])


def drop_marker(expr: Expr) -> Expr:
    """The value under a gradient marker."""
    return expr.operands[0] if expr.primitive in MARKERS else expr
