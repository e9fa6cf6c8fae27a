"""Random numbers as a pure function of a key and each element's position, and dropout."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import distributions
from ..core.ir import ArraySpec, Expr, Shape
from ..core.primitives.casts import cast, convert, narrow, widen
from ..core.primitives.complex import from_parts
from ..core.primitives.creation import iota, sampled
from ..core.primitives.indexing import Window, window
from ..core.primitives.pointwise import cos, exp, log, refuse, sqrt, where
from ..core.primitives.reductions import cumsum, reduce_max, reduce_sum
from ..core.primitives.sorting import argsort
from ..core.primitives.views import reshape
from ..dtypes import PART_OF, BFloat16, DType, Float16, Float32, Float64, Int32, Int64, UInt64

GOLDEN = 0x9E3779B97F4A7C15
"""The step from one state to the next."""

_SIGNIFICANT_BITS: dict[type[DType], int] = {BFloat16: 8, Float16: 11, Float32: 24, Float64: 53}


def _mixed(z: Expr) -> Expr:
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def bits(key: Expr, shape: Shape, stream: int = 0) -> Expr:
    """Random UInt64 from a UInt64 key of rank 0. One key has many independent streams."""
    position = iota(shape, key.device, UInt64) + (1 + stream * math.prod(shape))
    return _mixed(_mixed(key) + position * GOLDEN)


def _fraction(integers: Expr, width: int, dtype: type[DType]) -> Expr:
    # Through a signed type, which processors convert in one instruction.
    return cast(cast(integers, Int32 if width < 32 else Int64), dtype) * 2.0**-width


def uniform(key: Expr, spec: ArraySpec, stream: int = 0) -> Expr:
    """Uniform on [0, 1), with only as many bits as the dtype holds, so that none rounds to 1."""
    width = _SIGNIFICANT_BITS[spec.dtype]
    top = bits(key, spec.shape, stream) >> (64 - width)
    return narrow(_fraction(top, width, Float64 if width > 24 else Float32), spec.dtype)


def normal(key: Expr, spec: ArraySpec) -> Expr:
    """Standard normal, by the Box-Muller transform."""
    if spec.dtype in PART_OF:
        pair = ArraySpec((2, *spec.shape), PART_OF[spec.dtype], spec.device)
        both = normal(key, pair) * math.sqrt(0.5)
        return from_parts(*(reshape(window(both, {0: Window(i, 1)}), spec.shape) for i in (0, 1)))
    if spec.dtype is Float64:
        radial, angular = 1 - uniform(key, spec), uniform(key, spec, stream=1)
    else:
        drawn = bits(key, spec.shape)
        radial = _fraction(drawn >> 33, 31, Float32) + 2.0**-32
        angular = _fraction(drawn & 0xFFFFFF, 24, Float32)
    return narrow(sqrt(log(radial) * -2) * cos(angular * math.tau), spec.dtype)


def open_uniform(key: Expr, shape: Shape) -> Expr:
    """Float64 strictly between 0 and 1, so that every quantile function is finite on it."""
    return _fraction(bits(key, shape) >> 12, 52, Float64) + 2.0**-53


def integers(key: Expr, shape: Shape, low: Expr, high: Expr) -> Expr:
    """Int64 from `low` up to but not including `high`, which is at most 2**32 further on."""
    span, drawn = cast(high - low, UInt64), bits(key, shape)
    # The upper 64 bits of `drawn * span`, which need no division.
    scaled = (drawn >> 32) * span + ((drawn & 0xFFFFFFFF) * span >> 32)
    return cast(scaled >> 32, Int64) + low


def permutation(key: Expr, size: int) -> Expr:
    """The positions below `size`, in a random order."""
    return argsort(bits(key, (size,)), 0)


def categorical(key: Expr, logits: Expr, axis: int, refusal: str) -> Expr:
    """A position along `axis` for each row, drawn with the probabilities of `softmax`."""
    peak = reduce_max(logits, (axis,), keep=True)
    peak = refuse(peak, ~(abs(peak) < math.inf), refusal, ValueError)
    mass = cumsum(cast(exp(logits - peak), Float64), axis)
    whole = window(mass, {axis: Window(logits.shape[axis] - 1, 1)})
    return reduce_sum(cast(mass < open_uniform(key, whole.shape) * whole, Int64), (axis,))


def dropout(x: Expr, rate: Expr, key: Expr) -> Expr:
    """Zero each element with probability `rate`, a Python number, and scale up the rest."""
    kept = uniform(key, ArraySpec(x.shape, Float32, x.device)) >= convert(rate, Float32, x.device)
    rate = convert(rate, widen(x).dtype, x.device)
    return narrow(where(kept, widen(x), 0) * where(rate < 1, 1 / (1 - rate), 0), x.dtype)


def _uniform(key: Expr, spec: ArraySpec, low: Expr, high: Expr) -> Expr:
    low, high = (widen(cast(end, spec.dtype)) for end in (low, high))
    unit = uniform(key, spec._replace(dtype=low.dtype))
    # Halved, since the span of two finite ends may overflow.
    drawn = widen(cast((unit * (high * 0.5 - low * 0.5) + low * 0.5) * 2, spec.dtype))
    return where(drawn < high, drawn, low)  # Rounding must not reach `high`.


def _normal(key: Expr, spec: ArraySpec, mean: Expr, std: Expr) -> Expr:
    dtype = Float64 if spec.dtype is Float64 else Float32
    return normal(key, spec._replace(dtype=dtype)) * cast(std, dtype) + cast(mean, dtype)


def _waiting_time(key: Expr, spec: ArraySpec) -> Expr:
    return -log(open_uniform(key, spec.shape))


def _log_normal(key: Expr, spec: ArraySpec, mean: Expr, std: Expr) -> Expr:
    return exp(_normal(key, spec, mean, std))


def _integers(key: Expr, spec: ArraySpec, low: Expr, high: Expr) -> Expr:
    return integers(key, spec.shape, low, high)


def _bernoulli(key: Expr, spec: ArraySpec, p: Expr) -> Expr:
    return open_uniform(key, spec.shape) < p


def _exponential(key: Expr, spec: ArraySpec, rate: Expr) -> Expr:
    return _waiting_time(key, spec) / rate


def _gumbel(key: Expr, spec: ArraySpec, loc: Expr, scale: Expr) -> Expr:
    return loc - log(_waiting_time(key, spec)) * scale


def _pareto(key: Expr, spec: ArraySpec, shape: Expr, scale: Expr) -> Expr:
    return exp(_waiting_time(key, spec) / shape) * scale


def _weibull(key: Expr, spec: ArraySpec, shape: Expr, scale: Expr) -> Expr:
    return exp(log(_waiting_time(key, spec)) / shape) * scale


def _triangular(key: Expr, spec: ArraySpec, low: Expr, mode: Expr, high: Expr) -> Expr:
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
    def formula(key: Expr, spec: ArraySpec, *parameters: Expr) -> Expr:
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
