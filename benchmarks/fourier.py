"""Large Fourier transforms, beside the SciPy calls behind them and NumPy's.

    python -m benchmarks.fourier

Each runs on one thread, and the times are the least CPU time of several, taken in turn.
"""

import functools
import time

import numpy as np
import scipy.fft

import namedtensor as nt
from namedtensor import Dim


class Row(Dim): ...


class Col(Dim): ...


class Wave(Dim): ...


WORK = [
    # The transform, the dtype, the operand's shape, and the dims to transform.
    ("fft", nt.Complex128, (1, 1 << 20), (Col,)),
    ("fft", nt.Complex64, (1024, 1024), (Col,)),
    ("ifft", nt.Complex64, (1024, 1024), (Row,)),
    ("fft", nt.Complex128, (1024, 1024), (Row, Col)),
    ("rfft", nt.Float64, (1, 1 << 20), (Col,)),
    ("rfft", nt.Float32, (1024, 1024), (Row, Col)),
    ("irfft", nt.Complex128, (1024, 513), (Col,)),
]


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    print(f"{'':48}{'ours, ms':>10}{'SciPy':>8}{'NumPy':>8}{'ours / SciPy':>14}")
    for name, dtype, shape, over in WORK:
        x = nt.randn(Row(shape[0]), Col(shape[1]), dtype=dtype)
        last = Wave(2 * shape[1] - 2) if name == "irfft" else Wave
        array, axes = x.numpy(), tuple(map(x.dims.index, over))
        calls = [functools.partial(getattr(nt.fft, name), x, over, into=(*over[:-1], last))]
        for library in (scipy.fft, np.fft):
            calls.append(functools.partial(getattr(library, f"{name}n"), array, axes=axes))
        assert np.array_equal(calls[0]().numpy(), calls[1]())
        rounds = [[cpu_seconds(call) for call in calls] for _ in range(15)]
        ours, theirs, numpy = 1e3 * np.min(rounds, axis=0)
        label = f"{name} of {dtype} {shape} over {over}"
        print(f"{label:48}{ours:10.2f}{theirs:8.2f}{numpy:8.2f}{ours / theirs:14.2f}")


if __name__ == "__main__":
    main()
