"""Scaled dot-product attention, as one function that a device's own kernel can replace."""

import functools
import math
from collections.abc import Callable, Sequence

from ..core.autograd.vjp import reverse, varying_with
from ..core.ir import Expr, Graph, placeholder
from ..core.primitives.attention import attend, attend_gradient
from ..core.primitives.casts import cast, convert, narrow, widen
from ..core.primitives.contraction import contract
from ..core.primitives.creation import full, positions
from ..core.primitives.pointwise import where
from ..core.primitives.views import reshape, with_vjp
from ..dtypes import HALVES
from .activations import softmax
from .random import dropout
from .statistics import any_of

# With fewer, the scores are small, and planning a kernel for each new length costs more than them.
_FEWEST_QUERIES = 64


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
    plain = mask is None and bias is None and dropping is None
    square = not causal or q.shape[-2] == k.shape[-2]
    large = q.shape[-2] >= _FEWEST_QUERIES and q.size and v.size
    if q.device != "cpu" and q.dtype in HALVES and plain and square and large:
        fused = _by_cudnn(q, k, v, causal, scale)
        if fused is not None:
            return fused
    return _composed(q, k, v, causal, scale, mask, bias, dropping)


def _composed(
    q: Expr,
    k: Expr,
    v: Expr,
    causal: bool,
    scale: Expr | None = None,
    mask: Expr | None = None,
    bias: Expr | None = None,
    dropping: tuple[Expr, Expr] | None = None,
) -> Expr:
    batch, rows = list(range(k.rank - 2)), list(range(q.rank - 1))
    if mask is not None:
        # Padding may hold NaN, which a weight of 0 would not clear.
        full_rank = reshape(mask, (1,) * (q.rank - mask.rank) + mask.shape)
        used = any_of(full_rank, rows[len(batch) :])
        k, v = (where(reshape(used, (*used.shape, 1)), x, 0) for x in (k, v))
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


def _by_cudnn(q: Expr, k: Expr, v: Expr, causal: bool, scale: Expr | None) -> Expr | None:
    from ..compiler.cuda import cudnn, device

    shape, batch = (*q.shape[:-1], v.shape[-1]), math.prod(k.shape[:-3])
    if scale is not None:  # cuDNN's own is fixed when it plans.
        q = q * (convert(scale, q.dtype, q.device) * q.shape[-1] ** 0.5)
    q, k, v = (
        reshape(x, (batch, math.prod(x.shape[:-2]) // batch, *x.shape[-2:])) for x in (q, k, v)
    )
    [*map(int, (*q.shape, *k.shape, *v.shape))]  # cuDNN is asked of numbers, not of symbols.
    operations = cudnn.attention_of(q, k, v, causal)
    if not operations or not device.offers(q.device, *operations):
        return None
    result, kept = attend(q, k, v, causal)
    return reshape(with_vjp(result, _vjp, (q, k, v, kept), causal), shape)


def _vjp(
    grad: Expr, out: Expr, q: Expr, k: Expr, v: Expr, kept: Expr, causal: bool
) -> tuple[Expr, ...]:
    return tuple(
        with_vjp(x, _higher_vjp, (q, k, v, grad), causal, i)
        for i, x in enumerate(attend_gradient(q, k, v, kept, grad, causal))
    )


def _higher_vjp(
    seed: Expr, out: Expr, q: Expr, k: Expr, v: Expr, grad: Expr, causal: bool, which: int
) -> tuple[Expr, ...]:
    """cuDNN has none, so it is that of the composed form's gradient."""

    def first(*arrays: Expr) -> Expr:
        return _pulled(functools.partial(_grouped, causal), arrays[:3], arrays[3])[which]

    return _pulled(first, (q, k, v, grad), seed)


def _grouped(causal: bool, q: Expr, k: Expr, v: Expr) -> Expr:
    groups = reshape(q, (*k.shape[:2], q.shape[1] // k.shape[1], *q.shape[2:]))
    return reshape(_composed(groups, k, v, causal), (*q.shape[:3], v.shape[3]))


def _pulled(function: Callable[..., Expr], arrays: Sequence[Expr], seed: Expr) -> tuple[Expr, ...]:
    """The gradient of each array, given that of `function(*arrays)`."""
    inputs, given = [placeholder(x.spec) for x in arrays], placeholder(seed.spec)
    graph = Graph(inputs, [function(*inputs)])
    grads = reverse(graph, [(graph.outputs[0], given)], varying_with(graph, graph.inputs))
    found = [grads.get(x, full(0, x.spec)) for x in graph.inputs]
    return tuple(Graph([*graph.inputs, given], found).inline([*arrays, seed]))
