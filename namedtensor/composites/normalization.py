"""The one formula behind layer, RMS and batch normalisation."""

from ..core.ir import Expr, Shape
from ..core.primitives.casts import widen
from ..core.primitives.pointwise import chain
from ..core.primitives.views import custom_vjp
from . import statistics
from .statistics import count, mean, root_mean_square, variance


def moments(x: Expr, axes: Shape) -> tuple[Expr, Expr]:
    """The mean and the uncorrected variance, as `normalized` computes them anyway."""
    x = widen(x)
    return statistics.centered(x, axes)[0], variance(x, axes, 0)


def _parts(x: Expr, axes: Shape, eps: float, centered: bool) -> tuple[Expr, Expr]:
    """What is scaled, and by how much."""
    values = statistics.centered(x, axes)[1] if centered else x
    return values, 1 / root_mean_square(x, axes, centered, count(x, axes), eps)


def _vjp(grad: Expr, out: Expr, x: Expr, axes: Shape, eps: float, centered: bool) -> Expr:
    across = grad - chain(mean(chain(grad, out), axes, keep=True), out)
    if centered:
        across = across - mean(grad, axes, keep=True)
    return chain(across, _parts(x, axes, eps, centered)[1])


@custom_vjp(_vjp)
def normalized(x: Expr, axes: Shape, eps: float, centered: bool) -> Expr:
    """`x` scaled to a mean square of 1 over `axes`, after losing its mean if `centered`."""
    values, gain = _parts(x, axes, eps, centered)
    return values * gain
