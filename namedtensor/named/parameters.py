"""Which tensors are parameters. A frozen one collects no gradient, so its edge cannot say."""

from __future__ import annotations

import math
from collections import defaultdict

from ..core.values import Leaf
from ..remembering import WeakTable
from .base import Named

_by_id = WeakTable[int, Named]()
_by_size: defaultdict[int, WeakTable[int, Named]] = defaultdict(WeakTable)
_registrations = 0


def register(tensor: Named) -> None:
    """Make a tensor a parameter for the rest of its life, frozen or not."""
    global _registrations
    if not is_registered(tensor):
        for table in (_by_size[math.prod(tensor._layout.spec.shape)], _by_id):
            table.add(id(tensor), tensor)
        _registrations += 1


def is_registered(tensor: Named) -> bool:
    """Whether a tensor came from `nn.parameter`, or has been a module's parameter."""
    return id(tensor) in _by_id


def is_parameter(tensor: Named) -> bool:
    """Whether a tensor collects a gradient, or would if it were not frozen."""
    return type(tensor._edge) is Leaf or id(tensor) in _by_id


def registrations() -> int:
    """A count that grows whenever there is a new parameter."""
    return _registrations


def of_size(size: int) -> list[Named]:
    """The registered parameters that have this many elements."""
    references = _by_size.get(size, WeakTable()).copy().values()
    return [tensor for reference in references if (tensor := reference()) is not None]
