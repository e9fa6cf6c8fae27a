"""Noticing layers that a module holds where they have no key: in sets, closures and other objects.

Such weights are refused rather than adopted. A set has no order to key them by, and a closure or
an object may as well refer to another model's, which must not be trained.
"""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..cache import BoundedCache
from ..jit.api import Compiled
from ..named.base import Named
from ..named.loading import Stateful
from ..named.state import is_parameter, registrations
from .parameter_discovery import CACHE, PLAIN, Found, Holder, Search
from .tied_parameters import refuse_ties, refuse_unsaved

_GLANCE = 200
"""How many objects behind an attribute are looked at on every call. More may be a data set."""
_COLLECTIONS = (list, tuple, dict, set, frozenset, collections.deque)
_NOT_ENTERED = (*PLAIN, types.CodeType, types.FrameType, np.generic)
_SERVICES = {"_io", "io", "logging", "threading", "asyncio", "traitlets"}
"""Packages whose objects lead to the whole program, such as to a notebook's other models."""


class _Survey(NamedTuple):
    """What a complete walk found behind a large object, and when that still counts."""

    is_alive: Callable[[], bool]
    stamp: object
    found: list[weakref.ref[Any]]


_surveys: dict[int, _Survey] = BoundedCache()
"""By the id of the object, since training steps ask for `parameters()`."""


def forget(held: object) -> None:
    """Have the next search look through all of this object, however large it is."""
    _surveys.pop(id(held), None)


def all_contents(root: Holder, every_key: bool = False, afresh: bool = False) -> list[Found]:
    """What has a key within a module, and the hidden modules that have no tensors of their own.

    Those, such as dropout, still follow its mode. Any other that is hidden is an error.
    With `afresh`, nothing is taken from an earlier search.
    """
    search = Search(root, every_key)
    if afresh:
        refuse_unsaved(root, search.activations)
    refuse_ties(root, search.views)
    if not search.closed:
        return search.found
    known = {id(root), *(id(held) for _, held, _ in search.found)}
    seen: dict[int, object] = {}
    strays = []
    for key, closed in search.closed:  # It grows as we go.
        reached, skipped = _within(closed, seen, _GLANCE)
        if skipped is not None:
            reached = _beyond(closed, skipped, afresh) + reached
        for stray in reached:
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
            if not afresh:  # It may have been taken out since.
                return all_contents(root, every_key, afresh=True)
            what = "a parameter" if isinstance(stray, Named) else f"a {type(stray).__name__}"
            raise TypeError(
                f"{type(root).__name__}: the attribute {key!r}, a {type(closed).__name__}, hides "
                f"{what}, which would not be trained, saved or moved. Keep it in an attribute, a "
                "list or a dict as well, or make what holds it an nn.Module. If it is another "
                "model's, refer to it through weakref.proxy."
            )
        search.found += [(key, thing, CACHE) for thing in new]
    return search.found


def _beyond(closed: object, skipped: list[int], afresh: bool) -> list[Any]:
    """All the modules and parameters that a large object leads to, as last surveyed.

    Another survey is due once there is a new parameter, which may have been put anywhere.
    """
    stamp = registrations(), type(closed), skipped
    survey = _surveys.get(id(closed))
    if not afresh and survey is not None and survey.stamp == stamp and survey.is_alive():
        return [thing for reference in survey.found if (thing := reference()) is not None]
    found, _ = _within(closed, {}, None)
    _surveys[id(closed)] = _Survey(_liveness(closed), stamp, list(map(weakref.ref, found)))
    return found


def _liveness(thing: object) -> Callable[[], bool]:
    """Tells whether an object still has its id, as far as it can be known without keeping it."""
    if not type(thing).__weakrefoffset__:
        return lambda: True
    reference = weakref.ref(thing)
    return lambda: reference() is not None


def _within(
    closed: object, seen: dict[int, object], most: int | None
) -> tuple[list[Any], list[int] | None]:
    """The modules and parameters that an object leads to, nearest first.

    If it leads to over `most` objects, the walk is partial, and also gives the ids of the large
    collections that it left out.
    """
    found: list[Any] = []
    skipped: list[int] = []
    level: list[Any] = [closed]
    count = 0
    while level:  # Whole levels at a time, so that no Python runs for each row of a data set.
        count += len(level)
        if most is not None and count > most:
            return found, skipped
        level = _next_level(_unseen(level, seen), most, found, skipped)
    return found, skipped or None


def _unseen(level: list[Any], seen: dict[int, object]) -> list[Any]:
    """Each object that has not been met. One that has a single owner cannot have been."""
    # One reference each from the owner, from `level` and from this very call.
    counts = list(map(sys.getrefcount, level))
    unseen = list(itertools.compress(level, map((3).__ge__, counts)))
    for thing in itertools.compress(level, map((3).__lt__, counts)):
        if id(thing) not in seen:
            seen[id(thing)] = thing  # Kept, so that its id is not given to another.
            unseen.append(thing)
    return unseen


def _next_level(
    level: list[Any], most: int | None, found: list[Any], skipped: list[int]
) -> list[Any]:
    """What some objects refer to. Modules and parameters go in `found`, and are not entered."""
    kinds: list[Any] = list(map(type, level))  # Not isinstance, which a proxy would deceive.
    following: list[object] = []
    for kind in dict.fromkeys(kinds):
        things = list(itertools.compress(level, map(operator.is_, kinds, itertools.repeat(kind))))
        if issubclass(kind, Named):
            found += filter(is_parameter, things)
        elif issubclass(kind, Holder):
            found += things
        elif referents := _opener(kind):
            if most is not None and issubclass(kind, (*_COLLECTIONS, np.ndarray)):
                skipped += [id(x) for x in things if _length(x) > most]
                things = [x for x in things if id(x) not in skipped]
            following += referents(*things)
    wanted = set(filter(_opener, set(map(type, following))))
    return list(itertools.compress(following, map(wanted.__contains__, map(type, following))))


def _length(thing: Any) -> int:
    """How many objects are in an array or a built-in collection. No method of a subclass is run."""
    if issubclass(type(thing), np.ndarray):
        return int(thing.size) if thing.dtype == object else 0
    base: Any = next(base for base in _COLLECTIONS if issubclass(type(thing), base))
    return int(base.__len__(thing))


@functools.lru_cache(1024)
def _opener(kind: type) -> Callable[..., Iterable[object]] | None:
    """How to list what some instances refer to, or None if they are of no interest."""
    if issubclass(kind, Named | Holder):
        return gc.get_referents
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    if issubclass(kind, (*_NOT_ENTERED, Stateful)) or not _SERVICES.isdisjoint(packages):
        return None
    special: dict[type, Callable[..., Iterable[object]]] = {
        types.FunctionType: lambda *functions: [x for f in functions for x in _captured(f)],
        Compiled: lambda *compiled: [each._function for each in compiled],
        np.ndarray: lambda *arrays: [x for a in arrays if a.dtype == object for x in a.flat],
        # The globals of a Python module or a notebook are not the model's.
        dict: lambda *tables: gc.get_referents(*[x for x in tables if "__builtins__" not in x]),
    }
    return special.get(kind, gc.get_referents)


def _captured(function: types.FunctionType) -> list[object]:
    named = map(function.__globals__.get, _global_names(function.__code__))
    globals_ = [x for x in named if issubclass(type(x), Holder | Named)]
    cells = gc.get_referents(*function.__closure__ or ())
    return [*globals_, *cells, function.__defaults__, function.__kwdefaults__]


@functools.lru_cache(256)
def _global_names(code: types.CodeType) -> list[str]:
    import dis

    return [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
