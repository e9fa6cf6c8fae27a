"""Draws that NumPy makes by rejection on the host, and the gradient of a gamma draw."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.ir import ArraySpec, Expr, Shape
from ..core.primitives.casts import cast
from ..core.primitives.creation import iota, sampled
from ..core.primitives.pointwise import chain, exp, expm1, minimum, sqrt, where
from ..core.primitives.reductions import reduce_sum
from ..core.primitives.views import detach, with_vjp
from ..dtypes import Float64, Int64
from .special import positive_polygamma

_TINY = 1e-300
_NODES, _FIRST_NODE, _STEP = 74, -3.2, 0.1


def _log_gammas(source: Any, concentration: Any, shape: Shape) -> Any:
    drawn = source.standard_gamma(concentration, shape)
    if np.all(drawn >= _TINY):
        return np.log(drawn)
    # Down here the density is a plain power, so what has underflowed can be drawn again.
    deep = math.log(_TINY) - source.standard_exponential(shape) / concentration
    return np.where(drawn < _TINY, deep, np.log(np.maximum(drawn, _TINY)))


def _log_gamma_vjp(grad: Expr, out: Expr, a: Expr) -> Expr:
    """How `log(x)` moves with `a` at a fixed quantile (Figurnov, Mohamed and Mnih, 2018).

    That is the integral of `(log(t) - digamma(a)) * density(t) / (x * density(x))` from `x` up, or
    minus that from 0. A fixed double-exponential rule takes it on the side where little cancels.
    Unlike a series it serves every `a`, and has derivatives of its own.
    """
    x, excess = exp(out), out - positive_polygamma(a, 0)
    is_upper = (excess > 0) & (x > 1)
    decay = where(is_upper | (a >= 1), abs(x - a) + sqrt(x), a)
    width = detach(where(is_upper, 1 / decay, -1 / decay))
    u = cast(iota((_NODES, *[1] * out.rank), out.device), Float64) * _STEP + _FIRST_NODE
    s = exp(u - exp(-u)) * width  # The logarithm of t / x.
    weight = exp(a * s - x * expm1(minimum(s, 50))) * s * ((1 + exp(-u)) * _STEP)
    return chain(grad, reduce_sum((excess + s) * weight, (0,)))


def log_gamma(key: Expr, spec: ArraySpec, concentration: Expr) -> Expr:
    """The logarithms of standard gamma draws, in Float64, with a gradient to `concentration`.

    The draws themselves underflow where that is small, and their ratios would be NaN.
    """
    drawn = sampled(_log_gammas, key, [detach(concentration)], spec._replace(dtype=Float64))
    return with_vjp(drawn, _log_gamma_vjp, [concentration])


def _poissons(source: Any, rate: Any, shape: Shape) -> Any:
    return source.poisson(rate, shape)


def poisson(key: Expr, spec: ArraySpec, rate: Expr) -> Expr:
    """Int64 counts with this mean."""
    return sampled(_poissons, key, [rate], spec._replace(dtype=Int64))


def _binomials(source: Any, n: Any, p: Any, shape: Shape) -> Any:
    return source.binomial(np.asarray(n, np.int64), p, shape)


def binomial(key: Expr, spec: ArraySpec, n: Expr, p: Expr) -> Expr:
    """Int64 counts of successes in `n` trials."""
    return sampled(_binomials, key, [n, p], spec._replace(dtype=Int64))


def _zipfs(source: Any, n: Any, exponent: Any, shape: Shape) -> NDArray[np.int64]:
    """Rejection-inversion (Hörmann and Derflinger, 1996), under the curve `x ** -exponent`."""
    drawn = np.empty(shape, np.int64)
    pending = np.arange(drawn.size)
    n, exponent = (np.broadcast_to(x, shape).ravel() for x in (n, exponent))
    # So small a rise gives the limit, a logarithm, to the last bit.
    rise = np.where(exponent == 1, 1e-100, 1 - exponent)

    def area(x: Any) -> Any:
        return np.expm1(rise * np.log(x)) / rise

    while pending.size:
        level = source.uniform(area(1.5) - 1, area(n + 0.5))
        k = np.clip(np.rint(np.exp(np.log1p(rise * level) / rise)), 1, n)
        accepted = level >= area(k + 0.5) - k ** (rise - 1)
        drawn.flat[pending[accepted]] = k[accepted]
        pending, n, rise = pending[~accepted], n[~accepted], rise[~accepted]
    return drawn


def zipf(key: Expr, spec: ArraySpec, n: Expr, exponent: Expr) -> Expr:
    """Int64 from 1 to `n`, each `k` with probability proportional to `k ** -exponent`."""
    return sampled(_zipfs, key, [n, exponent], spec._replace(dtype=Int64))
