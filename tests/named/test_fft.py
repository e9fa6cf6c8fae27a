"""Fourier transforms, beyond their rows in the case table."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Complex128, Float64, fft
from namedtensor.compiler.eager import ENGINE
from namedtensor.core.function import Function
from namedtensor.core.ir import ArraySpec
from namedtensor.core.primitives import fourier
from tests.dims import Batch, Freq, Height, Key, Time
from tests.gradients import check_gradients
from tests.named.test_complex import assert_close, check_complex_gradients

NORMS = ("backward", "ortho", "forward")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("several", [False, True])
def test_values_and_gradients_at_odd_and_even_lengths(name, several, device):
    for length, norm in zip((1, 2, 5, 6), itertools.cycle(NORMS)):
        size = length // 2 + 1 if name == "irfft" else length
        dtype = Float64 if name == "rfft" else Complex128
        x = nt.randn(Time(size), Batch(2), Height(3), dtype=dtype, device=device)
        last = Freq(length) if name == "irfft" else Freq
        over, into = ((Height, Time), (Key, last)) if several else (Time, last)

        def transform(x, over=over, into=into, norm=norm):
            return getattr(fft, name)(x, over, into=into, norm=norm)

        lengths, axes = ((3, length), (2, 0)) if several else ((length,), (0,))
        expected = getattr(np.fft, f"{name}n")(x.numpy(), lengths, axes, norm)
        assert transform(x).dims == (Freq, Batch, Key if several else Height)
        assert_close([transform(x)], [expected], 1e-12)
        mapped = nt.vmap(transform, x, over=Batch).permute(Freq, Batch, ...)
        assert_close([mapped], [expected], 1e-12)
        if name == "rfft":
            check_gradients(lambda x, f=transform: (f(x).real, f(x).imag), x)
        else:
            check_complex_gradients(transform, x)


def test_a_filter_at_changing_lengths_compiled_and_frozen(device):
    def filtered(x):
        gain = (-fft.frequencies(x.size(Time), into=Freq, onesided=True, device=device)).exp()
        y = fft.irfft(fft.rfft(x, Time, into=Freq) * gain, Freq, into=x.size(Time))
        return y, nt.grad(y.square().sum(), wrt=x)

    compiled, frozen = nt.compile(filtered), nt.compile(filtered, frozen=True)
    for length in (*range(8, 20), 8, 9):
        x = nt.randn(Batch(2), Time(length), dtype=Float64, device=device, requires_grad=True)
        gain, spectrum = np.exp(-np.fft.rfftfreq(length)), np.fft.rfft(x.numpy())
        expected = [np.fft.irfft(spectrum * each, length) for each in (gain, 2 * gain**2)]
        for function in (filtered, compiled, *[frozen] * (length < 10)):
            assert_close(function(x), expected, 1e-6)


@pytest.mark.parametrize("length", [5, 6])
def test_what_a_gpu_is_given_for_irfft_has_the_same_result_and_is_hermitian(length):
    half = nt.randn(Height(4), Freq(length // 2 + 1), dtype=Complex128).numpy()

    def prepared(x):
        x, how = fourier.hermitian(x, fourier.Transform((0, 1), "ortho"), length)
        return x, fourier.irfft(x, how, length)

    spec = ArraySpec(half.shape, Complex128, "cpu")
    given, signal = Function.trace("irfft", prepared, [spec], ENGINE).kernel(half)
    np.testing.assert_allclose(signal, np.fft.irfft2(half, (4, length), norm="ortho"))
    np.testing.assert_allclose(np.fft.rfft(signal, norm="ortho"), given, atol=1e-12)


@pytest.mark.parametrize("length", [1, 2, 7, 8])
def test_frequencies(length, device):
    for onesided, numpy in ((False, np.fft.fftfreq), (True, np.fft.rfftfreq)):
        found = fft.frequencies(Time(length), 0.3, onesided=onesided, dtype=Float64, device=device)
        assert found.dims == (Time,)
        assert_close([found], [numpy(length, 0.3)], 1e-14)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("fft.irfft(x, Time, into=Freq(8))", nt.SizeError, "Give a length of 6 or 7"),
        ("fft.irfft(x[Time, :1], Time, into=Freq(0))", nt.SizeError, "not half the spectrum"),
        ("fft.irfft(x, Time, into=None)", nt.DimError, "the signal's length is needed"),
        ("fft.fft(x, Time, into=Freq(8))", nt.SizeError, r"not Freq\(8\)"),
        ("fft.fft(x, Time(8))", nt.SizeError, r"not Time\(8\)"),
        ("fft.fft(x[Time, :0], Time)", nt.SizeError, "nothing to transform"),
        ("fft.fft(x, ())", nt.DimError, "no dims were given"),
        ("fft.fft(x, Time, norm='unit')", ValueError, "norm is 'unit'"),
        ("fft.frequencies(Time(4), 0)", ValueError, "spacing is 0"),
        ("fft.frequencies(Time(4), into=Freq(3))", nt.SizeError, r"not Freq\(3\)"),
    ],
)
def test_bad_input(code, error, words):
    with pytest.raises(error, match=words):
        eval(code, globals(), {"x": nt.ones(Batch(2), Time(4))})


def test_scipy_is_loaded_only_by_a_transform():
    program = (
        "import sys, namedtensor as nt; nt.fft, nt.ones() * 1j; assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
