"""Pytrees: the tensors in nested containers and dataclasses, and putting others in their place."""

import copy
import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .base import Named

KeyPath: TypeAlias = tuple[Any, ...]
"""The keys that lead to a value inside containers."""

PLAIN = frozenset({int, float, complex, bool, str, type(None)})


class Attributes:
    """An object whose attributes are its children, as a dataclass's fields are."""


def children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """What is directly inside a container or a dataclass, with its keys, or None for a leaf.

    Any other container is a leaf: it may be lazy, and looking might use it up.
    """
    if isinstance(tree, (tuple, list, deque)):
        return enumerate(tree)
    if isinstance(tree, dict):
        return tree.items()
    if isinstance(tree, Attributes):
        return vars(tree).items()
    return fields(tree) if hasattr(type(tree), "__dataclass_fields__") else None


def entries(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """The children that an annotation can describe: of any mapping, but not of a dataclass."""
    if isinstance(tree, Mapping):
        return tree.items()
    return children(tree) if isinstance(tree, Sequence) else None


def fields(instance: Any) -> list[tuple[str, Any]]:
    """The names and values of a dataclass's fields. One that has not been set is left out."""
    import dataclasses  # Whoever made one has paid for this already.

    names = [field.name for field in dataclasses.fields(instance)]
    return [(name, getattr(instance, name)) for name in names if hasattr(instance, name)]


def with_children(tree: Any, items: dict[Any, Any]) -> Any:
    """`tree` with other values under all of the keys that `children` gives. It is not changed."""
    if type(tree) is tuple or type(tree) is list:
        return type(tree)(items.values())
    if type(tree) is dict:
        return items
    if all(items[key] is item for key, item in children(tree) or ()):
        return tree  # It may be known by its identity, or be hard to copy.
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", type(tree))(items.values())
    tree = copy.copy(tree)
    assign: Any = operator.setitem if isinstance(tree, list | deque | dict) else object.__setattr__
    for key, item in items.items():
        assign(tree, key, item)
    return tree


def map_tensors(change: Callable[[Any], Any], tree: Any, kind: Any = Named) -> Any:
    """A copy of `tree` with `change` applied to each tensor, or to each value of another `kind`."""
    if isinstance(tree, kind):
        return change(tree)
    if (items := children(tree)) is None:
        return tree
    return with_children(tree, {key: map_tensors(change, item, kind) for key, item in items})


def map_at(change: Callable[[Any], Any], tree: Any, path: KeyPath) -> Any:
    """A copy of `tree` with `change` applied to the value that `entries` lead to along `path`.

    The containers on the way become plain ones, as a subclass may refuse what is put in it.
    """
    if not path:
        return change(tree)
    items = dict(entries(tree) or ())
    items[path[0]] = map_at(change, items[path[0]], path[1:])
    plain: Any = {} if isinstance(tree, Mapping) else () if isinstance(tree, tuple) else []
    return with_children(tree if hasattr(tree, "_make") else plain, items)


def holds_tensor(tree: Any) -> bool:
    """Whether `tree` is a tensor, or `entries` lead from it to one. They may form a cycle."""
    waiting, seen = [tree], set()
    while waiting:
        tree = waiting.pop()
        if isinstance(tree, Named):
            return True
        if type(tree) not in PLAIN and id(tree) not in seen and (items := entries(tree)):
            seen.add(id(tree))
            waiting += [item for _, item in items]
    return False


def tensors_in(tree: Any) -> list[Any]:
    """The tensors in `tree`, in `map_tensors`' order."""
    tensors: list[Named] = []
    outline(tree, tensors)
    return tensors


def outline(tree: Any, tensors: list[Named]) -> object:
    """`tree` as a key, with specs for its tensors, which are appended in `map_tensors`' order."""
    if isinstance(tree, Named):
        tensors.append(tree)
        return tree._spec
    if (items := children(tree)) is None:
        # The two zeros are equal, but lie on either side of a pole or a branch cut.
        may_be_zero = type(tree) is complex or (type(tree) is float and not tree)
        return type(tree), repr(tree) if may_be_zero else tree
    return type(tree), *[(key, outline(item, tensors)) for key, item in items]


def type_outline(tree: Any) -> object:
    """An `outline` of what an annotation can tell: a leaf's class stands for its value."""
    if isinstance(tree, Named):
        return tree._spec
    kind = type(tree)
    if kind in PLAIN:
        return kind
    if isinstance(tree, type):
        return type, tree
    if kind is tuple or kind is list:
        return kind, *map(type_outline, tree)
    return kind, *[(key, type_outline(item)) for key, item in entries(tree) or ()]
