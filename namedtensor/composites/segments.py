"""Reductions over groups. `ids` has the leading axes of `x`, and puts each row in one of `n`."""

import math

import numpy as np

from ..backends import numpy_dtype
from ..core.ir import ArraySpec, Expr
from ..core.primitives.casts import cast
from ..core.primitives.creation import full, positions
from ..core.primitives.indexing import SCATTER, Scattering, gather, scatter
from ..core.primitives.pointwise import chain, equal, exp, maximum, not_equal, where
from ..core.primitives.reductions import neutral, reduce_max
from ..core.primitives.sorting import along, argsort
from ..core.primitives.views import custom_vjp, reshape
from ..dtypes import Float64, Floating, Int64


def _for_each_group(x: Expr, ids: Expr, n: int) -> ArraySpec:
    return x.spec._replace(shape=(n, *x.shape[ids.rank :]))


def total(x: Expr, ids: Expr, n: int) -> Expr:
    """The sums, as Int64 or Float64: added one by one, a long Float32 sum would drift."""
    wide = cast(x, Float64 if issubclass(x.dtype, Floating) else Int64)
    return scatter(full(0, _for_each_group(wide, ids, n)), [ids], wide, add=True)


def sizes(x: Expr, ids: Expr, n: int) -> Expr:
    """How many rows each group has, ready to broadcast against `total`."""
    shape = ids.shape + (1,) * (x.rank - ids.rank)
    return total(full(1, ArraySpec(shape, Int64, x.device)), ids, n)


def _largest_last(base: Expr, x: Expr, ids: Expr) -> Expr:
    """Write the values in ascending order, where the last one stays. Any device can do that."""
    width = math.prod(base.shape[1:])
    rows = reshape(x, (ids.size, width))
    order = argsort(rows, 0)
    places = [gather(reshape(ids, (ids.size,)), [order]), positions(rows.shape, 1, x.device)]
    written = scatter(reshape(base, (base.shape[0], width)), places, gather(rows, along(order, 0)))
    return reshape(written, base.shape)


def _largest_vjp(grad: Expr, out: Expr, x: Expr, ids: Expr, n: int) -> Expr:
    wins = equal(x, gather(out, [ids])) | not_equal(x, x)
    ties = cast(total(wins, ids, n), x.dtype)
    return where(wins, gather(grad / maximum(ties, 1), [ids]), 0)


@custom_vjp(_largest_vjp)
def largest(x: Expr, ids: Expr, n: int) -> Expr:
    """The maxima, or the lowest value there is for an empty group. Ties share the gradient."""
    base = full(neutral(reduce_max, x.dtype), _for_each_group(x, ids, n))
    if issubclass(x.dtype, Floating):
        x = x + 0  # No -0.0 is left, whose tie with 0.0 each kernel would settle its own way.
    if x.device != "cpu":
        return _largest_last(base, x, ids)
    return Expr(SCATTER, (base, x, ids), Scattering(add=False, largest=True), *base.spec)


def _softmax_vjp(grad: Expr, out: Expr, x: Expr, ids: Expr, n: int) -> Expr:
    return chain(grad - gather(cast(total(chain(grad, out), ids, n), x.dtype), [ids]), out)


@custom_vjp(_softmax_vjp)
def softmax(x: Expr, ids: Expr, n: int) -> Expr:
    """Probabilities within each group. One that is all minus infinity gives zeros."""
    peak = maximum(largest(x, ids, n), float(np.finfo(numpy_dtype(x.dtype)).min))
    weights = exp(x - gather(peak, [ids]))
    return weights * gather(cast(1 / maximum(total(weights, ids, n), 1), x.dtype), [ids])
