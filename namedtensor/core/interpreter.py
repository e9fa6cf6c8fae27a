"""Running a graph with one NumPy or CuPy call for each node."""

import contextvars
import functools
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from ..backends import Backend, backend_for
from .ir import HOST, INPUT, Expr, Graph, Kernel
from .primitives.pointwise import Pointwise
from .primitives.views import PERMUTE

_LARGEST_CONSTANT = 4096

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy
"""`quiet().run(kernel, ...)` gives NaN and infinity without NumPy's warnings, as PyTorch does.

NumPy keeps that setting in a context variable, and this costs a tenth of `np.errstate`.
"""


def interpret(graph: Graph, donated: Set[int] = frozenset()) -> Kernel:
    """A kernel for a runnable graph: arrays in, and an array, or a tuple of several, out.

    It may overwrite the inputs whose positions are `donated`, and no others.
    """
    backend = backend_of(graph)
    names = {expr: f"v{i}" for i, expr in enumerate([*graph.inputs, *graph.nodes])}
    constants, steps = _fold_constants(graph, backend)
    last_use = {operand: step for step in steps for operand in step.operands}
    overwritable = _overwritable(graph, steps, donated)
    closure: dict[str, Any] = {"as_array": backend.xp.asarray, "copy": backend.xp.array}
    closure |= {names[node]: array for node, array in constants.items()}
    lines, kept = [], {*graph.inputs, *graph.outputs, *constants}
    for step in steps:
        closure[f"k{names[step]}"] = step.primitive.kernel(backend, step)
        arguments = [names[operand] for operand in step.operands]
        if isinstance(step.primitive, Pointwise) and step.device == "cpu" and not step.shape:
            # NumPy's operators are ten times quicker on its scalars than on arrays of rank 0.
            closure[f"k{names[step]}"] = step.primitive.operator or closure[f"k{names[step]}"]
            for i, operand in enumerate(step.operands):
                if operand in constants:
                    arguments[i] += "_"
                    closure[arguments[i]] = constants[operand][()]
                elif operand.primitive is INPUT:
                    arguments[i] += "[()]"
        if step.primitive.in_place and step not in overwritable:
            arguments[0] = f"copy({arguments[0]}, order='C')"
        elif step.primitive.in_place and not step.shape:
            arguments[0] = f"as_array({arguments[0]})"
        lines.append(f"{names[step]} = k{names[step]}({', '.join(arguments)})")
        for operand in dict.fromkeys(step.operands):
            if last_use[operand] is step and operand not in kept:
                lines.append(f"del {names[operand]}")
    if len(steps) == 1 and _is_whole(steps[0], graph) and not steps[0].primitive.in_place:
        return backend.bind(closure[f"k{names[steps[0]]}"])
    # NumPy gives scalars, not arrays, for results of rank 0.
    results = [
        f"as_array({names[x]})" if not x.shape and x.device == backend.device else names[x]
        for x in graph.outputs
    ]
    lines.append(f"return {', '.join(results) or '()'}")
    parameters = ", ".join(names[x] for x in graph.inputs)
    return backend.bind(_builder(tuple(closure), parameters, tuple(lines))(*closure.values()))


def backend_of(graph: Graph) -> Backend:
    """The backend that runs a graph: a GPU's, if any part of it is on one."""
    devices = {expr.device for expr in (*graph.nodes, *graph.outputs)} - {HOST}
    return backend_for(max(devices, default="cpu"))


def _is_whole(step: Expr, graph: Graph) -> bool:
    return step.operands == graph.inputs and graph.outputs == (step,) and step.rank > 0


def _fold_constants(graph: Graph, backend: Backend) -> tuple[dict[Expr, Any], list[Expr]]:
    constants: dict[Expr, Any] = {}
    steps = []
    for node in graph.nodes:
        known = type(node) is Expr and all(operand in constants for operand in node.operands)
        if known and node.size <= _LARGEST_CONSTANT and not node.primitive.in_place:
            kernel = backend.bind(node.primitive.kernel(backend, node))
            array = quiet().run(kernel, *[constants[operand] for operand in node.operands])
            constants[node] = np.asarray(array) if node.device == "cpu" else array
        else:
            steps.append(node)
    return constants, steps


def _overwritable(graph: Graph, steps: list[Expr], donated: Set[int]) -> set[Expr]:
    """The in-place steps whose first operand's memory is ours, and is needed by nothing later."""
    if not any(step.primitive.in_place for step in steps):
        return set()
    root: dict[Expr, Expr] = {}
    ours = {graph.inputs[i] for i in donated}
    last_use: dict[Expr, Expr | None] = {}
    for step in steps:
        first = step.operands[0] if step.primitive.view else step
        root[step] = root.get(first, first)
        if not step.primitive.view or (step.primitive is PERMUTE and first in ours):
            ours.add(step)
        last_use |= {root.get(operand, operand): step for operand in step.operands}
    last_use |= {root.get(output, output): None for output in graph.outputs}
    allowed = set()
    for step in steps:
        if step.primitive.in_place and step.operands[0] in ours:
            target, *others = (root.get(operand, operand) for operand in step.operands)
            if last_use[target] is step and target not in others:
                allowed.add(step)
    return allowed


@functools.lru_cache(4096)
def _builder(
    closure: tuple[str, ...], parameters: str, lines: tuple[str, ...]
) -> Callable[..., Kernel]:
    """Straight-line code is twice as quick as a loop over steps, and serves every size."""
    body = "".join(f"        {line}\n" for line in lines)
    source = f"def build({', '.join(closure)}):\n    def run({parameters}):\n{body}    return run"
    scope: dict[str, Any] = {}
    exec(compile(source, "<namedtensor kernel>", "exec"), scope)
    builder: Callable[..., Kernel] = scope["build"]
    return builder
