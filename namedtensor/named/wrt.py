"""What a gradient can be asked for: a pytree's tensors, and the parameters of its modules."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .. import rules
from ..errors import GradientError
from .base import AnyTensor, Named
from .pytree import children, map_tensors
from .state import register


class Weighted:
    """A module, as far as gradients need to know one."""

    __slots__ = ()

    def named_parameters(self) -> list[tuple[str, AnyTensor]]:
        """Each parameter once, with its key."""
        raise NotImplementedError

    def _held(self) -> list[AnyTensor]:
        raise NotImplementedError


class Target(NamedTuple):
    """A tensor in a pytree, and how a message names it."""

    name: str
    tensor: AnyTensor
    in_module: bool = False


def targets_in(tree: Any, name: str) -> list[Target]:
    """The tensors of `tree`, which is called `name`, in `with_targets`' order."""
    if (
        not (found := [*_targets(tree, name)])
        and children(tree) is None
        and not isinstance(tree, Weighted)
    ):
        raise GradientError(f"{name} is {rules.describe(tree)}, which holds no tensor.")
    return found


def _targets(tree: Any, name: str) -> Iterator[Target]:
    if isinstance(tree, Named):
        yield Target(name, tree)  # type: ignore[arg-type]
    elif isinstance(tree, Weighted):
        yield from (Target(f"{name}.{key}", x, True) for key, x in tree.named_parameters())
    elif (items := children(tree)) is not None:
        for key, item in items:
            label = getattr(tree, "_fields", {key: key})[key]
            is_field = isinstance(label, str) and not isinstance(tree, dict)
            yield from _targets(item, f"{name}.{label}" if is_field else f"{name}[{key!r}]")
    elif callable(tree) and isinstance(getattr(tree, "__wrapped__", None), Weighted):
        raise GradientError(
            f"{name} only wraps a module, as nt.compile(layer) does. Pass the module itself."
        )
    elif not (tree is None or isinstance(tree, int | str | type) or callable(tree)):
        # Passed through like a setting, its own value would be taken for its gradient.
        raise GradientError(
            f"{name} is {rules.describe(tree)}, and only tensors have gradients. "
            "Make it a tensor, or keep it elsewhere."
        )


def with_targets(tree: Any, tensors: Iterable[AnyTensor]) -> Any:
    """A copy of `tree` with these tensors in place of its targets. A module shares its buffers."""
    remaining = iter(tensors)

    def replaced(held: Any) -> Any:
        if isinstance(held, Named):
            return next(remaining)
        copies = {id(x): x for x in held._held()}
        for _, parameter in held.named_parameters():
            copies[id(parameter)] = next(remaining)
            register(copies[id(parameter)])
        return copy.deepcopy(held, copies)

    return map_tensors(replaced, tree, (Named, Weighted))
