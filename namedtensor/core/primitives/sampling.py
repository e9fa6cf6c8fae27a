"""Drawing by rejection, which takes no fixed number of steps and so cannot be a formula."""

from collections.abc import Callable, Sequence

import numpy as np

from ...backends import Array, Backend, numpy_dtype
from ..expr import Expr, Kernel, Primitive, Spec


def _sample(backend: Backend, expr: Expr) -> Kernel:
    (sampler,), dtype = expr.params, numpy_dtype(expr.dtype)

    def run(key: Array, *parameters: Array) -> Array:
        source = np.random.default_rng(key.item())
        drawn = sampler(source, *(parameter.item() for parameter in parameters), expr.shape)
        return backend.upload(np.asarray(drawn, dtype))

    return run


SAMPLE = Primitive("sample", _sample)
"""operands: a key and parameters, all of rank 0. params: the sampler.

It draws on the host, so every device gives the same numbers, and a CUDA graph cannot hold it.
"""


def sampled(
    sampler: Callable[..., object], key: Expr, parameters: Sequence[Expr], spec: Spec
) -> Expr:
    """What `sampler(generator, *parameters, shape)` gives for a NumPy generator seeded by `key`."""
    return Expr(SAMPLE, (key, *parameters), (sampler,), *spec)
