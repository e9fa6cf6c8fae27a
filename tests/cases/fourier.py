"""Complex numbers and Fourier transforms, from real operands to real results.

`test_complex.py` gives complex operands to these rows and to all the others.
"""

import namedtensor as nt

from .table import FLOAT32, NO_HALF, NUMERIC, UNPROMOTED, Case

PARTS = (None, nt.Float32, NO_HALF)


def row(code, numpy, dims="Batch, Seq"):
    torch, refuses = numpy.replace("np.", "torch."), UNPROMOTED if "1j" in code else ()
    return Case(code, numpy, torch, PARTS, dims, finite=True, refuses=refuses)


CASES = [
    Case("x.conj().real", "x.conj().real", "x.conj().real", NUMERIC),
    row("z = (x - y * 1j).conj(); (z * z).imag", "z = (x - y * 1j).conj(); (z * z).imag"),
    row("(p - y * 1j).angle()", "np.angle(p - y * 1j)"),
    row(
        "nt.fft.fft(x, Seq, into=Freq, norm='ortho').imag",
        "np.fft.fft(x, norm='ortho').imag",
        dims="Batch, Freq",
    ),
    row("nt.fft.ifft(x - y * 1j, (Seq, Batch)).real", "np.fft.ifft2(x - y * 1j).real"),
    row(
        "nt.fft.rfft(x, (Seq, Batch), into=(Key, Freq), norm='forward').imag",
        "np.fft.rfft2(x.T, norm='forward').imag.T",
        dims="Freq, Key",
    ),
    row(
        "nt.fft.irfft(x - y * 1j, Seq, into=Time(max(2 * seq - 1, 0)))",
        "np.fft.irfft(x - y * 1j, 2 * seq - 1)",
        dims="Batch, Time",
    ),
    Case(
        "nt.fft.frequencies(seq, 0.1, into=Freq, device=device)",
        "np.fft.fftfreq(seq, 0.1) if seq else np.fft.fft([])",
        "torch.fft.fftfreq(seq, 0.1)",
        FLOAT32,
        "Freq",
    ),
]
