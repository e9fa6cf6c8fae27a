"""Softmax and its relatives, safe for huge values and for rows that are all minus infinity."""

import math

import numpy as np

from ..backends import numpy_dtype
from ..core.expr import Expr
from ..core.primitives.casts import cast
from ..core.primitives.pointwise import chain, equal, exp, log, maximum, where
from ..core.primitives.reductions import largest, total
from ..core.primitives.sequential import cumsum
from ..core.primitives.sorting import sort
from ..core.primitives.sources import constant, positions
from ..core.primitives.views import differentiated


def peak_of(x: Expr, axes: tuple[int, ...]) -> Expr:
    """What to subtract before `exp`: the maximum, but finite where all there is, is -inf."""
    if not x.size:
        return constant(0, x)
    return maximum(largest(x, axes, keep=True), float(np.finfo(numpy_dtype(x.dtype)).min))


def mass_of(shifted: Expr, axes: tuple[int, ...]) -> Expr:
    """The sum of `exp`. The peak alone gives 1, so only a fully masked row is raised to 1."""
    return maximum(total(exp(shifted), axes, keep=True), 1)


def through_softmax(grad: Expr, shares: Expr, axes: tuple[int, ...]) -> Expr:
    """The gradient of the logits, from that of their softmax."""
    return chain(grad - total(chain(grad, shares), axes, keep=True), shares)


@differentiated(lambda grad, out, x, axes: through_softmax(grad, out, axes))
def _shares(x: Expr, axes: tuple[int, ...]) -> Expr:
    shifted = x - peak_of(x, axes)
    return exp(shifted) * (1 / mass_of(shifted, axes))


def softmax(x: Expr, axis: int) -> Expr:
    """Probabilities along `axis`. A fully masked row gives zeros."""
    return _shares(x, (axis,))


@differentiated(lambda grad, out, x, axis: grad - chain(total(grad, (axis,), keep=True), exp(out)))
def log_softmax(x: Expr, axis: int) -> Expr:
    """The logarithm of `softmax`, without underflow."""
    shifted = x - peak_of(x, (axis,))
    return shifted - log(mass_of(shifted, (axis,)))


# `exp(x - out)` would be quicker, but is wrong once `out` is too large to hold the logarithm.
@differentiated(lambda grad, out, x, axes: chain(grad, _shares(x, axes)))
def logsumexp(x: Expr, axes: tuple[int, ...]) -> Expr:
    """`log(sum(exp(x)))`, with the axes kept at size 1."""
    peak = peak_of(x, axes)
    peak = where(equal(peak, math.inf), 0, peak)
    return peak + log(total(exp(x - peak), axes, keep=True))


def _sparsemax_gradient(grad: Expr, out: Expr, x: Expr, axis: int) -> Expr:
    support = out > 0
    size = maximum(total(cast(support, x.dtype), (axis,), keep=True), 1)
    return where(support, grad - total(where(support, grad, 0), (axis,), keep=True) / size, 0)


@differentiated(_sparsemax_gradient)
def sparsemax(x: Expr, axis: int) -> Expr:
    """The nearest probabilities along `axis` (Martins and Astudillo, 2016), or zeros if masked."""
    if not x.size:
        return x
    shifted = x - peak_of(x, (axis,))
    counts = cast(positions(x.shape, axis, x.device) + 1, x.dtype)
    # The k largest would sum to 1 above one level for each k, and the highest level is the one.
    levels = (cumsum(sort(shifted, axis, descending=True), axis) - 1) / counts
    return maximum(shifted - maximum(largest(levels, (axis,), keep=True), -1), 0)
