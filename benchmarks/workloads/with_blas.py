"""A step's matrix products and nothing else: NumPy's BLAS, on row-major arrays made beforehand."""

import numpy as np

from . import Decoding, Runner

MODES = ("products",)


def prepare(workload, mode, device):
    made, calls = {}, []
    for i, sizes in enumerate(workload.products()):
        batch, rows, depth, columns = sizes
        # Training reuses arrays, which flatters the cache. Decoding cannot: weights are its cost.
        key = i if isinstance(workload, Decoding) else sizes
        if key not in made:
            shapes = ((rows, depth), (depth, columns), (rows, columns))
            made[key] = [np.ones((batch, *shape), "f4") for shape in shapes]
        calls.append(made[key])

    def step(i):
        for a, b, out in calls:
            np.matmul(a, b, out)
        return np.nan

    return Runner(step)
