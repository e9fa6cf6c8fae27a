"""Changing dtype or device, and the rule that half precision is only a way to store numbers."""

import operator

from ...backends import Backend, backend_for, numpy_dtype
from ...dtypes import HALVES, Bool, DType, Float32
from ...rules.promotion import require_imaginary_kept
from ..ir import HOST, ArraySpec, Expr, Kernel, Primitive, batch_pointwise
from .complex import is_complex, real
from .creation import FULL, full


def _cast(backend: Backend, expr: Expr) -> Kernel:
    dtype = numpy_dtype(expr.dtype)
    if expr.operands[0].device == HOST:
        array = backend.xp.array
        return lambda number: array(number, dtype)
    return operator.methodcaller("astype", dtype)


def _transfer(backend: Backend, expr: Expr) -> Kernel:
    source, target = backend_for(expr.operands[0].device), backend_for(expr.device)
    return source.download if target.device == "cpu" else target.upload


CAST = Primitive(
    "cast", _cast, lambda grad, out, x: as_gradient_of(grad, x), batch_pointwise, takes_symbols=True
)
"""Also brings a Python number to a device; nothing else computes with one."""

TRANSFER = Primitive(
    "transfer", _transfer, lambda grad, out, x: transfer(grad, x.device), batch_pointwise
)


def cast(x: Expr, dtype: type[DType]) -> Expr:
    """`x` in another dtype."""
    if x.dtype is dtype:
        return x
    if dtype is not Bool:
        require_imaginary_kept(x.dtype, dtype)
    if x.unrounded is not None:
        return cast(x.unrounded, dtype)
    return Expr(CAST, (x,), (), x.shape, dtype, x.device)


def as_gradient_of(grad: Expr, x: Expr) -> Expr:
    """`grad` in the dtype of `x`. A real `x` moves only along the real axis."""
    return cast(grad if is_complex(x) else real(grad), x.dtype)


def copied(x: Expr) -> Expr:
    """`x` in memory of its own, which a cast always gives."""
    return Expr(CAST, (x,), (), *x.spec)


def convert(x: Expr, dtype: type[DType], device: str) -> Expr:
    """An array or a Python number as an operand of `dtype` on `device`."""
    if x.device != HOST:
        return cast(x, dtype)
    if dtype is not Bool:
        require_imaginary_kept(x.dtype, dtype)
    # A number meets half precision unrounded, as it does in PyTorch.
    spec = ArraySpec((), Float32 if dtype in HALVES else dtype, device)
    return narrow(
        full(x.params.value, spec) if x.primitive is FULL else Expr(CAST, (x,), (), *spec), dtype
    )


def transfer(x: Expr, device: str) -> Expr:
    """`x` on another device."""
    return x if x.device == device else Expr(TRANSFER, (x,), (), x.shape, x.dtype, device)


def widen(x: Expr) -> Expr:
    """`x` in Float32 if it is in half precision, and otherwise as it is."""
    return cast(x, Float32) if x.dtype in HALVES else x


def narrow(x: Expr, dtype: type[DType]) -> Expr:
    """Undo `widen`. A later `widen` of the result gives `x` back, with no rounding between."""
    if dtype not in HALVES or x.dtype is not Float32:
        return x
    rounded = cast(x, dtype)
    rounded.unrounded = x
    return rounded
