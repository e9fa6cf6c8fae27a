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


FORMULAS: dict[type, Callable[..., Expr]] = {
    distributions.Uniform: _uniform,
    distributions.Normal: _normal,
    distributions.LogNormal: lambda *arguments: exp(_normal(*arguments)),
    distributions.Triangular: _triangular,
    distributions.Integers: lambda key, spec, low, high: integers(key, spec.shape, low, high),
    distributions.Bernoulli: lambda key, spec, p: open_uniform(key, spec.shape) < p,
    distributions.Exponential: lambda key, spec, rate: _waiting_time(key, spec) / rate,
    distributions.Gumbel: lambda key, spec, loc, scale: loc - log(_waiting_time(key, spec)) * scale,
    distributions.Pareto: lambda key, spec, a, scale: exp(_waiting_time(key, spec) / a) * scale,
    distributions.Weibull: lambda key, spec, a, scale: (
        exp(log(_waiting_time(key, spec)) / a) * scale
    ),
    distributions.Beta: _by_rejection(lambda source, *rest: source.beta(*rest)),
    distributions.ChiSquare: _by_rejection(lambda source, *rest: source.chisquare(*rest)),
    distributions.Gamma: _by_rejection(lambda source, *rest: source.gamma(*rest)),
    distributions.Poisson: _by_rejection(lambda source, *rest: source.poisson(*rest), counts=True),
    distributions.Zipf: _by_rejection(_zipf, counts=True),
}
"""From a key, the spec wanted and the parameters, to the values in any dtype.

The parameters are Float64, but those of `Integers` are Int64.
"""
