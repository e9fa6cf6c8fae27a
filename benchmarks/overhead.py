"""What names cost: small operations, large contractions and importing, beside the peers.

python -m benchmarks.overhead
"""

import itertools
import os
import subprocess
import sys

import numpy as np
import torch
import xarray

import namedtensor as nt
from tests.dims import Batch, Embed, Hidden, Seq

from .timing import race


def small_operations():
    x = nt.randn(Batch(8), Embed(16), requires_grad=True)
    bias = nt.randn(Embed(16), requires_grad=True)
    weight = nt.randn(Embed(16), Hidden(16), requires_grad=True)
    tx, tbias, tweight = (torch.tensor(t.numpy(), requires_grad=True) for t in (x, bias, weight))
    xx, xbias, xweight = (
        xarray.DataArray(t.numpy(), dims=list(map(repr, t.dims))) for t in (x, bias, weight)
    )
    rows = {
        "broadcast add": (lambda: x + bias, lambda: tx + tbias, lambda: xx + xbias),
        "sum": (lambda: x.sum(Embed), lambda: tx.sum(1), lambda: xx.sum("Embed")),
        "matmul": (lambda: x @ weight, lambda: tx @ tweight, lambda: xx @ xweight),
    }
    print("8 x 16, gradients recorded, microseconds: namedtensor, PyTorch, xarray")
    for name, contenders in rows.items():
        ours, peer, labelled = np.array(race(contenders, rounds=50)) * 1e6
        print(f"  {name:14} {ours:6.2f} {peer:6.2f} {labelled:7.1f}")


def large_contractions():
    print("[16, 64, 512] with [512, 768] over Embed, milliseconds: namedtensor, NumPy, ratio")
    x_orders = itertools.permutations((Batch(16), Seq(64), Embed(512)))
    w_orders = itertools.permutations((Embed(512), Hidden(768)))
    for x_shape, w_shape in itertools.product(x_orders, w_orders):
        x, w = nt.randn(*x_shape), nt.randn(*w_shape)
        a, b = x.numpy(), w.numpy(Embed, Hidden)
        # By hand, the best view of each order as matrices. None of them copies.
        views = [a.reshape(512, -1).T, a.transpose(0, 2, 1), a.reshape(-1, 512)]
        a = views[x.dims.index(Embed)]
        contenders = (lambda x=x, w=w: nt.dot(x, w, over=Embed), lambda a=a, b=b: a @ b)
        ours, by_hand = np.array(race(contenders, rest=0.15)) * 1e3
        print(f"  {x.dims!s:22} {w.dims!s:16} {ours:6.2f} {by_hand:6.2f} {ours / by_hand:5.2f}")


def importing():
    # An installed package has its bytecode, whatever this shell's settings are.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def start(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True, env=env)

    # A name, since a bare `import namedtensor` loads nothing yet.
    imports = start("from namedtensor import NamedTensor"), start("import numpy")
    ours, numpy = np.array(race(imports, rounds=30)) * 1e3
    print(f"import, milliseconds: namedtensor {ours:.0f}, NumPy {numpy:.0f}")


if __name__ == "__main__":
    small_operations()
    large_contractions()
    importing()
