"""Gradients laid end to end, so that they travel in a few large messages."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..compiler.eager import ENGINE
from ..core.expr import Expr, Spec
from ..core.function import Function
from ..core.primitives.casts import cast
from ..core.primitives.indexing import Window, update, window
from ..core.primitives.sources import full
from ..core.primitives.views import reshape
from ..dtypes import Float32, Float64
from ..named.layout import Layout
from .exchanges import claim_of
from .link import Claim

CALL = "average_gradients()"
MOST_ELEMENTS = 1 << 23
"""A message of 32 MB costs far more than its latency, and larger ones would only hold memory."""


class Bucket(NamedTuple):
    """Which parameters travel together, and the functions to and from their flat array."""

    positions: Sequence[int]
    spec: Spec
    pack: Function
    unpack: Function


def _bucket(positions: Sequence[int], specs: Sequence[Spec], ranks: int) -> Bucket:
    sizes = [math.prod(spec.shape) for spec in specs]
    windows = [{0: Window(*x)} for x in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)]
    flat = Spec((sum(sizes),), Float64 if specs[0].dtype is Float64 else Float32, specs[0].device)

    def pack(*gradients: Expr) -> Expr:
        packed = full(0, flat)
        for place, gradient in zip(windows, gradients, strict=True):
            packed = update(packed, place, reshape(cast(gradient, flat.dtype), (gradient.size,)))
        return packed

    def unpack(summed: Expr) -> list[Expr]:
        return [
            cast(reshape(window(summed, place), spec.shape) * (1 / ranks), spec.dtype)
            for place, spec in zip(windows, specs, strict=True)
        ]

    packing = Function.trace(CALL, pack, specs, ENGINE)
    return Bucket(positions, flat, packing, Function.trace(CALL, unpack, (flat,), ENGINE))


@functools.lru_cache(64)
def plan(
    layouts: tuple[Layout, ...], present: tuple[bool, ...], ranks: int
) -> tuple[Claim, list[Bucket]]:
    """The claim to average these parameters' gradients, and the buckets that they fill."""
    labels = [f"parameter {i}" for i in range(len(layouts))]
    gradients = tuple(
        f"{'a' if has else 'no'} gradient for {label}, {layout.token}"
        for label, layout, has in zip(labels, layouts, present, strict=True)
    )
    claim = claim_of(CALL, zip(labels, layouts, strict=True), ordered=True)
    members: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for position in itertools.compress(range(len(layouts)), present):
        shape, dtype, device = layouts[position].spec
        positions, room = filling.get((dtype, device), ([], -1))
        if math.prod(shape) > room:
            positions, room = [], MOST_ELEMENTS
            members.append(positions)
        positions.append(position)
        filling[dtype, device] = positions, room - math.prod(shape)
    buckets = [_bucket(each, [layouts[i].spec for i in each], ranks) for each in members]
    return claim._replace(gradients=gradients), buckets
