"""Objects that hold tensors for a long time, and the ways in which those tensors change.

A tensor that a module, an optimizer or a compiled function refers to keeps its identity for life.
Moving it, updating it and loading into it all give the same object another value.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from ..compiler.recording.interrupts import Uninterrupted
from ..compiler.recording.watcher import Watcher
from ..core.function import Function
from ..core.interceptor import Interceptor
from ..core.mode import recording, thread, watch
from ..core.values import Cell, Leaf, Value, rebind
from ..core.writing import claimed, run_replacing
from ..dtypes import DType
from .base import AnyTensor, new_leaf
from .layout import layout_of


def convert(changes: Iterable[tuple[AnyTensor, type[DType], str]]) -> None:
    """Give each tensor, and its gradient, a dtype and a device. An error changes none of them."""
    converted = [
        (
            tensor,
            [x.detach().astype(dtype).to(device) for x in (tensor, tensor.grad) if x is not None],
        )
        for tensor, dtype, device in changes
        if (tensor.dtype, tensor.device) != (dtype, device)
    ]
    for tensor, (values, *gradient) in converted:
        rebind(tensor, values._value)
        tensor._layout = layout_of(tensor.dims, values._layout.spec, tensor._layout.cut)
        if type(tensor._edge) is Leaf:
            tensor._edge = leaf = new_leaf(tensor._layout)
            if gradient:
                rebind(leaf, gradient[0]._value)


def follow(changes: Iterable[tuple[AnyTensor, type[DType], str]]) -> None:
    """`convert`, for state that catches up once, and so not as a part of a compiled function."""
    with recording(None):
        convert(changes)


def rewrite(function: Function, cells: Sequence[Cell], count: int) -> Sequence[Value]:
    """Call a function on what some cells hold, and rebind the first `count` to its first results.

    It is `in_place` without names or a tape, so it serves for gradients, and costs little a cell.
    """
    uninterrupted = contextlib.nullcontext() if thread.mode.recorder else Uninterrupted()
    with claimed(cells[:count]), uninterrupted:
        return run_replacing(function, cells, count)


def frozen_recording() -> Watcher | None:
    """The recording that this thread is making, if it will be replayed without its Python."""
    recorder = thread.mode.recorder
    while isinstance(recorder, Interceptor):
        recorder = recorder.outer
    return recorder if isinstance(recorder, Watcher) else None


def _leaves(parameters: Sequence[AnyTensor]) -> list[Any]:
    if frozen_recording():
        for tensor in parameters:
            watch(tensor, "_edge")
    return [x._edge if type(x._edge) is Leaf else None for x in parameters]


def with_gradients(parameters: Sequence[AnyTensor]) -> tuple[bool, ...]:
    """Whether each parameter has a gradient. A frozen function follows the answers."""
    leaves = _leaves(parameters)
    if frozen_recording():
        for leaf in filter(None, leaves):
            watch(leaf, "_value")
    return tuple([leaf is not None and leaf._value is not None for leaf in leaves])


def clear_gradients(parameters: Sequence[AnyTensor]) -> None:
    """Set each parameter's gradient to None."""
    for leaf in filter(None, _leaves(parameters)):
        rebind(leaf, None)
