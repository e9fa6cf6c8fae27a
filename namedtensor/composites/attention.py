"""Scaled dot-product attention, as one function that a device's own kernel can replace."""

import math

from ..core.expr import Expr
from ..core.primitives.casts import cast, convert, narrow, widen
from ..core.primitives.contraction import contract
from ..core.primitives.pointwise import where
from ..core.primitives.sources import positions
from .dropout import dropout
from .softmax import softmax


def attention(
    q: Expr,
    k: Expr,
    v: Expr,
    *,
    causal: bool,
    scale: Expr | None,
    mask: Expr | None,
    bias: Expr | None,
    dropping: tuple[Expr, Expr] | None,
) -> Expr:
    """`softmax(q kᵀ scale + bias) v`, where a query that may attend to nothing gives zeros.

        q  [*batch, *group, queries, width]      the queries of a group share their keys and values
        k  [*batch, keys, width]
        v  [*batch, keys, values]                the result is [*batch, *group, queries, values]

    The three share a dtype. `mask` (True attends) and `bias` broadcast against the scores,
    `[*batch, *group, queries, keys]`. `causal` aligns the last query with the last key. `scale` is
    a Python number, by default `width ** -0.5`, and `dropping` is `dropout`'s rate and key.
    """
    batch, rows = list(range(k.rank - 2)), list(range(q.rank - 1))
    scores = widen(contract(q, [*rows, "width"], k, [*batch, "key", "width"], [*rows, "key"]))
    if scale is None:
        scores = scores * max(q.shape[-1], 1) ** -0.5
    else:
        scores = scores * convert(scale, scores.dtype, q.device)
    if bias is not None:
        scores = scores + cast(bias, scores.dtype)
    queries, keys = square = scores.shape[-2:]
    if causal and queries > 1:
        earlier = positions(square, 1, q.device) <= positions(square, 0, q.device) + keys - queries
        mask = earlier if mask is None else mask & earlier
    if mask is not None:
        scores = where(mask, scores, -math.inf)
    weights = softmax(scores, scores.rank - 1)
    if dropping is not None:
        weights = dropout(weights, *dropping)
    weights = narrow(weights, v.dtype)
    return contract(weights, [*rows, "key"], v, [*batch, "key", "value"], [*rows, "value"])
