"""Activation functions, and softmax and its relatives.

A setting is an expression of the operand's dtype, usually of rank 0. The softmaxes are safe for
huge values, and for rows that are all minus infinity.
"""

import math

import numpy as np

from ..backends import numpy_dtype
from ..core.ir import Expr
from ..core.primitives.casts import cast, widen
from ..core.primitives.creation import constant, positions
from ..core.primitives.pointwise import (
    chain,
    equal,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    tanh,
    where,
)
from ..core.primitives.reductions import cumsum, reduce_max, reduce_sum
from ..core.primitives.sorting import sort
from ..core.primitives.views import custom_vjp

# The fixed point of mean 0 and variance 1 (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_GAIN, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


@custom_vjp(lambda grad, out, x: where(out > 0, grad, 0))
def relu(x: Expr) -> Expr:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return maximum(x, 0)


def leaky_relu(x: Expr, slope: Expr) -> Expr:
    """`x` above 0, and `slope * x` elsewhere."""
    return where(x > 0, x, x * slope)


def elu(x: Expr, alpha: Expr, width: Expr | None = None) -> Expr:
    """`x` above 0, and `alpha * expm1(x / width)` elsewhere."""
    return where(x <= 0, expm1(x if width is None else x / width) * alpha, x)


def selu(x: Expr) -> Expr:
    """The self-normalising `elu`."""
    return elu(x, constant(_SELU_ALPHA, widen(x))) * _SELU_SCALE


@custom_vjp(lambda grad, out, x: chain(grad, -out * tanh(x * 0.5)))
def sigmoid_slope(x: Expr) -> Expr:
    """`s * (1 - s)`, where the second factor is `s * exp(-x)`, which does not cancel."""
    s = sigmoid(x)
    return s * chain(s, exp(-x))


@custom_vjp(lambda grad, out, x: chain(grad, sigmoid_slope(x)))
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + exp(-x))


@custom_vjp(lambda grad, out, x: chain(grad, sigmoid(x)))
def softplus(x: Expr) -> Expr:
    """`log(1 + exp(x))`, without overflow."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


def log_sigmoid(x: Expr) -> Expr:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-x)


@custom_vjp(lambda grad, out, x: chain(grad, sigmoid(x) + x * sigmoid_slope(x)))
def silu(x: Expr) -> Expr:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def mish(x: Expr) -> Expr:
    """`x * tanh(softplus(x))`."""
    return x * tanh(softplus(x))


def _softsign_vjp(grad: Expr, out: Expr, x: Expr) -> Expr:
    shrunk = 1 / (1 + abs(x))
    return chain(grad, shrunk * shrunk)


@custom_vjp(_softsign_vjp)
def softsign(x: Expr) -> Expr:
    """`x / (1 + abs(x))`."""
    return x / (1 + abs(x))


def _gelu_vjp(grad: Expr, out: Expr, x: Expr) -> Expr:
    z = x * -math.sqrt(0.5)
    return chain(grad, 0.5 * erfc(z) + x * (exp(-(z * z)) * (1 / math.sqrt(2 * math.pi))))


@custom_vjp(_gelu_vjp)
def _gelu(x: Expr) -> Expr:
    return x * (0.5 * erfc(x * -math.sqrt(0.5)))  # `1 + erf` would cancel below zero.


def _gelu_logit(x: Expr, cubic: float = _GELU_CUBIC) -> Expr:
    return x * (_GELU_GAIN + x * x * (_GELU_GAIN * cubic))


def _tanh_gelu_vjp(grad: Expr, out: Expr, x: Expr) -> Expr:
    logit, x_times_its_slope = _gelu_logit(x), _gelu_logit(x, 3 * _GELU_CUBIC)
    return chain(grad, sigmoid(logit) + chain(sigmoid_slope(logit), x_times_its_slope))


@custom_vjp(_tanh_gelu_vjp)
def _tanh_gelu(x: Expr) -> Expr:
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and does not cancel.
    return x * sigmoid(_gelu_logit(x))


def gelu(x: Expr, approximate: str = "none") -> Expr:
    """`x` times the normal distribution function, or times its `"tanh"` approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}. Pass 'none' or 'tanh'.")
    return _tanh_gelu(x) if approximate == "tanh" else _gelu(x)


@custom_vjp(lambda grad, out, x, low, high: where((x > low) & (x < high), grad, 0))
def hard_tanh(x: Expr, low: Expr, high: Expr) -> Expr:
    """`x` held between constant bounds, with gradient 0 on them."""
    return minimum(maximum(x, low), high)


@custom_vjp(lambda grad, out, x, low: (where(x >= low, grad, 0), where(x < low, grad, 0)))
def at_least(x: Expr, low: Expr) -> Expr:
    """`maximum`, where a tie gives the whole gradient to `x`."""
    return maximum(x, low)


@custom_vjp(lambda grad, out, x, high: (where(x <= high, grad, 0), where(x > high, grad, 0)))
def at_most(x: Expr, high: Expr) -> Expr:
    """`minimum`, where a tie gives the whole gradient to `x`."""
    return minimum(x, high)


@custom_vjp(lambda grad, out, x, width: where(abs(x) > width, grad, 0))
def softshrink(x: Expr, width: Expr) -> Expr:
    """`x` moved `width` towards 0, and no further."""
    return x - minimum(maximum(x, -width), width)


def peak_of(x: Expr, axes: tuple[int, ...]) -> Expr:
    """What to subtract before `exp`: the maximum, but finite where all there is, is -inf."""
    if not x.size:
        return constant(0, x)
    return maximum(reduce_max(x, axes, keep=True), float(np.finfo(numpy_dtype(x.dtype)).min))


def mass_of(shifted: Expr, axes: tuple[int, ...]) -> Expr:
    """The sum of `exp`. The peak alone gives 1, so only a fully masked row is raised to 1."""
    return maximum(reduce_sum(exp(shifted), axes, keep=True), 1)


def through_softmax(grad: Expr, shares: Expr, axes: tuple[int, ...]) -> Expr:
    """The gradient of the logits, from that of their softmax."""
    return chain(grad - reduce_sum(chain(grad, shares), axes, keep=True), shares)


@custom_vjp(lambda grad, out, x, axes: through_softmax(grad, out, axes))
def _shares(x: Expr, axes: tuple[int, ...]) -> Expr:
    shifted = x - peak_of(x, axes)
    return exp(shifted) * (1 / mass_of(shifted, axes))


def softmax(x: Expr, *axes: int) -> Expr:
    """Probabilities over `axes`. A fully masked row gives zeros."""
    return _shares(x, axes)


@custom_vjp(lambda grad, out, x, axes: grad - chain(reduce_sum(grad, axes, keep=True), exp(out)))
def _log_shares(x: Expr, axes: tuple[int, ...]) -> Expr:
    shifted = x - peak_of(x, axes)
    return shifted - log(mass_of(shifted, axes))


def log_softmax(x: Expr, *axes: int) -> Expr:
    """The logarithm of `softmax`, without underflow."""
    return _log_shares(x, axes)


# `exp(x - out)` would be quicker, but is wrong once `out` is too large to hold the logarithm.
@custom_vjp(lambda grad, out, x, axes: chain(grad, _shares(x, axes)))
def logsumexp(x: Expr, axes: tuple[int, ...]) -> Expr:
    """`log(sum(exp(x)))`, with the axes kept at size 1."""
    peak = peak_of(x, axes)
    peak = where(equal(peak, math.inf), 0, peak)
    return peak + log(reduce_sum(exp(x - peak), axes, keep=True))


def _sparsemax_vjp(grad: Expr, out: Expr, x: Expr, axis: int) -> Expr:
    support = out > 0
    size = maximum(reduce_sum(cast(support, x.dtype), (axis,), keep=True), 1)
    return where(support, grad - reduce_sum(where(support, grad, 0), (axis,), keep=True) / size, 0)


@custom_vjp(_sparsemax_vjp)
def sparsemax(x: Expr, axis: int) -> Expr:
    """The nearest probabilities along `axis` (Martins and Astudillo, 2016), or zeros if masked."""
    if not x.size:
        return x
    shifted = x - peak_of(x, (axis,))
    counts = cast(positions(x.shape, axis, x.device) + 1, x.dtype)
    # The k largest would sum to 1 above one level for each k, and the highest level is the one.
    levels = (cumsum(sort(shifted, axis, descending=True), axis) - 1) / counts
    return maximum(shifted - maximum(reduce_max(levels, (axis,), keep=True), -1), 0)
