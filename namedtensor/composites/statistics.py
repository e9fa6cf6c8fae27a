"""Reductions that are built from sums and extremes."""

import math
from collections.abc import Sequence

from ..core.expr import Expr, Spec
from ..core.primitives.casts import cast, narrow, widen
from ..core.primitives.indexing import Window, window
from ..core.primitives.pointwise import equal, not_equal, power, sqrt, where
from ..core.primitives.reductions import largest, multiplied, reduced_shape, smallest, total
from ..core.primitives.sources import full
from ..core.primitives.views import differentiated, reshape, with_gradient
from ..dtypes import Bool


def count(x: Expr, axes: Sequence[int]) -> int:
    """How many elements a reduction over `axes` combines."""
    return math.prod(x.shape[axis] for axis in axes)


def mean(x: Expr, axes: Sequence[int], keep: bool = False) -> Expr:
    """The average over `axes`."""
    return total(x, axes, keep) / count(x, axes)


def variance(x: Expr, axes: Sequence[int], correction: float = 0, keep: bool = False) -> Expr:
    """The squared deviations from the mean, summed and divided by their count less `correction`."""
    centred = x - mean(x, axes, keep=True)
    return total(centred * centred, axes, keep) / max(count(x, axes) - correction, 0)


@differentiated(lambda grad, out, x: where(not_equal(out, 0), grad * 0.5 / _nonzero(out), 0))
def root(x: Expr) -> Expr:
    """`sqrt`, with gradient 0 at 0, as a length or a spread needs."""
    return sqrt(x)


def _nonzero(x: Expr) -> Expr:
    return where(equal(x, 0), 1, x)


def _of_nothing(value: float, x: Expr, axes: Sequence[int]) -> Expr:
    return full(value, Spec(reduced_shape(x.shape, tuple(axes), keep=False), x.dtype, x.device))


def norm(x: Expr, axes: Sequence[int], p: float = 2) -> Expr:
    """The `p`-norm over `axes`, with gradient 0 at 0."""
    if p == 2:
        return root(total(x * x, axes))
    if p == 1 or not count(x, axes):
        return total(abs(x), axes)
    if p == math.inf:
        return largest(abs(x), axes)
    return _zero_safe_power(total(_zero_safe_power(abs(x), p), axes), 1 / p)


def _zero_safe_power(x: Expr, exponent: float) -> Expr:
    return where(not_equal(x, 0), power(_nonzero(x), exponent), 0)


def product(x: Expr, axes: Sequence[int]) -> Expr:
    """The product over `axes`."""
    if not count(x, axes):
        return total(x, axes) + 1
    halved = _product_by_halves(widen(x), axes)
    if x.device != "cpu":
        return narrow(halved, x.dtype)
    return narrow(with_gradient(multiplied(widen(x), axes), _passed_on, [halved]), x.dtype)


def _passed_on(grad: Expr, out: Expr, same: Expr) -> Expr:
    return grad


def _product_by_halves(x: Expr, axes: Sequence[int]) -> Expr:
    """Its gradient needs no division, so that of a zero is exact."""
    partial = x
    for axis in sorted(axes):
        left_over = []
        while (size := partial.shape[axis]) > 1:
            half = size // 2
            left_over += [window(partial, {axis: Window(size - 1, 1)})] * (size % 2)
            first, second = (window(partial, {axis: Window(at, half)}) for at in (0, half))
            partial = first * second
        partial = math.prod(left_over, start=partial)
    return reshape(partial, reduced_shape(x.shape, tuple(axes), keep=False))


def truth(x: Expr) -> Expr:
    """Where `x` is not zero."""
    return x if x.dtype is Bool else not_equal(x, 0)


def any_of(x: Expr, axes: Sequence[int]) -> Expr:
    """Whether any element over `axes` is not zero."""
    return largest(truth(x), axes) if x.size else _of_nothing(False, cast(x, Bool), axes)


def all_of(x: Expr, axes: Sequence[int]) -> Expr:
    """Whether no element over `axes` is zero."""
    return smallest(truth(x), axes) if x.size else _of_nothing(True, cast(x, Bool), axes)
