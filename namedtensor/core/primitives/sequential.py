"""Primitives that move along a row: running sums, and rolling."""

import numpy as np

from ...backends import Array, Backend, numpy_dtype
from ...dtypes import DType, Float32, Float64
from ..expr import Expr, Kernel, Primitive
from .casts import narrow, widen

# A longer running sum in Float32 drifts by more than a few units in the last place.
_LONGEST_FLOAT32_SUM = 1024


def carried_in(running_sum: Expr) -> type[DType]:
    """The dtype in which a running sum is kept as it goes."""
    is_long = running_sum.shape[running_sum.params[0]] > _LONGEST_FLOAT32_SUM
    return Float64 if running_sum.dtype is Float32 and is_long else running_sum.dtype


def _cumsum(backend: Backend, expr: Expr) -> Kernel:
    (axis, backwards), dtype, xp = expr.params, numpy_dtype(expr.dtype), backend.xp
    carried = numpy_dtype(carried_in(expr))

    def run(x: Array) -> Array:
        return x.cumsum(axis, carried).astype(dtype, copy=False)

    return (lambda x: xp.flip(run(xp.flip(x, axis)), axis)) if backwards else run


CUMSUM = Primitive(
    "cumsum", _cumsum, lambda grad, out, x: cumsum(grad, out.params[0], not out.params[1])
)
"""params: the axis, and whether the sum runs backwards."""


def cumsum(x: Expr, axis: int, backwards: bool = False) -> Expr:
    """The running sum along `axis`, from its start or from its end."""
    wide = widen(x)
    return narrow(Expr(CUMSUM, (wide,), (axis, backwards), *wide.spec), x.dtype)


def _roll(backend: Backend, expr: Expr) -> Kernel:
    (axis,), xp = expr.params, backend.xp
    size = expr.shape[axis]

    def by_copying(x: Array, shift: Array) -> Array:
        rolled, cut = np.empty_like(x), int(shift) % size
        source, target = x.swapaxes(0, axis), rolled.swapaxes(0, axis)
        target[cut:], target[:cut] = source[: size - cut], source[size - cut :]
        return rolled

    def without_reading(x: Array, shift: Array) -> Array:
        return x.take((xp.arange(size) - shift % size) % size, axis)

    return by_copying if expr.device == "cpu" else without_reading


ROLL = Primitive("roll", _roll, lambda grad, out, x, shift: roll(grad, out.params[0], -shift))
"""operands: the array, and an Int64 shift of rank 0. params: the axis."""


def roll(x: Expr, axis: int, shift: Expr) -> Expr:
    """`x` moved `shift` places on along `axis`, wrapping round. A gather is four times slower."""
    return Expr(ROLL, (x, shift), (axis,), *x.spec) if x.size else x
