"""Activation functions."""

from ..core.expr import Expr
from ..core.primitives.pointwise import maximum, where
from ..core.primitives.views import differentiated


@differentiated(lambda grad, out, x: where(out > 0, grad, 0))
def relu(x: Expr) -> Expr:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return maximum(x, 0)
