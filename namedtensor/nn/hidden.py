"""Noticing layers that a module holds where they have no key: in sets, closures and other objects.

Such weights are refused rather than adopted. A set has no order to key them by, and a closure or
an object may as well refer to another model's, which must not be trained.
"""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..core.values import Leaf
from ..named.base import Named
from ..named.stateful import Stateful
from ..transforms.compile import Compiled
from .holding import PLAIN, Found, Holder, Search

# Training steps ask for `parameters()`, and an attribute may lead to a whole data set.
_MOST_OBJECTS, _MOST_ITEMS = 200, 50
_NOT_ENTERED = (*PLAIN, types.CodeType, types.FrameType)


def all_contents(root: Holder, every_key: bool = False) -> list[Found]:
    """What has a key within a module, and the hidden modules that have no tensors of their own.

    Those, such as dropout, still follow its mode. Any other that is hidden is an error.
    """
    search = Search(root, every_key)
    if not search.closed:
        return search.found
    known = {id(root), *(id(held) for _, held, _ in search.found)}
    seen: dict[int, object] = {}
    strays = []
    for key, closed in search.closed:  # It grows as we go.
        for stray in _within(closed, seen):
            if id(stray) in known:
                continue
            inner = Search(stray)
            held = [stray, *(thing for _, thing, _ in inner.found)]
            if any(thing is root for thing in held):  # It is a parent, and answers for its own.
                known.update(map(id, held))
            else:
                strays.append((key, closed, stray, held))
                search.closed += [(key, thing) for _, thing in inner.closed]
    for key, closed, stray, held in strays:
        new = [thing for thing in held if id(thing) not in known]
        if any(isinstance(thing, Named) for thing in new):
            what = "a parameter" if isinstance(stray, Named) else f"a {type(stray).__name__}"
            raise TypeError(
                f"{type(root).__name__}: the attribute {key!r}, a {type(closed).__name__}, hides "
                f"{what}, which would not be trained, saved or moved. Keep it in an attribute, a "
                "list or a dict as well, or make what holds it an nn.Module. If it is another "
                "model's, refer to it through weakref.proxy."
            )
        search.found += [(key, thing, False) for thing in new]
    return search.found


def _within(closed: object, seen: dict[int, object]) -> Iterator[object]:
    """The modules and parameters among the nearest things that an object refers to."""
    waiting = collections.deque([closed])
    for _ in range(_MOST_OBJECTS):
        if not waiting:
            return
        thing: Any = waiting.popleft()
        kind = type(thing)  # Not isinstance, which a proxy answers for its target.
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing  # Kept, so that its id is not given to another.
        if issubclass(kind, Holder) or (issubclass(kind, Named) and type(thing._edge) is Leaf):
            yield thing
        elif not issubclass(kind, Named | Stateful) and len(waiting) < _MOST_OBJECTS:
            waiting += [x for x in _referents(thing) if not issubclass(type(x), _NOT_ENTERED)]


def _referents(thing: Any) -> Iterable[object]:
    kind = type(thing)
    if kind is types.FunctionType:
        return _captured(thing)
    if kind is Compiled:
        return [thing._function]
    if kind is np.ndarray:
        return thing.flat[:_MOST_ITEMS] if thing.dtype == object else ()
    if kind in (list, tuple, set, frozenset, dict):
        # In one call, since another thread may be changing it.
        return list(itertools.islice(thing.values() if kind is dict else thing, _MOST_ITEMS))
    return gc.get_referents(thing)[:_MOST_OBJECTS]


def _captured(function: types.FunctionType) -> list[object]:
    named = map(function.__globals__.get, _global_names(function.__code__))
    globals_ = [x for x in named if issubclass(type(x), Holder | Named)]
    cells = gc.get_referents(*function.__closure__ or ())
    return [*globals_, *cells, function.__defaults__, function.__kwdefaults__]


@functools.lru_cache(256)
def _global_names(code: types.CodeType) -> list[str]:
    import dis

    return [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
