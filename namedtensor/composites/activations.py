"""Activation functions. A setting is an expression of the operand's dtype, usually of rank 0."""

import math

from ..core.expr import Expr
from ..core.primitives.casts import widen
from ..core.primitives.pointwise import (
    chain,
    erfc,
    exp,
    expm1,
    log1p,
    maximum,
    minimum,
    tanh,
    where,
)
from ..core.primitives.sources import constant
from ..core.primitives.views import differentiated

# The fixed point of mean 0 and variance 1 (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_GAIN, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


@differentiated(lambda grad, out, x: where(out > 0, grad, 0))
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


@differentiated(lambda grad, out, x: chain(grad, -out * tanh(x * 0.5)))
def sigmoid_slope(x: Expr) -> Expr:
    """`s * (1 - s)`, where the second factor is `s * exp(-x)`, which does not cancel."""
    s = sigmoid(x)
    return s * chain(s, exp(-x))


@differentiated(lambda grad, out, x: chain(grad, sigmoid_slope(x)))
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + exp(-x))


@differentiated(lambda grad, out, x: chain(grad, sigmoid(x)))
def softplus(x: Expr) -> Expr:
    """`log(1 + exp(x))`, without overflow."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


def log_sigmoid(x: Expr) -> Expr:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-x)


@differentiated(lambda grad, out, x: chain(grad, sigmoid(x) + x * sigmoid_slope(x)))
def silu(x: Expr) -> Expr:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def mish(x: Expr) -> Expr:
    """`x * tanh(softplus(x))`."""
    return x * tanh(softplus(x))


def _softsign_gradient(grad: Expr, out: Expr, x: Expr) -> Expr:
    shrunk = 1 / (1 + abs(x))
    return chain(grad, shrunk * shrunk)


@differentiated(_softsign_gradient)
def softsign(x: Expr) -> Expr:
    """`x / (1 + abs(x))`."""
    return x / (1 + abs(x))


def _gelu_gradient(grad: Expr, out: Expr, x: Expr) -> Expr:
    z = x * -math.sqrt(0.5)
    return chain(grad, 0.5 * erfc(z) + x * (exp(-(z * z)) * (1 / math.sqrt(2 * math.pi))))


@differentiated(_gelu_gradient)
def _gelu(x: Expr) -> Expr:
    return x * (0.5 * erfc(x * -math.sqrt(0.5)))  # `1 + erf` would cancel below zero.


def _gelu_logit(x: Expr, cubic: float = _GELU_CUBIC) -> Expr:
    return x * (_GELU_GAIN + x * x * (_GELU_GAIN * cubic))


def _tanh_gelu_gradient(grad: Expr, out: Expr, x: Expr) -> Expr:
    logit, x_times_its_slope = _gelu_logit(x), _gelu_logit(x, 3 * _GELU_CUBIC)
    return chain(grad, sigmoid(logit) + chain(sigmoid_slope(logit), x_times_its_slope))


@differentiated(_tanh_gelu_gradient)
def _tanh_gelu(x: Expr) -> Expr:
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and does not cancel.
    return x * sigmoid(_gelu_logit(x))


def gelu(x: Expr, approximate: str = "none") -> Expr:
    """`x` times the normal distribution function, or times its `"tanh"` approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}. Pass 'none' or 'tanh'.")
    return _tanh_gelu(x) if approximate == "tanh" else _gelu(x)


@differentiated(lambda grad, out, x, low, high: where((x > low) & (x < high), grad, 0))
def hard_tanh(x: Expr, low: Expr, high: Expr) -> Expr:
    """`x` held between constant bounds, with gradient 0 on them."""
    return minimum(maximum(x, low), high)


@differentiated(lambda grad, out, x, low: (where(x >= low, grad, 0), where(x < low, grad, 0)))
def at_least(x: Expr, low: Expr) -> Expr:
    """`maximum`, where a tie gives the whole gradient to `x`."""
    return maximum(x, low)


@differentiated(lambda grad, out, x, high: (where(x <= high, grad, 0), where(x > high, grad, 0)))
def at_most(x: Expr, high: Expr) -> Expr:
    """`minimum`, where a tie gives the whole gradient to `x`."""
    return minimum(x, high)


@differentiated(lambda grad, out, x, width: where(abs(x) > width, grad, 0))
def softshrink(x: Expr, width: Expr) -> Expr:
    """`x` moved `width` towards 0, and no further."""
    return x - minimum(maximum(x, -width), width)
