"""Finding the tensors in nested tuples, lists, dicts and dataclasses, and putting others back."""

import copy
from collections.abc import Callable
from typing import Any

from .base import Named


def _fields(tree: Any) -> dict[str, Any] | None:
    if not hasattr(type(tree), "__dataclass_fields__"):
        return None
    import dataclasses  # Whoever made one has paid for this already.

    return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}


def map_tensors(change: Callable[[Any], Any], tree: Any, kind: type = Named) -> Any:
    """A copy of `tree` with `change` applied to each tensor, or to each value of another `kind`."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, tuple | list):
        items = [map_tensors(change, item, kind) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    if isinstance(tree, dict):
        mapping = copy.copy(tree)
        mapping.update({key: map_tensors(change, item, kind) for key, item in tree.items()})
        return mapping
    if fields := _fields(tree):
        changed = {name: map_tensors(change, item, kind) for name, item in fields.items()}
        if any(changed[name] is not item for name, item in fields.items()):
            tree = copy.copy(tree)
            for name, item in changed.items():
                object.__setattr__(tree, name, item)
    return tree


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
    if isinstance(tree, tuple | list):
        return type(tree), *[outline(item, tensors) for item in tree]
    items = tree if isinstance(tree, dict) else _fields(tree)
    if items is not None:
        return type(tree), *[(key, outline(item, tensors)) for key, item in items.items()]
    return type(tree), tree
