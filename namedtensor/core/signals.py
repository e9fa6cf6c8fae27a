"""Holding back signal handlers, which Python may run between any two calls of the main thread."""

from __future__ import annotations

import _signal  # `signal` adds enum lookups that take longer than a small program does.
import functools
from _signal import getsignal, signal
from collections.abc import Callable
from itertools import compress, starmap
from threading import get_ident, main_thread
from types import FrameType
from typing import Any, ClassVar, TypeVar

from .mode import outside, thread

R = TypeVar("R")

_NUMBERS = sorted(_signal.valid_signals())


class _Relay(functools.partial[None]):
    """`_receive` for one of the program's own handlers."""


def _receive(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
    try:
        _relay(handler, number, frame)
    finally:
        if callable(handler := getsignal(number)) and type(handler) is not _Relay:  # type: ignore[assignment]
            signal(number, _Relay(_receive, handler))  # It has installed itself again, or another.


def _relay(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
    mode = thread.mode
    waiting = mode.deferred if mode.held is None else mode.held
    if waiting is mode.deferred and waiting and number == _signal.SIGINT and number in waiting:
        del waiting[number]  # A second Ctrl-C does not wait for the user's own code.
    elif waiting is not None:
        waiting[number] = handler, number, frame
        return
    try:
        outside(handler, number, frame)
    except BaseException:
        mode.interrupted = True
        raise


class _Handlers:
    """The handlers of all signals, and a relay for each that is in Python and has none."""

    latest: ClassVar[_Handlers]

    def __init__(self, every: list[Any]) -> None:
        self.every = every
        found = zip(_NUMBERS, every, strict=False)
        own = [x for x in compress(found, every) if callable(x[1]) and type(x[1]) is not _Relay]
        self.relays = [(number, _Relay(_receive, handler)) for number, handler in own]


_Handlers.latest = _Handlers([])


def uninterrupted(function: Callable[..., R], *args: Any) -> R:
    """Call a function, and only then the handlers of the signals that came meanwhile.

    Where the function enters a `Mode` of its own, handlers run at once, but outside that mode.
    """
    mode, replaced = thread.mode, None
    if mode.held is not None:
        return function(*args)
    try:
        mode.held = {}
        # A mask would not do: any other thread can take the signal, and Python still runs it here.
        if get_ident() == main_thread().ident:
            handlers, every = _Handlers.latest, [*map(getsignal, _NUMBERS)]
            if every != handlers.every:
                handlers = _Handlers(every)
                _Handlers.latest = handlers if handlers.relays else _Handlers.latest
            replaced = handlers.relays
            for number, relay in replaced:
                signal(number, relay)
        return function(*args)
    finally:
        try:
            if replaced and len(replaced) == 1:  # As a rule, Ctrl-C alone.
                if type(current := getsignal(replaced[0][0])) is _Relay:
                    signal(replaced[0][0], current.args[0])
            elif replaced:
                # In one call, which a handler that is back already cannot cut short.
                own = [(n, x.args[0]) for n, _ in replaced if type(x := getsignal(n)) is _Relay]
                [*starmap(signal, own)]
        finally:
            held, mode.held, thread.mode = mode.held, None, mode
            if held:
                _deliver(*held.values())


def _deliver(first: tuple[Any, ...], *others: tuple[Any, ...]) -> None:
    try:
        _relay(*first)
    finally:
        if others:
            _deliver(*others)
