"""Softmax and its relatives, safe for huge values and for rows that are all minus infinity."""

import math

from ..core.expr import Expr
from ..core.primitives.pointwise import equal, exp, log, maximum, where
from ..core.primitives.reductions import largest, total
from ..core.primitives.sources import constant
from ..core.primitives.views import differentiated


def _peak(x: Expr, axes: tuple[int, ...]) -> Expr:
    """What to subtract before `exp`: the maximum, or 0 where there is nothing above -inf."""
    if not x.size:
        return constant(0, x)
    peak = largest(x, axes, keep=True)
    return where(equal(peak, -math.inf), 0, peak)


def _mass(shifted: Expr, axes: tuple[int, ...]) -> Expr:
    """The sum of `exp`. The peak alone gives 1, so only a fully masked row is raised to 1."""
    return maximum(total(exp(shifted), axes, keep=True), 1)


@differentiated(lambda grad, out, x, axis: out * (grad - total(grad * out, (axis,), keep=True)))
def softmax(x: Expr, axis: int) -> Expr:
    """Probabilities along `axis`. A fully masked row gives zeros."""
    shifted = x - _peak(x, (axis,))
    return exp(shifted) * (1 / _mass(shifted, (axis,)))


@differentiated(lambda grad, out, x, axis: grad - exp(out) * total(grad, (axis,), keep=True))
def log_softmax(x: Expr, axis: int) -> Expr:
    """The logarithm of `softmax`, without underflow."""
    shifted = x - _peak(x, (axis,))
    return shifted - log(_mass(shifted, (axis,)))


@differentiated(lambda grad, out, x, axes: grad * exp(x - where(equal(out, -math.inf), 0, out)))
def logsumexp(x: Expr, axes: tuple[int, ...]) -> Expr:
    """`log(sum(exp(x)))`, with the axes kept at size 1."""
    peak = _peak(x, axes)
    peak = where(equal(peak, math.inf), 0, peak)
    return peak + log(total(exp(x - peak), axes, keep=True))
