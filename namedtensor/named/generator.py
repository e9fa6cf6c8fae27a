"""The state of a stream of random numbers."""

import operator
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..backends import backend_for
from ..composites.random import GOLDEN
from ..core.expr import Spec
from ..core.interceptor import random_key
from ..core.values import rebind, value_of
from ..dtypes import UInt64
from .base import AnyTensor, tensor_of
from .dispatch import in_place
from .layout import layout_of
from .symbolic import expr, labelled

R = TypeVar("R")


@in_place(name="random")
def _advance(state: AnyTensor) -> AnyTensor:
    return labelled(expr(state) + GOLDEN, ())


class Generator:
    """A stream of random numbers, the same on every device. Without a seed it is unpredictable.

    >>> first, second = nt.Generator(7), nt.Generator(7)
    >>> nt.rand(generator=first).item() == nt.rand(generator=second).item()
    True
    """

    def __init__(self, seed: int | None = None) -> None:
        self._lock = threading.RLock()
        self.state = tensor_of(layout_of((), Spec((), UInt64, "cpu")), value_of(None))
        """A tensor, so that compiled programs advance it themselves and checkpoints hold it."""
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        """Start again from `seed`, an integer."""
        number = int.from_bytes(os.urandom(8)) if seed is None else operator.index(seed)
        self._set_state(np.array(number % (1 << 64), np.uint64), self.state.device)

    def _set_state(self, array: Any, device: str) -> None:
        with self._lock:
            rebind(self.state, value_of(backend_for(device).upload(array)))
            self.state._layout = layout_of((), Spec((), UInt64, device))

    def draw(self, device: str, sample: Callable[[AnyTensor], R]) -> R:
        """Call `sample` with a fresh key on `device`. If it raises, the stream does not move."""
        with self._lock:
            if device != self.state.device:
                self._set_state(self.state.numpy(copy=True), backend_for(device).device)
            result = sample(random_key(self.state))
            _advance(self.state)
            return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.state.item(),)


_default: list[Generator] = []


def default_generator() -> Generator:
    """The stream that is used wherever no `generator` is given."""
    if not _default:
        _default.append(Generator())
    return _default[0]


def seed(seed: int) -> None:
    """Make the default stream, and so initialisation and dropout, reproducible."""
    default_generator().seed(seed)
