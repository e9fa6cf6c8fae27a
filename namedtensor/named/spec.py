"""Layouts: all that is known of a tensor apart from its values, as one object to key plans on."""

from __future__ import annotations

import math
from typing import Any

from ..cache import WeakTable, remembered
from ..core.ir import Spec
from ..dims import Dim
from ..errors import SizeError
from ..rules import Dims, TensorType

_MOST_DIMS = 24
"""NumPy and CuPy allow 64, and an operation's intermediate values may need more than its own."""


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
        self.token_key = (TensorType, spec.dtype, dims) if token is None else token

    @remembered
    def shape(self) -> tuple[Dim, ...]:
        """The dims with their sizes."""
        return tuple(dim(size) for dim, size in zip(self.dims, self.spec.shape, strict=True))

    @remembered
    def sizes(self) -> dict[type[Dim], Dim]:
        """Each dim with its size, by name."""
        return dict(zip(self.dims, self.shape, strict=True))


_interned: WeakTable[object, Layout] = WeakTable()


def _require_possible(spec: Spec) -> None:
    if len(spec.shape) > _MOST_DIMS:
        raise SizeError(
            f"a tensor has at most {_MOST_DIMS} dims, not {len(spec.shape)}. Merge some."
        )
    if math.prod(filter(None, spec.shape)) >= 1 << 60:
        raise SizeError(f"the sizes {spec.shape} make too many elements to address. Check them.")


def layout_of(dims: Dims, spec: Spec, cut: bool = False) -> Layout:
    """The one layout with these properties."""
    key = dims, spec, cut
    layout = _interned.find(key)
    if layout is None:
        _require_possible(spec)
        _interned.add(key, layout := Layout(dims, spec, cut))
    return layout
