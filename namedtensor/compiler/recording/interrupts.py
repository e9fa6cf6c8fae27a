"""Holding back Ctrl-C."""

import _signal  # `signal` adds enum lookups that take longer than a small program does.
from typing import Any


class Uninterrupted:
    """Delays Ctrl-C, which must not land between overwriting weights and rebinding them."""

    __slots__ = ("_handler", "_held")

    def __enter__(self) -> None:
        self._held: tuple[Any, ...] = ()
        self._handler = _signal.getsignal(_signal.SIGINT)
        try:
            if callable(self._handler):
                _signal.signal(_signal.SIGINT, self._hold)
        except ValueError:  # Not the main thread, which alone is interrupted.
            self._handler = None

    def _hold(self, *arguments: Any) -> None:
        self._held = arguments

    def __exit__(self, *error: object) -> None:
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handler)
            if self._held:
                self._handler(*self._held)
