"""What each thread is doing: whether it keeps gradients, and whether it only records."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .function import Function
    from .values import Cell, Value


class Recorder(Protocol):
    """Takes the place of running kernels, as `nt.compile` does."""

    def record(
        self, function: Function, values: Sequence[Value], cells: Sequence[Cell]
    ) -> Sequence[Value]:
        """Stand in for a call. `cells` are where the values were read from, if anywhere."""

    def writing(self, cell: Cell, value: Value | None) -> None:
        """Note that `cell` is about to be given `value`."""

    def watching(self, owner: object, attribute: str) -> None:
        """Note that what is being recorded depends on this attribute."""

    def preparing(self, prepare: Callable[[], None]) -> None:
        """Note that `prepare` must be called before each replay of what is being recorded."""

    def revealing(self) -> None:
        """Note that a tensor's values are about to be read from Python."""


class Mode:
    """One thread's settings."""

    __slots__ = ("keeps_gradients", "recorder")

    def __init__(self) -> None:
        self.keeps_gradients = True
        self.recorder: Recorder | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


thread = _Thread()


def watch(owner: object, attribute: str) -> None:
    """Declare a setting, such as a module's mode, that even a frozen function must follow."""
    recorder = thread.mode.recorder
    if recorder is not None:
        recorder.watching(owner, attribute)


@contextlib.contextmanager
def keeping_gradients(enabled: bool) -> Iterator[None]:
    """Turn the tape on or off in this thread."""
    mode = thread.mode
    before, mode.keeps_gradients = mode.keeps_gradients, enabled
    try:
        yield
    finally:
        mode.keeps_gradients = before


def no_grad() -> contextlib._GeneratorContextManager[None]:
    """Keep no gradients in this thread, inside a `with` block or a decorated function.

    >>> w = nt.ones(Batch(2), requires_grad=True)
    >>> with nt.no_grad():
    ...     (w * 2).requires_grad
    False
    """
    return keeping_gradients(False)


@contextlib.contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """Send this thread's operations to `recorder`."""
    mode = thread.mode
    before, mode.recorder = mode.recorder, recorder
    try:
        yield
    finally:
        mode.recorder = before
