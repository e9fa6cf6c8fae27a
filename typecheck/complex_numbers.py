"""Complex dtypes, and Fourier transforms."""

import math
from typing import TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
import numpy as np
from namedtensor import Complex, Complex64, Complex128, Dim, Float32, Float64, Floating, NamedTensor as NT, fft


class Batch(Dim): ...


class Time(Dim): ...


class Freq(Dim): ...


class Wave(Dim): ...


B = TypeVarTuple("B")
C = TypeVar("C", bound=Complex)

x = nt.ones(Batch(2), Time(4))
wide = x.astype(Float64)
z = x + 1j

assert_type(z, NT[Complex64, Batch, Time])
assert_type((2j * math.pi * wide).exp(), NT[Complex128, Batch, Time])
assert_type(1j - x.astype(nt.Int64), NT[Complex64, Batch, Time])
assert_type(z * wide, NT[Complex128, Batch, Time])
assert_type(np.complex64(1j) * x, NT[Complex64, Batch, Time])
assert_type(nt.tensor([1j, 2j], Time), NT[Complex64, Time])
assert_type(nt.tensor(z.numpy(), Batch, Time), NT[Complex64, Batch, Time])
assert_type(nt.randn(Time(2), dtype=Complex128), NT[Complex128, Time])
assert_type(z.real, NT[Float32, Batch, Time])
assert_type(abs(z * wide), NT[Float64, Batch, Time])
assert_type(z.norm(Time), NT[Float32, Batch])
assert_type(z.sum().item(), complex)

z < 1  # error: a < b: this takes only real numbers, but got Complex64
z.max(Time)  # error: max(Time): this takes only real numbers
z.astype(Float32)  # error: astype(): converting Complex64 to Float32 would discard
x.add_(z)  # error: add_(): the tensor is Float32, and cannot hold complex values
z.sum().backward()  # error: backward(): the tensor is Complex64, but a loss is real

spectrum = fft.rfft(x, Time, into=Freq)
assert_type(spectrum, NT[Complex64, Batch, Freq])
assert_type(fft.irfft(spectrum, Freq, into=Time(4)), NT[Float32, Batch, Time])
assert_type(nt.fft.fft(wide, (Time, Batch), into=(Freq, Wave)), NT[Complex128, Wave, Freq])
assert_type(fft.ifft(z, Time), NT[Complex64, Batch, Time])
assert_type(fft.frequencies(Time(4), into=Freq), NT[Float32, Freq])

fft.fft(x, Freq)  # error: fft(Freq): the tensor has [Batch, Time]
fft.fft(x, (Batch, Time), into=Freq)  # error: fft((Batch, Time), into=Freq): `into` has 1 dim(s)
fft.fft(x, Time, into=Batch)  # error: fft(Time, into=Batch):
fft.rfft(z, Time, into=Freq)  # error: rfft(Time, into=Freq): the tensor is Complex64, but must be
fft.irfft(spectrum, Freq, into=Time)  # error: irfft(Freq, into=Time): the signal's length is needed
spectrum + x  # error: a + b:


def power(signal: NT[C, *B, Time]) -> NT[Floating, *B, Freq]:
    assert_type(signal.conj() * 1j, NT[C, *B, Time])
    return fft.fft(signal, Time, into=Freq).abs().square()


assert_type(nt.checked(power)(z), NT[Floating, Batch, Freq])
