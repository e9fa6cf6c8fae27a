"""Inverse trigonometric and hyperbolic functions, and logarithms to other bases."""

import math

from ..ir import Cost, Expr
from .pointwise import Pointwise, chain, chain_div, equal, sqrt, where


def _one_less_square(x: Expr) -> Expr:
    """`1 - x * x`, which as written would cancel near 1."""
    return (1 - x) * (1 + x)


def _nonzero(length: Expr) -> Expr:
    """A length to divide by, so that the gradient at the origin is 0, as that of a norm is."""
    return where(equal(length, 0), 1, length)


def _hypot_vjp(grad: Expr, out: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    length = _nonzero(out)
    return chain(grad, a / length), chain(grad, b / length)


def _atan2_vjp(grad: Expr, out: Expr, y: Expr, x: Expr) -> tuple[Expr, Expr]:
    length = _nonzero(hypot(y, x))  # Its square may overflow, or underflow.
    return chain(grad, x / length / length), -chain(grad, y / length / length)


_COST = Cost(32, 8)

hypot: Pointwise = Pointwise("hypot", "hypot", _hypot_vjp, cost=Cost(12, 24))
atan2 = Pointwise("atan2", "arctan2", _atan2_vjp, cost=_COST)
asin = Pointwise(
    "asin", "arcsin", lambda grad, out, x: chain_div(grad, sqrt(_one_less_square(x))), cost=_COST
)
acos = Pointwise(
    "acos", "arccos", lambda grad, out, x: -chain_div(grad, sqrt(_one_less_square(x))), cost=_COST
)
atan = Pointwise("atan", "arctan", lambda grad, out, x: chain_div(grad, 1 + x * x), cost=_COST)

sinh: Pointwise = Pointwise("sinh", "sinh", lambda grad, out, x: chain(grad, cosh(x)), cost=_COST)
cosh: Pointwise = Pointwise("cosh", "cosh", lambda grad, out, x: chain(grad, sinh(x)), cost=_COST)
asinh = Pointwise("asinh", "arcsinh", lambda grad, out, x: chain_div(grad, hypot(x, 1)), cost=_COST)
acosh = Pointwise(
    "acosh", "arccosh", lambda grad, out, x: chain_div(grad, sqrt(x - 1) * sqrt(x + 1)), cost=_COST
)
atanh = Pointwise(
    "atanh", "arctanh", lambda grad, out, x: chain_div(grad, _one_less_square(x)), cost=_COST
)

log2 = Pointwise(
    "log2", "log2", lambda grad, out, x: chain_div(grad / math.log(2), x), cost=Cost(16, 4)
)
log10 = Pointwise(
    "log10", "log10", lambda grad, out, x: chain_div(grad / math.log(10), x), cost=Cost(16, 4)
)

ELEMENTARY = hypot, atan2, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, log2, log10
"""Each has the name that C gives it."""
