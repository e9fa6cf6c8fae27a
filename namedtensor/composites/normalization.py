"""The one formula behind layer, RMS and batch normalisation."""

from ..core.expr import Expr, Shape
from ..core.primitives.casts import widen
from ..core.primitives.pointwise import sqrt
from ..core.primitives.views import differentiated
from .statistics import mean, variance


def moments(x: Expr, axes: Shape) -> tuple[Expr, Expr]:
    """The mean and the uncorrected variance, as `normalized` computes them anyway."""
    return mean(widen(x), axes, keep=True), variance(widen(x), axes, keep=True)


def _gain(x: Expr, axes: Shape, eps: float, centered: bool) -> Expr:
    return 1 / sqrt((moments(x, axes)[1] if centered else mean(x * x, axes, keep=True)) + eps)


def _gradient(grad: Expr, out: Expr, x: Expr, axes: Shape, eps: float, centered: bool) -> Expr:
    across = grad - out * mean(grad * out, axes, keep=True)
    if centered:
        across = across - mean(grad, axes, keep=True)
    return across * _gain(x, axes, eps, centered)


@differentiated(_gradient)
def normalized(x: Expr, axes: Shape, eps: float, centered: bool) -> Expr:
    """`x` scaled to a mean square of 1 over `axes`, after losing its mean if `centered`."""
    return (x - mean(x, axes, keep=True) if centered else x) * _gain(x, axes, eps, centered)
