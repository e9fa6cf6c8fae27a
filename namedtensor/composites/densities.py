"""What the logarithms of densities are made of."""

import math

from ..core.ir import Expr
from ..core.primitives.casts import cast
from ..core.primitives.creation import iota
from ..core.primitives.pointwise import equal, exp, expm1, floor, log, log1p, not_equal, where
from ..core.primitives.reductions import reduce_sum
from .special import BERNOULLI, LOG_ROOT_TAU, positive_polygamma, xlogy

_HARMONIC_TERMS = 32


def within(x: Expr, support: Expr, log_density: Expr) -> Expr:
    """`log_density` where `x` is finite and in the `support`, NaN where it is, and else -inf."""
    outside = where(not_equal(x, x), x, -math.inf)
    return where(support & (abs(x) < math.inf), log_density, outside)


def is_whole(x: Expr) -> Expr:
    """Whether a floating `x` is a whole number."""
    return equal(floor(x), x)


def xlog1py(x: Expr, y: Expr) -> Expr:
    """`xlogy(x, 1 + y)`, accurate for small `y`."""
    return x * log1p(where(equal(x, 0) & (y <= -1), 0, y))


def lgamma(x: Expr) -> Expr:
    """The logarithm of the gamma function, where `x` is not negative."""
    return positive_polygamma(x, -1)


def log_rising(a: Expr, step: Expr | float) -> Expr:
    """`lgamma(a + step) - lgamma(a)`, with the large terms of Stirling's series cancelled."""
    b = a + step
    first, second = (1 / x * (1 / 12 - 1 / (x * x * 360)) for x in (a, b))
    far = (a - 0.5) * log1p(step / a) + (log(b) - 1) * step + (second - first)
    return where(a > 1000, far, lgamma(b) - lgamma(a))


def log_beta(a: Expr, b: Expr) -> Expr:
    """The logarithm of the beta function."""
    smaller, larger = where(a < b, a, b), where(a < b, b, a)
    return lgamma(smaller) - log_rising(larger, smaller)


def gamma(x: Expr, shape: Expr, scale: Expr | float) -> Expr:
    """The log density of the gamma distribution."""
    z = x / scale
    log_scale = log(scale) if isinstance(scale, Expr) else math.log(scale)
    return within(x, x >= 0, xlogy(shape - 1, z) - z - (lgamma(shape) + log_scale))


def normal(x: Expr, mean: Expr, std: Expr) -> Expr:
    """The log density of the Gaussian."""
    z = (x - mean) / std
    return z * z * -0.5 - (log(std) + LOG_ROOT_TAU)


def harmonic(n: Expr, s: Expr) -> Expr:
    """The sum of `k ** -s` up to `n`: some terms, and the Euler-Maclaurin formula for the rest."""
    k = cast(iota((_HARMONIC_TERMS, *[1] * max(n.rank, s.rank)), n.device) + 1, s.dtype)
    head = reduce_sum(where(k <= n, exp(log(k) * -s), 0), (0,))
    span = log(n / _HARMONIC_TERMS)
    z = (1 - s) * span
    # expm1(z) / z, whose derivatives would cancel near 0.
    series = 1 + z / 9
    for order in range(8, 1, -1):
        series = 1 + z / order * series
    first, last = exp(s * -math.log(_HARMONIC_TERMS)), exp(log(n) * -s)
    rest = first * _HARMONIC_TERMS * span * where(abs(z) < 0.05, series, expm1(z) / z)
    rest, rising = rest + (last - first) * 0.5, s
    first, last = first / _HARMONIC_TERMS, last / n
    for order, number in enumerate(BERNOULLI[:4], 1):
        rest = rest + rising * (first - last) * (number / math.factorial(2 * order))
        rising = rising * (s + (2 * order - 1)) * (s + 2 * order)
        first, last = first / _HARMONIC_TERMS**2, last / (n * n)
    return head + where(n > _HARMONIC_TERMS, rest, 0)
