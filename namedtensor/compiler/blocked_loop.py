"""A loop that is no step of a schedule: Python runs it, one compiled block of steps at a time."""

import functools
from typing import Any

from ..backends import backend_for, numpy_dtype
from ..core.interpreter import backend_of
from ..core.ir import Expr, Graph, Kernel, Several, placeholder
from ..core.primitives.views import reshape
from .cost_model import UNINTERRUPTED, work_each_step
from .ir.loop import BOUNDS, bounds_of, is_loop, length_of
from .passes.simplify import simplify
from .pipeline import compile_graph, target_for


def in_blocks(loop: Expr) -> Kernel:
    """The kernel of a loop. A block is a native loop if it can be, and otherwise a single step."""
    assert isinstance(loop, Several)
    length, count, specs = length_of(loop), loop.params.carried, loop.specs
    device = backend_of(loop.params.body.graph()).device
    # Each block has new addresses, so a CUDA graph would not pay.
    target = target_for(device, replays=False)
    most = UNINTERRUPTED // work_each_step(loop)
    tried = simplify(_block(loop, max(2, most)), target, device)
    size = most if any(is_loop(x) and target.calls(x) for x in tried.nodes) else 1

    @functools.lru_cache(8)
    def program(steps: int) -> Kernel:
        return compile_graph(_block(loop, steps), target=target).run

    def kernel(ticks: Any, before: int, after: int, *arrays: Any) -> tuple[Any, ...]:
        carries, xs, shared = loop.params.parts(arrays)
        ys = [backend_for(y.device).xp.zeros(y.shape, numpy_dtype(y.dtype)) for y in specs[count:]]
        end = length - int(after)
        for start in range(int(before), end, size)[:: -1 if loop.params.reverse else 1]:
            stop = min(start + size, end)
            results = program(stop - start)(*carries, *[x[start:stop] for x in xs], *shared)
            results = results if len(specs) > 1 else (results,)
            carries = results[:count]
            for y, result in zip(ys, results[count:], strict=True):
                y[start:stop] = result
        # A carry may be a view of an operand, or of another carry.
        return *[carry.copy() for carry in carries], *ys

    return kernel


def _block(loop: Several, steps: int) -> Graph:
    params, count = loop.params, loop.params.carried
    carries, xs, shared = params.parts([placeholder(x.spec) for x in loop.operands[BOUNDS:]])
    xs = [placeholder(x.spec._replace(shape=(steps, *x.shape[1:]))) for x in xs]
    inputs = [*carries, *xs, *shared]
    if steps == 1:
        results = params.body.inline(*carries, *(reshape(x, x.shape[1:]) for x in xs), *shared)
        ys = [reshape(y, (1, *y.shape)) for y in results[count:]]
        return Graph(inputs, [*results[:count], *ys]).runnable()
    specs = [y._replace(shape=(steps, *y.shape[1:])) for y in loop.specs[count:]]
    operands = *bounds_of(steps), *inputs
    whole = Several(loop.primitive, operands, params, [*loop.specs[:count], *specs])
    return Graph(inputs, whole.outputs)
