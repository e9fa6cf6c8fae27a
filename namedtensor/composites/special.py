"""Special functions as formulas, so that every device fuses them and computes them alike."""

import functools
import math
from collections.abc import Mapping, Sequence

from ..core import polynomials
from ..core.ir import Expr
from ..core.primitives.pointwise import (
    chain,
    equal,
    exp,
    log,
    log1p,
    maximum,
    rint,
    sqrt,
    where,
)
from ..core.primitives.views import custom_vjp
from .activations import sigmoid

LOG_ROOT_TAU = math.log(math.tau) / 2

BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
"""The Bernoulli numbers 2, 4, 6 and so on."""

# The positive root of digamma, in parts that Float32 and Float64 subtract without loss.
_ROOT = 1.4616321325302124, 1.2438149938918909e-08, 4.341643069426251e-25


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def _fit(x: Expr, tables: Mapping[int, Sequence[float]]) -> Expr:
    return _polynomial(x, tables[x.dtype.bits])


def _sin_pi(t: Expr) -> Expr:
    """`sin(pi * t)`, for `|t|` up to 1/2."""
    return t * _fit(t * t, polynomials.SIN_PI)


def _cot_pi(x: Expr) -> Expr:
    t = x - rint(x)
    return _sin_pi(0.5 - abs(t)) / _sin_pi(t)


def _lgamma(x: Expr) -> Expr:
    """For `x` above -1/2. Below 5/2 it is shifted to near 2, which keeps both roots exact."""
    is_far, z = x > 2.5, where(x < 0.5, x, where(x < 1.5, x - 1, x - 2))
    shifts = where(x < 0.5, abs(x * (x + 1)), where(x < 1.5, x, 1))
    logarithm, inverse = log(where(is_far, x, shifts)), 1 / x
    rest = _fit(inverse * inverse, polynomials.LGAMMA_FAR) * inverse + (LOG_ROOT_TAU - 0.5)
    near = z * _fit(z, polynomials.LGAMMA_NEAR) - logarithm
    return where(is_far, (x - 0.5) * (logarithm - 1) + rest, near)


def _digamma(x: Expr) -> Expr:
    """For `x` from 0. Below 3 the root is a factor, so that it is accurate there too."""
    is_low, inverse = x < 1, 1 / x
    shifted = where(is_low, x + 1, x)
    factor = (shifted - _ROOT[0] - _ROOT[1] - _ROOT[2]) / shifted
    near = factor * _fit(shifted - 2, polynomials.DIGAMMA_NEAR) - where(is_low, inverse, 0)
    rest = (_fit(inverse * inverse, polynomials.DIGAMMA_FAR) * inverse + 0.5) * inverse
    return where(x > 3, log(x) - rest, near)


def _raised(x: Expr, exponent: int) -> Expr:
    return functools.reduce(lambda a, b: a * b, [x] * exponent)


def _hurwitz_zeta(x: Expr, s: int) -> Expr:
    """The sum of `(x + k) ** -s`: some terms, and the Euler-Maclaurin formula for the rest."""
    terms, corrections = (9 + s // 2, 8) if x.dtype.bits == 64 else (3 + s // 2, 4)
    series = [
        number * math.perm(s + 2 * k - 2, 2 * k - 1) / math.factorial(2 * k)
        for k, number in enumerate(BERNOULLI[:corrections], 1)
    ]
    inverse = 1 / (x + terms)
    rest = (_polynomial(inverse * inverse, series) * inverse + 0.5) * inverse + 1 / (s - 1)
    total = rest * _raised(inverse, s - 1)
    for k in reversed(range(terms)):
        total = total + _raised(1 / (x + k), s)
    return total


def _positive_polygamma_vjp(grad: Expr, out: Expr, x: Expr, order: int) -> Expr:
    return chain(grad, positive_polygamma(x, order + 1))


@custom_vjp(_positive_polygamma_vjp)
def positive_polygamma(x: Expr, order: int) -> Expr:
    """`polygamma` where `x` is not negative, at half the cost."""
    if order < 1:
        return _lgamma(x) if order else _digamma(x)
    return _hurwitz_zeta(x, order + 1) * (math.factorial(order) * (1 if order % 2 else -1))


def _derivative_of_cot(x: Expr, order: int) -> Expr:
    """That derivative of `pi * cot(pi * x)`, which is a polynomial in the cotangent."""
    found = [0, math.pi]
    for _ in range(order):
        slope = [-math.pi * power * coefficient for power, coefficient in enumerate(found)][1:]
        found = [a + b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return _polynomial(_cot_pi(x), found)


def _polygamma_vjp(grad: Expr, out: Expr, x: Expr, order: int) -> Expr:
    return chain(grad, polygamma(x, order + 1))


@custom_vjp(_polygamma_vjp)
def polygamma(x: Expr, order: int) -> Expr:
    """That derivative of digamma. Order -1 is lgamma. Negative `x` is reflected."""
    if order < 0:
        is_reflected = x < -0.5
        value = _lgamma(where(is_reflected, -x, x))
        reflected = -log(abs(x * _sin_pi(x - rint(x)) * (1 / math.pi))) - value
        return where(equal(x, -math.inf), math.inf, where(is_reflected, reflected, value))
    value = positive_polygamma(where(x < 0, 1 - x, x), order)
    reflected = (-value if order % 2 else value) - _derivative_of_cot(x, order)
    # At a pole, an even order has opposite signs on the two sides.
    reflected = reflected if order % 2 else where(equal(x, rint(x)), math.nan, reflected)
    return where(x < 0, reflected, value)


@custom_vjp(lambda grad, out, x: chain(grad, exp(out * out) * (math.sqrt(math.pi) / 2)))
def erfinv(x: Expr) -> Expr:
    """The inverse of `erf`, as one polynomial in a variable that straightens the tails."""
    t = sqrt(8 - log((1 - x) * (1 + x)))
    value = x * (t * _fit(1 / t - 0.25, polynomials.ERFINV))
    return where(equal(abs(x), 1), x * math.inf, value)


def _gap(a: Expr, b: Expr) -> Expr:
    """`a - b`, where equal infinities tie."""
    return where(equal(a, b) & equal(abs(a), math.inf), 0, a - b)


def _logaddexp_vjp(grad: Expr, out: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    gap = _gap(a, b)
    return chain(grad, sigmoid(gap)), chain(grad, sigmoid(-gap))


@custom_vjp(_logaddexp_vjp)
def logaddexp(a: Expr, b: Expr) -> Expr:
    """`log(exp(a) + exp(b))`, without overflow."""
    return maximum(a, b) + log1p(exp(-abs(_gap(a, b))))


def xlogy(x: Expr, y: Expr) -> Expr:
    """`x * log(y)`, which is 0 where `x` is, unless `y` is NaN."""
    # Replacing the operand, not the result, keeps the gradient in `x` wherever there is one.
    return x * log(where(equal(x, 0) & ((y <= 0) | equal(y, math.inf)), 1, y))


def lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    """`start + weight * (end - start)`, from the nearer end so that both ends are exact."""
    is_early = abs(weight) < 0.5
    return where(is_early, start, end) + where(is_early, weight, weight - 1) * (end - start)
