"""Activation functions. A setting is an expression of the operand's dtype, usually of rank 0."""

import math

from ..core.expr import Expr
from ..core.primitives.casts import widen
from ..core.primitives.pointwise import erf, exp, expm1, log1p, maximum, minimum, tanh, where
from ..core.primitives.sources import constant
from ..core.primitives.views import differentiated

# The fixed point of mean 0 and variance 1 (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@differentiated(lambda grad, out, x: where(out > 0, grad, 0))
def relu(x: Expr) -> Expr:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return maximum(x, 0)


def leaky_relu(x: Expr, slope: Expr) -> Expr:
    """`x` above 0, and `slope * x` elsewhere."""
    return where(x > 0, x, x * slope)


def elu(x: Expr, alpha: Expr, width: Expr | None = None) -> Expr:
    """`x` above 0, and `alpha * expm1(x / width)` elsewhere."""
    below = where(x <= 0, x, 0)  # An overflow in the unused branch would spoil the gradient.
    return where(x <= 0, expm1(below if width is None else below / width) * alpha, x)


def selu(x: Expr) -> Expr:
    """The self-normalising `elu`."""
    return elu(x, constant(_SELU_ALPHA, widen(x))) * _SELU_SCALE


@differentiated(lambda grad, out, x: grad * (out * (1 - out)))
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + exp(-x))


@differentiated(lambda grad, out, x: grad * sigmoid(x))
def softplus(x: Expr) -> Expr:
    """`log(1 + exp(x))`, without overflow."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


def log_sigmoid(x: Expr) -> Expr:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-x)


def silu(x: Expr) -> Expr:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def mish(x: Expr) -> Expr:
    """`x * tanh(softplus(x))`."""
    return x * tanh(softplus(x))


def gelu(x: Expr, approximate: str = "none") -> Expr:
    """`x` times the normal distribution function, or times its `"tanh"` approximation."""
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and does not cancel.
        gain = 2 * math.sqrt(2 / math.pi)
        return x * sigmoid(x * (gain + x * x * (gain * 0.044715)))
    if approximate != "none":
        raise ValueError(f"approximate is {approximate!r}. Pass 'none' or 'tanh'.")
    return x * (0.5 + 0.5 * erf(x * math.sqrt(0.5)))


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
