"""How each distribution is drawn, from a key and its parameters as expressions of rank 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import distributions
from ..core.expr import Expr, Shape, Spec
from ..core.primitives.casts import cast, widen
from ..core.primitives.pointwise import exp, log, sqrt, where
from ..core.primitives.sampling import sampled
from ..dtypes import Float32, Float64, Int64
from .random import integers, normal, open_uniform, uniform


def _uniform(key: Expr, spec: Spec, low: Expr, high: Expr) -> Expr:
    low, high = (widen(cast(end, spec.dtype)) for end in (low, high))
    unit = uniform(key, spec._replace(dtype=low.dtype))
    # Halved, since the span of two finite ends may overflow.
    drawn = widen(cast((unit * (high * 0.5 - low * 0.5) + low * 0.5) * 2, spec.dtype))
    return where(drawn < high, drawn, low)  # Rounding must not reach `high`.


def _normal(key: Expr, spec: Spec, mean: Expr, std: Expr) -> Expr:
    dtype = Float64 if spec.dtype is Float64 else Float32
    return normal(key, spec._replace(dtype=dtype)) * cast(std, dtype) + cast(mean, dtype)


def _waiting_time(key: Expr, spec: Spec) -> Expr:
    return -log(open_uniform(key, spec.shape))


def _log_normal(key: Expr, spec: Spec, mean: Expr, std: Expr) -> Expr:
    return exp(_normal(key, spec, mean, std))


def _integers(key: Expr, spec: Spec, low: Expr, high: Expr) -> Expr:
    return integers(key, spec.shape, low, high)


def _bernoulli(key: Expr, spec: Spec, p: Expr) -> Expr:
    return open_uniform(key, spec.shape) < p


def _exponential(key: Expr, spec: Spec, rate: Expr) -> Expr:
    return _waiting_time(key, spec) / rate


def _gumbel(key: Expr, spec: Spec, loc: Expr, scale: Expr) -> Expr:
    return loc - log(_waiting_time(key, spec)) * scale


def _pareto(key: Expr, spec: Spec, shape: Expr, scale: Expr) -> Expr:
    return exp(_waiting_time(key, spec) / shape) * scale


def _weibull(key: Expr, spec: Spec, shape: Expr, scale: Expr) -> Expr:
    return exp(log(_waiting_time(key, spec)) / shape) * scale


def _triangular(key: Expr, spec: Spec, low: Expr, mode: Expr, high: Expr) -> Expr:
    unit, span = open_uniform(key, spec.shape), high - low
    rising = unit * span < mode - low
    reach = sqrt(where(rising, unit * (mode - low), (1 - unit) * (high - mode)) * span)
    return where(rising, low + reach, high - reach)


def _zipf(source: Any, n: float, exponent: float, shape: Shape) -> NDArray[np.int64]:
    """Rejection-inversion (Hörmann and Derflinger, 1996), under the curve `x ** -exponent`."""
    rise = 1 - exponent

    def area(x: Any) -> Any:
        return np.expm1(rise * np.log(x)) / rise if rise else np.log(x)

    drawn = np.empty(shape, np.int64)
    pending = np.arange(drawn.size)
    while pending.size:
        level = source.uniform(area(1.5) - 1, area(n + 0.5), pending.size)
        k = np.clip(np.rint(np.exp(np.log1p(rise * level) / rise if rise else level)), 1, n)
        accepted = level >= area(k + 0.5) - k**-exponent
        drawn.flat[pending[accepted]] = k[accepted]
        pending = pending[~accepted]
    return drawn


def _by_rejection(sampler: Callable[..., object], counts: bool = False) -> Callable[..., Expr]:
    def formula(key: Expr, spec: Spec, *parameters: Expr) -> Expr:
        return sampled(sampler, key, parameters, spec._replace(dtype=Int64 if counts else Float64))

    return formula


_FORMULAS: dict[type, Callable[..., Expr]] = {
    distributions.Uniform: _uniform,
    distributions.Normal: _normal,
    distributions.LogNormal: _log_normal,
    distributions.Triangular: _triangular,
    distributions.Integers: _integers,
    distributions.Bernoulli: _bernoulli,
    distributions.Exponential: _exponential,
    distributions.Gumbel: _gumbel,
    distributions.Pareto: _pareto,
    distributions.Weibull: _weibull,
    distributions.Beta: _by_rejection(lambda source, *rest: source.beta(*rest)),
    distributions.ChiSquare: _by_rejection(lambda source, *rest: source.chisquare(*rest)),
    distributions.Gamma: _by_rejection(lambda source, *rest: source.gamma(*rest)),
    distributions.Poisson: _by_rejection(lambda source, *rest: source.poisson(*rest), counts=True),
    distributions.Zipf: _by_rejection(_zipf, counts=True),
}
_WIDE_INTEGERS = _by_rejection(lambda source, *rest: source.integers(*rest), counts=True)


def formula_for(distribution: distributions.Distribution[Any]) -> Callable[..., Expr]:
    """A function from a key, the spec wanted and the parameters, to the values in any dtype."""
    given = vars(distribution)
    is_integers = type(distribution) is distributions.Integers
    if is_integers and int(given["high"]) - int(given["low"]) > 1 << 32:
        return _WIDE_INTEGERS
    return _FORMULAS[type(distribution)]
