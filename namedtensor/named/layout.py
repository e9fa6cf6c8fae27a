"""Layouts: all that is known of a tensor apart from its values, as one object to key plans on."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from ..core.expr import Spec
from ..dims import Dim
from ..rules import Dims, TensorType


class Layout:
    """Names, sizes, dtype and device. Layouts are interned, so a lookup hashes one pointer."""

    def __init__(self, dims: Dims, spec: Spec, cut: bool = False, token: Any = None) -> None:
        assert len(dims) == len(spec.shape), (dims, spec)
        self.dims = dims
        self.spec = spec
        self.cut = cut
        """The tensor was cut from another, so a write to it would be lost."""
        self.token = TensorType(spec.dtype, dims) if token is None else token
        """What a rule sees."""

    @functools.cached_property
    def shape(self) -> tuple[Dim, ...]:
        """The dims with their sizes."""
        return tuple(dim(size) for dim, size in zip(self.dims, self.spec.shape, strict=True))

    @functools.cached_property
    def sizes(self) -> dict[type[Dim], Dim]:
        """Each dim with its size, by name."""
        return dict(zip(self.dims, self.shape, strict=True))


_interned: weakref.WeakValueDictionary[object, Layout] = weakref.WeakValueDictionary()


def layout_of(dims: Dims, spec: Spec, cut: bool = False) -> Layout:
    """The one layout with these properties."""
    key = dims, spec, cut
    layout = _interned.get(key)
    if layout is None:
        layout = _interned[key] = Layout(dims, spec, cut)
    return layout
