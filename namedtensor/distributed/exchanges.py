"""Exchanges as operations on values, in the same order on every rank, compiled or not.

A compiler may reorder, merge or drop operations, and ranks that did so differently would hang or
mix up their messages. So an exchange is never recorded: it runs what has been recorded, and then
itself. A frozen function cannot stop, so there each exchange takes a token from the one before and
gives one to the next, and the last token outlives the function.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ..backends import Backend
from ..compiler.eager import ENGINE
from ..core.expr import Expr, Kernel, Primitive, Spec
from ..core.function import Function
from ..core.mode import outside
from ..core.values import Cell, Value, read, revealed, run, value_of
from ..core.writing import write
from ..dims import full_name, listed
from ..dtypes import Int64
from ..named.base import AnyTensor
from ..named.creation import zeros
from ..named.layout import Layout
from ..named.state import frozen_recording
from .link import Claim, Kind, Link


def _exchange(backend: Backend, expr: Expr) -> Kernel:
    link, kind, claim = expr.params
    return lambda array, token: link.exchange(kind, claim, expr.device, array)


EXCHANGE = Primitive("exchange", _exchange, has_effect=True)
"""operands: the array, and a token. params: the link, the kind of exchange and the claim."""

AFTER = Primitive("after", lambda backend, expr: lambda token, array: token + 1)
"""operands: a token, and an array that must be computed before the next token is."""


@functools.cache
def _token() -> AnyTensor:
    return outside(lambda: zeros(dtype=Int64))


@functools.lru_cache(256)
def _in_turn(link: Link, kind: Kind, claim: Claim, spec: Spec) -> Function:
    def body(x: Expr, token: Expr) -> tuple[Expr, Expr]:
        shape = (link.size, *x.shape) if kind == "gather" else x.shape
        result = Expr(EXCHANGE, (x, token), (link, kind, claim), shape, x.dtype, x.device)
        return result, Expr(AFTER, (token, result), (), *token.spec)

    return Function.trace(claim.call, body, (spec, _token()._layout.spec), ENGINE)


def exchange(link: Link, kind: Kind, claim: Claim, cell: Cell, spec: Spec) -> Value:
    """`Link.exchange` on what a cell holds."""
    frozen = frozen_recording()
    if frozen is None:
        return value_of(link.exchange(kind, claim, spec.device, revealed(cell)))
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
    exchange(link, "check", claim, token, token._layout.spec._replace(device=device))


def claim_of(call: str, layouts: Iterable[tuple[str, Layout]], *, ordered: bool = False) -> Claim:
    """The claim to send tensors of these layouts, each with a label for errors."""
    described = []
    for label, layout in layouts:
        shape = layout.shape if ordered else sorted(layout.shape, key=lambda x: full_name(type(x)))
        names = ", ".join(full_name(type(dim)).replace("__main__.", "") for dim in shape)
        facts = f"[{names}]", listed(shape), layout.spec.dtype, layout.spec.device.partition(":")[0]
        described.append((label, *(f"{fact} for {label}" for fact in facts)))
    return Claim(call, *zip(*described, strict=True))
