"""Compiling a loop: to one native call where the CPU has code for the whole step."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..backends import backend_for, numpy_dtype
from ..core.interpreter import backend_of
from ..core.ir import HOST, Graph
from ..core.primitives.views import contiguous
from ..fork import no_fork
from .cost_model import work_of
from .ir.index import row_major
from .passes.partition import compilable
from .passes.simplify import simplify
from .pipeline import compile_graph, schedule, target_for

Runner: TypeAlias = Callable[[int, range, Sequence[Any]], tuple[Any, ...]]
"""From the length, the steps to take and the operands, to the last carries and the results."""


def compile_loop(step: Graph, carried: int, sliced: int, reverse: bool) -> Runner:
    """Compile a runnable step with no bounds checks, for any length."""
    device = backend_of(step).device
    arrays = [x for x in (*step.inputs, *step.outputs) if x.device != HOST]
    if device == "cpu" and all(x.device == device and x.size for x in arrays):
        target = target_for(device)
        dense = Graph(step.inputs, [contiguous(x) for x in step.outputs])
        dense = simplify(dense, target, device)
        if all(map(compilable(target, device), dense.nodes)):
            with no_fork:
                from .cpu.loop import NativeLoop

            strides = [None if x.device == HOST else row_major(x.shape) for x in step.inputs]
            planned = schedule(dense, strides, set(range(carried)), target)
            return NativeLoop(planned, target, carried, sliced, reverse, work_of(step))
    return _in_python(step, carried, sliced, reverse, device)


def _in_python(step: Graph, carried: int, sliced: int, reverse: bool, device: str) -> Runner:
    # Each step has new addresses, so a CUDA graph would not pay.
    program = compile_graph(step, target=target_for(device, replays=False)).run
    specs, returns_one = [y.spec for y in step.outputs[carried:]], len(step.outputs) == 1
    end = carried + sliced

    def run(length: int, steps: range, arrays: Sequence[Any]) -> tuple[Any, ...]:
        carries, xs, shared = arrays[:carried], arrays[carried:end], arrays[end:]
        ys = [
            backend_for(y.device).xp.zeros((length, *y.shape), numpy_dtype(y.dtype)) for y in specs
        ]
        for t in steps[:: -1 if reverse else 1]:
            results = program(*carries, *[x[t, ...] for x in xs], *shared)
            results = (results,) if returns_one else results
            carries = results[:carried]
            for y, result in zip(ys, results[carried:], strict=True):
                y[t] = result
        # A carry may be a view of an operand, or of another carry.
        return *[carry.copy() for carry in carries], *ys

    return run
