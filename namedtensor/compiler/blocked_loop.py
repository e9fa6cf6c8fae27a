"""A loop that is no step of a schedule: Python runs it, one compiled block of steps at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..backends import backend_for, numpy_dtype
from ..cache import BoundedCache
from ..core.interpreter import backend_of
from ..core.ir import ArraySpec, Expr, Graph, Kernel, Primitive, Several, placeholder
from ..core.symbolic.generic import SizedGraph, sized
from ..core.symbolic.size_cache import SizeCache, Sizes
from ..core.symbolic.symbols import deferred, trace_of
from .cost_model import UNINTERRUPTED, steps_to_unroll, work_each_step
from .ir.loop import Body, Loop, bounds_of, length_of, looped, unrolled
from .passes.simplify import native_step
from .pipeline import compile_graph, target_for


def in_blocks(loop: Expr) -> Kernel:
    """The kernel of a loop, whose sizes may be symbols."""
    assert isinstance(loop, Several)
    params = loop.params
    blocks = (_Blocks if trace_of(params) else _shared_blocks)(loop.primitive, params)
    return deferred(_kernel, blocks, blocks.size, blocks.step, length_of(loop), [*loop.specs])


class _Blocks:
    """The programs for blocks of one step: native loops if they can be, and otherwise unrolled."""

    def __init__(self, primitive: Primitive, params: Loop) -> None:
        self._primitive, self.params = primitive, params
        self.step, device = sized(graph := params.body.graph()), backend_of(graph).device
        # Each block has new addresses, so a CUDA graph would not pay.
        self._target = target_for(device, replays=False)
        self._is_native = native_step(params, self._target, device) is not None
        self.size = 1 if self._target.runs_loops else steps_to_unroll(params)
        if self._is_native:
            self.size = deferred(max, 1, UNINTERRUPTED // work_each_step(params))
        self._classes: SizeCache[Kernel] = SizeCache()
        self._programs: dict[Sizes, Kernel] = BoundedCache(64)

    def program(self, step: SizedGraph, length: int) -> Kernel:
        """What takes so many steps."""
        if (found := self._programs.get(sizes := (*step.sizes, length))) is None:
            planner = functools.partial(self._compiled, step)
            found = self._programs[sizes] = self._classes.get(sizes, planner)
        return found

    def _compiled(self, step: SizedGraph, sizes: Sizes) -> Kernel:
        params, length = self.params._replace(body=Body.of(step.at(sizes[:-1]))), sizes[-1]
        carries, xs, shared = params.parts(params.body.inputs)
        xs = [x._replace(shape=(length, *x.shape)) for x in xs]
        inputs = [*map(placeholder, (*carries, *xs, *shared))]
        if self._is_native and length > 1:
            outputs = looped(self._primitive, params, bounds_of(length), inputs)
        else:
            outputs = unrolled(params, length, inputs)
        return compile_graph(Graph(inputs, outputs).runnable(), target=self._target).run


_shared_blocks = functools.lru_cache(256)(_Blocks)


def _kernel(
    blocks: _Blocks, size: int, step: SizedGraph, length: int, specs: Sequence[ArraySpec]
) -> Kernel:
    params, count = blocks.params, blocks.params.carried

    def kernel(ticks: Any, before: int, after: int, *arrays: Any) -> tuple[Any, ...]:
        carries, xs, shared = params.parts(arrays)
        ys = [backend_for(y.device).xp.zeros(y.shape, numpy_dtype(y.dtype)) for y in specs[count:]]
        end = length - int(after)
        for start in range(int(before), end, size)[:: -1 if params.reverse else 1]:
            stop = min(start + size, end)
            program = blocks.program(step, stop - start)
            results = program(*carries, *[x[start:stop] for x in xs], *shared)
            results = results if len(specs) > 1 else (results,)
            carries = results[:count]
            for y, result in zip(ys, results[count:], strict=True):
                y[start:stop] = result
        # A carry may be a view of an operand, or of another carry.
        return *[carry.copy() for carry in carries], *ys

    return kernel
