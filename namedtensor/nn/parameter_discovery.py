"""Finding what a module holds, and the key of each thing."""

from __future__ import annotations

import collections
import dataclasses
import functools
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ..cache import BoundedCache
from ..core.values import Leaf
from ..jit.api import Compiled
from ..named.base import Named
from ..named.loading import Stateful
from ..named.positional import Tensor
from ..named.pytree import Attributes, children, fields
from ..named.state import is_registered
from ..rules import Layer
from ..transforms.remat import Rematerialized

Members: TypeAlias = Iterable[tuple[object, Any]]
Found: TypeAlias = tuple[str, Any, int]
"""The key of a parameter, a buffer or a stateful object, the thing, and its access."""
_Ancestors: TypeAlias = tuple[int, ...]
"""The ids of the holders above, to which a member may refer back."""
_Wrapped: TypeAlias = tuple[int, str, "Holder", int, _Ancestors]

PUBLIC, PRIVATE, CACHE = 2, 1, 0
"""The kinds of access. Behind a `_name`, a parameter or a module is private, and so is what that
module holds publicly. Anything else there is a cache, which is not saved.
"""

_MOST_KEYS = 20_000
"""For one module. The paths among a dozen that all refer to each other would take days to list."""

SEQUENCES = (list, tuple, collections.deque)
PLAIN = (int, float, str, bytes, type, types.NoneType, types.ModuleType, Layer)
"""What never holds a module's weights."""


class Holder(Stateful):
    """A module, as far as the search needs to know one."""

    def _members(self) -> Iterable[tuple[str, object]]:
        """What the module holds, by key. A container overrides this to choose its keys."""
        state: Any = object.__getstate__(self)
        held: dict[str, object] = (state[0] or {}) | state[1] if type(state) is tuple else state
        return (held or {}).items()


def _attributes(holder: object) -> Members:
    return vars(holder).items()


def _values(positional: Tensor[Any]) -> Members:
    return [("values", positional._named)]


def _nothing(holder: object) -> Members:
    return ()


def _closed(holder: object) -> Members:
    """Marks what gives no keys to what it holds, as a set or a function does not."""
    return ()


def unwrapped(held: Any) -> object:
    """What a callable stands for, as `nt.compile(layer)` does for the layer."""
    while True:
        if type(held) is Compiled:
            held = held._function
        elif issubclass(type(held), functools.partial):
            held = held.func
        elif type(held) is Rematerialized:
            held = held.__wrapped__
        elif type(held) is types.MethodType:
            held = held.__self__
        else:
            return held


class _Openers(BoundedCache[type, Callable[[Any], Members] | None]):
    """For each class, how to list what an instance holds, or None if it is of no interest.

    Training steps ask for `parameters()`, so this is decided once.
    """

    def __missing__(self, kind: type) -> Any:
        opener: Any = _closed
        if issubclass(kind, Holder):
            opener = kind._members
        elif issubclass(kind, Named | Stateful):
            opener = _nothing
        elif issubclass(kind, Tensor):
            opener = _values
        elif issubclass(kind, PLAIN):
            opener = None
        elif issubclass(kind, Mapping):
            opener = kind.items
        elif issubclass(kind, SEQUENCES):
            opener = children
        elif dataclasses.is_dataclass(kind):
            opener = fields
        elif issubclass(kind, types.SimpleNamespace | Attributes):
            opener = _attributes
        self[kind] = opener
        return opener


_OPENERS = _Openers()


def members(holder: object) -> Members:
    """What is directly within a module or a container, with its names or positions."""
    return (_OPENERS[type(holder)] or _nothing)(holder)


class Search:
    """One walk through a module or a container.

    A shared module is entered once, since the paths to it may be exponentially many. With
    `every_key`, it is entered again under each public key.
    """

    def __init__(self, root: object, every_key: bool = False) -> None:
        self.closed: list[tuple[str, object]] = []
        """The objects that may hold more than was found, with their keys."""
        self.views: list[tuple[str, Named]] = []
        """The views, with their keys."""
        self.activations: list[tuple[str, Named]] = []
        self._every_key, self._entries = every_key, dict[int, int]()
        self.found = self._walk(root, "", PUBLIC, ())

    def _walk(self, root: object, prefix: str, access: int, above: _Ancestors) -> list[Found]:
        found: list[Found] = []
        wrapped: list[_Wrapped] = []
        self._enter(root, prefix, access, (*above, id(root)), found, wrapped)
        # A wrapped module has the keys that it would have bare, unless it is held bare as well.
        met = {(id(held), how) for _, held, how in found} if wrapped else set()
        for position, key, module, own, path in reversed(wrapped):
            if met.isdisjoint([(id(module), PUBLIC), (id(module), own)]):
                inner = [(key, module, own), *self._walk(module, key + ".", own, path)]
                found[position:position] = inner
                met.update((id(held), how) for _, held, how in inner)
        return found

    def _enter(
        self,
        holder: object,
        prefix: str,
        access: int,
        above: _Ancestors,
        found: list[Found],
        wrapped: list[_Wrapped],
    ) -> None:
        if is_module := isinstance(holder, Holder):
            entries = self._entries.get(id(holder), 0)
            if entries and not (access == PUBLIC and self._every_key):
                return
            if entries > _MOST_KEYS:
                raise ValueError(
                    f"a {type(holder).__name__} has over {_MOST_KEYS:,} keys, such as "
                    f"{prefix[:40]}..., since modules refer to each other. Put those references "
                    "under a name that starts with _, which adds no keys."
                )
            self._entries[id(holder)] = entries + 1
        for name, held in members(holder):
            if type(name) is not str and type(name) is not int:  # A dict may be keyed by layers.
                self.closed.append((prefix.rstrip("."), name))
            opener = _OPENERS[type(held)]
            if opener is None or id(held) in above:
                continue
            key = f"{prefix}{name}"
            own = CACHE if is_module and key[len(prefix)] == "_" else access
            if opener is _closed:
                self.closed.append((key, held))
                module: Any = unwrapped(held)
                if issubclass(type(module), Holder) and id(module) not in above:
                    wrapped.append((len(found), key, module, own or PRIVATE, above))
            elif not isinstance(held, Named):
                if isinstance(held, Stateful):
                    own = own or (PRIVATE if isinstance(held, Holder) else CACHE)
                    found.append((key, held, own))
                elif opener is fields:  # It may have attributes besides its fields.
                    self.closed.append((key, held))
                self._enter(held, key + ".", own, (*above, id(held)), found, wrapped)
            elif type(held._edge) is Leaf or is_registered(held):
                found.append((key, held, own or PRIVATE))
            else:
                if held._spec.is_view:
                    self.views.append((key, held))
                if held._edge is None:
                    found.append((key, held, own))
                else:
                    self.activations.append((key, held))


def contents(root: object) -> list[Found]:
    """Every parameter, buffer and stateful object within that has a key."""
    return Search(root).found
