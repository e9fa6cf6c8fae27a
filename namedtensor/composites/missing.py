"""Reductions of floats that take NaN for a missing value. Those that take axes keep them."""

import math
from collections.abc import Sequence

from ..core.ir import Expr, Shape
from ..core.primitives.casts import cast, widen
from ..core.primitives.pointwise import equal, refuse, sqrt, where
from ..core.primitives.reductions import (
    ArgReduction,
    Reduction,
    argmax,
    neutral,
    reduce_max,
    reduce_min,
    reduce_sum,
)
from ..core.primitives.running import Accumulation, cummax
from ..core.primitives.views import custom_vjp, detach, reshape
from ..dtypes import Float64, Int32, Int64
from . import statistics


def present(x: Expr) -> Expr:
    """Where `x` is not NaN."""
    return equal(x, x)


def filled(x: Expr, value: Expr | float) -> Expr:
    """`x` with `value` in place of NaN."""
    return where(present(x), x, value)


def count(x: Expr, axes: Sequence[int]) -> Expr:
    """How many elements over `axes` are present, in integers as wide as `x` if those will do."""
    is_wide = x.dtype is Float64 or statistics.count(x, axes) >= 1 << 31
    return reduce_sum(cast(present(x), Int64 if is_wide else Int32), axes, keep=True)


def mean(x: Expr, axes: Sequence[int]) -> Expr:
    """The average, or NaN if nothing is present."""
    total = reduce_sum(filled(widen(x), 0), axes, keep=True)
    return total / cast(count(x, axes), total.dtype)


def _deviations(x: Expr, axes: Shape) -> Expr:
    """From the mean, in Float64. Those of missing values, and of equal ones, are 0."""
    wide, size = cast(x, Float64), cast(count(x, axes), Float64)
    # Float64 sums equal values of a shorter dtype exactly. Its own leave an error to take off.
    for _ in range(1 + (x.dtype is Float64)):
        wide = wide - reduce_sum(where(present(x), wide, 0), axes, keep=True) / size
    return where(present(x), wide, 0)


def _freedom(x: Expr, axes: Shape, correction: float) -> Expr:
    freedom = cast(count(x, axes), Float64) - correction
    return where(freedom > 0, freedom, math.nan)


def variance(x: Expr, axes: Shape, correction: float) -> Expr:
    """The variance, in Float64, or NaN unless more than `correction` elements are present."""
    deviations = _deviations(x, axes)
    return reduce_sum(deviations * deviations, axes, keep=True) / _freedom(x, axes, correction)


def standard_deviation(x: Expr, axes: Shape, correction: float) -> Expr:
    """The square root of `variance`, even if that overflows, with gradient 0 at 0."""
    if x.dtype is not Float64:
        return statistics.root(variance(x, axes, correction))
    return statistics.norm(_deviations(x, axes), axes) / sqrt(_freedom(x, axes, correction))


def _extreme_vjp(grad: Expr, out: Expr, x: Expr, axes: Shape, reduction: Reduction) -> Expr:
    wins = equal(x, out)
    return where(wins, grad / reduce_sum(cast(wins, x.dtype), axes, keep=True), 0)


@custom_vjp(_extreme_vjp)
def extreme(x: Expr, axes: Shape, reduction: Reduction) -> Expr:
    """The maximum or minimum, or NaN if nothing is present. Ties share the gradient."""
    found = reduction(filled(x, neutral(reduction, x.dtype)), axes, keep=True)
    return where(count(x, axes) > 0, found, math.nan)


def position(x: Expr, axis: int, find: ArgReduction) -> Expr:
    """`argmax` or `argmin` among what is present, without the axis."""
    best = detach(extreme(x, (axis,), reduce_max if find is argmax else reduce_min))
    found = argmax(cast(equal(x, best), Int32), axis)
    message = "a row holds nothing but NaN, so skipna leaves no position. Drop or fill it first."
    return refuse(found, reshape(~present(best), found.shape), message, ValueError)


def running_extreme(x: Expr, axis: int, accumulate: Accumulation) -> Expr:
    """`cummax` or `cummin`, which is NaN until something is present."""
    found = accumulate(filled(x, -math.inf if accumulate is cummax else math.inf), axis)
    return where(cummax(present(x), axis), found, math.nan)
