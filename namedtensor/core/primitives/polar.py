"""The magnitude and angle of complex numbers. Both have the gradient 0 at 0."""

from ..ir import Expr, Primitive, batch_pointwise
from .casts import cast
from .complex import conj, from_parts, is_complex, real_function
from .creation import full
from .pointwise import absolute, chain, chain_div, equal, where


def _magnitude_vjp(grad: Expr, out: Expr, z: Expr) -> Expr:
    at_zero = equal(out, 0)
    direction = z / cast(where(at_zero, 1, out), z.dtype)
    return chain(cast(where(at_zero, 0, grad), z.dtype), conj(direction))


def _angle_vjp(grad: Expr, out: Expr, z: Expr) -> Expr:
    at_zero = equal(z, 0)
    return chain_div(from_parts(full(0, grad.spec), where(at_zero, 0, grad)), where(at_zero, 1, z))


MAGNITUDE = Primitive(
    "magnitude",
    lambda backend, expr: backend.xp.absolute,
    _magnitude_vjp,
    batch_pointwise,
    takes_symbols=True,
)
ANGLE = Primitive(
    "angle", lambda backend, expr: backend.xp.angle, _angle_vjp, batch_pointwise, takes_symbols=True
)


def magnitude(x: Expr) -> Expr:
    """`abs` of an expression, which is real."""
    return real_function(MAGNITUDE, x) if is_complex(x) else absolute(x)


def angle(z: Expr) -> Expr:
    """The angle of a complex `z`, from -pi to pi."""
    return real_function(ANGLE, z)


Expr.__abs__ = magnitude
