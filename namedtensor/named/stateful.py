"""The base of all that can be saved and restored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .base import AnyTensor
from .loading import Loading, offered
from .state import snapshot


class Stateful:
    """What `nt.save` and `nt.restore` take: a module, an optimizer, a schedule or a generator."""

    __slots__ = ()

    def _tensors(self) -> dict[str, AnyTensor]:
        """The very tensors that are saved, by key. A shared one appears under each of its keys."""
        raise NotImplementedError

    def _adapt(self, loading: Loading, prefix: str) -> None:
        """Called before a load, to allow for keys that may differ. Ours begin with `prefix`."""

    def _loaded(self) -> None:
        """Called after those tensors have been loaded into."""

    def state_dict(self) -> dict[str, AnyTensor]:
        """A snapshot of the state, which later training never changes. It copies no memory."""
        return snapshot(self._tensors())

    def load_state_dict(self, state: Mapping[str, Any], *, by_position: bool = False) -> None:
        """Take the values of a snapshot, aligned by name: all of them, or on an error none.

        With `by_position`, the values may be arrays, whose axes are in the order of our dims.
        """
        if not isinstance(state, Mapping):
            raise TypeError(
                f"load_state_dict() takes a dict of tensors, not a {type(state).__name__}. "
                "Pass what state_dict() gave, or read a file with nt.restore(path, state)."
            )
        sources = {key: offered(value) for key, value in state.items()}
        loading = Loading("load_state_dict()", self._tensors(), sources, by_position)
        self._adapt(loading, "")
        loading.afterwards.append(self._loaded)
        loading.commit()
