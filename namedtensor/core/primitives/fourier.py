"""Discrete Fourier transforms, from the backend's library. The VJP of each is its adjoint."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...backends import Backend
from ...dtypes import COMPLEX_OF, PART_OF
from ..ir import Expr, Kernel, Operand, Primitive, Shape
from .casts import cast
from .complex import from_parts, imag, is_complex, real
from .creation import constant, positions
from .pointwise import where


class Transform(NamedTuple):
    """The params of a transform: its axes, and NumPy's word for which way divides by the length.

    A real transform keeps half of the last of the axes.
    """

    axes: Shape
    norm: str

    @property
    def adjoint(self) -> "Transform":
        """What scales the transform that goes the other way as this one is scaled."""
        swapped = {"backward": "forward", "forward": "backward"}
        return self._replace(norm=swapped.get(self.norm, self.norm))


def _library(name: str) -> Callable[[Backend, Expr], Kernel]:
    def kernel(backend: Backend, expr: Expr) -> Kernel:
        axes, norm = expr.params
        # Only here does the operand not say how long the signal is.
        lengths = [expr.shape[axis] for axis in axes] if name == "irfft" else None
        if len(axes) > 1:
            several = getattr(backend.fft, f"{name}n")
            return lambda x: several(x, lengths, axes, norm)
        one, length = getattr(backend.fft, name), lengths and lengths[0]
        return lambda x: one(x, length, axes[0], norm)

    return kernel


def _batch(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    axes = tuple(axis + 1 for axis in node.params.axes)
    return node.batched(n, [operands[0].expr], node.params._replace(axes=axes))


def _has_mirror(half: Expr, axis: int, length: int) -> Expr:
    """Which frequencies of half a spectrum also stand for their negatives."""
    frequency = positions(half.shape, axis, half.device)
    return (frequency > 0) & (frequency * 2 < length)


def _mirrors_scaled(half: Expr, axis: int, length: int, factor: float) -> Expr:
    weights = where(_has_mirror(half, axis, length), constant(factor, real(half)), 1)
    return half * cast(weights, half.dtype)


def _rfft_vjp(grad: Expr, out: Expr, x: Expr) -> Expr:
    axis = out.params.axes[-1]
    length = x.shape[axis]
    return irfft(_mirrors_scaled(grad, axis, length, 0.5), out.params.adjoint, length)


def _irfft_vjp(grad: Expr, out: Expr, half: Expr) -> Expr:
    axis = out.params.axes[-1]
    return _mirrors_scaled(rfft(grad, out.params.adjoint), axis, out.shape[axis], 2)


FFT = Primitive("fft", _library("fft"), lambda grad, out, x: ifft(grad, out.params.adjoint), _batch)
IFFT = Primitive(
    "ifft", _library("ifft"), lambda grad, out, x: fft(grad, out.params.adjoint), _batch
)
RFFT = Primitive("rfft", _library("rfft"), _rfft_vjp, _batch)
IRFFT = Primitive("irfft", _library("irfft"), _irfft_vjp, _batch)


def fft(x: Expr, how: Transform) -> Expr:
    """The spectrum of `x`. Real numbers are not made complex first, which would be slower."""
    return Expr(FFT, (x,), how, x.shape, COMPLEX_OF.get(x.dtype, x.dtype), x.device)


def ifft(x: Expr, how: Transform) -> Expr:
    """The signal that has the spectrum `x`."""
    return Expr(IFFT, (x,), how, x.shape, COMPLEX_OF.get(x.dtype, x.dtype), x.device)


def _with_length(x: Expr, how: Transform, length: int) -> Shape:
    return tuple(length if axis == how.axes[-1] else size for axis, size in enumerate(x.shape))


def rfft(x: Expr, how: Transform) -> Expr:
    """Half of the spectrum of Float32 or Float64."""
    shape = _with_length(x, how, x.shape[how.axes[-1]] // 2 + 1)
    return Expr(RFFT, (x,), how, shape, COMPLEX_OF[x.dtype], x.device)


def irfft(half: Expr, how: Transform, length: int) -> Expr:
    """The real signal of this `length` that has half a spectrum, which is complex."""
    assert is_complex(half), half
    if half.device != "cpu":
        half, how = hermitian(half, how, length)
    shape = _with_length(half, how, length)
    return Expr(IRFFT, (half,), how, shape, PART_OF[half.dtype], half.device)


def hermitian(half: Expr, how: Transform, length: int) -> tuple[Expr, Transform]:
    """The same `irfft`, along one axis of a spectrum that a real signal could have.

    SciPy ignores the imaginary parts that must be 0, but cuFFT's result is then undefined.
    """
    *others, axis = how.axes
    if others:
        half = ifft(half, how._replace(axes=tuple(others)))
    kept = where(_has_mirror(half, axis, length), imag(half), 0)
    return from_parts(real(half), kept), how._replace(axes=(axis,))
