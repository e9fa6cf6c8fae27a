"""Collectives as operations on values, in the same order on every rank, compiled or not.

A compiler may reorder, merge or drop operations, and ranks that did so differently would hang or
mix up their messages. So an exchange is never recorded: it runs what has been recorded, and then
itself. A frozen function cannot stop, so there each exchange takes a token from the one before and
gives one to the next, and the last token outlives the function.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..backends import Backend
from ..compiler.eager import ENGINE
from ..core.function import Function
from ..core.ir import ArraySpec, Expr, Kernel, Primitive, Several
from ..core.mode import outside
from ..core.primitives.casts import cast
from ..core.primitives.creation import full
from ..core.primitives.indexing import Window, update, window
from ..core.primitives.views import reshape
from ..core.values import Cell, Value, materialize, read, run, value_of
from ..core.writing import write
from ..dims import full_name, listed
from ..dtypes import Float32, Float64, Int64
from ..named.base import AnyTensor
from ..named.ops.creation import zeros
from ..named.spec import TensorSpec
from ..named.state import frozen_recording
from .link import Claim, Kind, Link


class _Exchange(NamedTuple):
    link: Link
    kind: Kind
    claim: Claim


def _exchange(backend: Backend, expr: Expr) -> Kernel:
    link, kind, claim = expr.params
    return lambda array, token: (link.exchange(kind, claim, expr.device, array), token + 1)


EXCHANGE = Primitive("exchange", _exchange, has_effect=True)
"""From an array and a token, to the result and the next token."""


@functools.cache
def _token() -> AnyTensor:
    return outside(lambda: zeros(dtype=Int64))


@functools.lru_cache(256)
def _in_turn(link: Link, kind: Kind, claim: Claim, spec: ArraySpec) -> Function:
    def body(x: Expr, token: Expr) -> tuple[Expr, ...]:
        shape = (link.size, *x.shape) if kind == "gather" else x.shape
        specs = x.spec._replace(shape=shape), token.spec
        return tuple(Several(EXCHANGE, (x, token), _Exchange(link, kind, claim), specs).outputs)

    return Function.trace(claim.call, body, (spec, _token()._spec.array), ENGINE)


def exchange(link: Link, kind: Kind, claim: Claim, cell: Cell, spec: ArraySpec) -> Value:
    """`Link.exchange` on what a cell holds."""
    frozen = frozen_recording()
    if frozen is None:
        return value_of(link.exchange(kind, claim, spec.device, materialize(cell)))
    if spec.device != "cpu":
        frozen.refuse(f"calls {claim.call} on a GPU", "Call it between two frozen functions.")
    token = _token()
    function = _in_turn(link, kind, claim, spec)
    result, following = run(function, read((cell, token)), (cell, token))
    write([token], [following])
    return result


def agree(link: Link, claim: Claim, device: str) -> None:
    """`Link.agree`, in its turn among the work of a device."""
    token = _token()
    exchange(link, "check", claim, token, token._spec.array._replace(device=device))


def claim_of(call: str, specs: Iterable[tuple[str, TensorSpec]], *, ordered: bool = False) -> Claim:
    """The claim to send tensors of these specs, each with a label for errors."""
    described = []
    for label, spec in specs:
        shape = spec.shape if ordered else sorted(spec.shape, key=lambda x: full_name(type(x)))
        names = ", ".join(full_name(type(dim)).replace("__main__.", "") for dim in shape)
        facts = f"[{names}]", listed(shape), spec.array.dtype, spec.array.device.partition(":")[0]
        described.append((label, *(f"{fact} for {label}" for fact in facts)))
    return Claim(call, *zip(*described, strict=True))


CALL = "average_gradients()"
MOST_ELEMENTS = 1 << 23
"""A message of 32 MB costs far more than its latency, and larger ones would only hold memory."""


class Bucket(NamedTuple):
    """Which parameters travel together, and the functions to and from their flat array."""

    positions: Sequence[int]
    spec: ArraySpec
    pack: Function
    unpack: Function


def _bucket(positions: Sequence[int], specs: Sequence[ArraySpec], ranks: int) -> Bucket:
    sizes = [math.prod(spec.shape) for spec in specs]
    windows = [{0: Window(*x)} for x in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)]
    flat = ArraySpec(
        (sum(sizes),), Float64 if specs[0].dtype is Float64 else Float32, specs[0].device
    )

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
    specs: tuple[TensorSpec, ...], present: tuple[bool, ...], ranks: int
) -> tuple[Claim, list[Bucket]]:
    """The claim to average these parameters' gradients, and the buckets that they fill."""
    labels = [f"parameter {i}" for i in range(len(specs))]
    gradients = tuple(
        f"{'a' if has else 'no'} gradient for {label}, {spec.aval}"
        for label, spec, has in zip(labels, specs, present, strict=True)
    )
    claim = claim_of(CALL, zip(labels, specs, strict=True), ordered=True)
    members: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for position in itertools.compress(range(len(specs)), present):
        shape, dtype, device = specs[position].array
        positions, room = filling.get((dtype, device), ([], -1))
        if math.prod(shape) > room:
            positions, room = [], MOST_ELEMENTS
            members.append(positions)
        positions.append(position)
        filling[dtype, device] = positions, room - math.prod(shape)
    buckets = [_bucket(each, [specs[i].array for i in each], ranks) for each in members]
    return claim._replace(gradients=gradients), buckets
