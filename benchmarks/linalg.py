"""Linear algebra in Float64, beside JAX, PyTorch, NumPy and SciPy.

python -m benchmarks.linalg [kalman] [solves] [large]

Each contender runs in turn in one process, and must first agree with the others. Ours check their
matrices, which the peers do not.
"""

import argparse

import jax
import numpy as np
import scipy.linalg
import torch

import namedtensor as nt
from tests.dims import Batch, Col, Kept, Row, Time

from .timing import race

jax.config.update("jax_enable_x64", True)
STATES, MEASURED, STEPS = 4, 2, 2000


def kalman_step(xp, transpose, f, q, h, r):
    """One step, and its term of the log-likelihood, in any of the libraries."""

    def step(belief, y):
        m, p = belief
        m, p = f @ m, f @ p @ transpose(f) + q
        error, s = y - h @ m, h @ p @ transpose(h) + r
        gain = p @ transpose(h) @ xp.linalg.inv(s)
        term = -(error @ xp.linalg.solve(s, error) + xp.linalg.slogdet(s)[1]) / 2
        return (m + gain @ error, p - gain @ s @ transpose(gain)), term

    return step


def plain_loop(xp, model, start, ys):
    step, belief, total = kalman_step(xp, lambda x: x.T, *model), start, 0
    for y in ys:
        belief, term = step(belief, y)
        total = total + term
    return total


def our_kalman(model, start, ys, wrap):
    state, measured = (Row, nt.Twin[Row]), (Col, nt.Twin[Col])
    dims = state, state, (Col, Row), measured
    model = [nt.tensor(x, *each, requires_grad=True) for x, each in zip(model, dims, strict=True)]
    start, ys = (nt.tensor(start[0], Row), nt.tensor(start[1], *state)), nt.tensor(ys, Time, Col)

    @wrap
    def run():
        step = kalman_step(nt, lambda x: x.transpose(), *model)
        total = nt.scan(step, start, ys, over=Time, frozen=True)[1].sum()
        for x in model:
            x.grad = None
        total.backward()
        return total.detach(), *(x.grad for x in model)

    return lambda: [x.numpy() for x in run()]


def jax_kalman(model, start, ys):
    def likelihood(model, start, ys):
        return jax.lax.scan(kalman_step(jax.numpy, lambda x: x.T, *model), start, ys)[1].sum()

    both = jax.jit(jax.value_and_grad(likelihood))
    arrays = jax.tree.map(jax.numpy.asarray, (model, start, ys))
    return lambda: [np.asarray(x) for x in jax.tree.leaves(both(*arrays))]


def torch_kalman(model, start, ys):
    model = [torch.tensor(x, requires_grad=True) for x in model]
    start, ys = [*map(torch.tensor, start)], torch.tensor(ys)

    def run():
        total = plain_loop(torch, model, start, ys)
        return [x.numpy() for x in (total.detach(), *torch.autograd.grad(total, model))]

    return run


def kalman(random):
    f = 0.9 * np.linalg.qr(random.standard_normal((STATES, STATES)))[0]
    model = f, 0.1 * np.eye(STATES), random.standard_normal((MEASURED, STATES)), np.eye(MEASURED)
    data = model, (np.zeros(STATES), np.eye(STATES)), random.standard_normal((STEPS, MEASURED))
    contenders = {
        "ours, compiled": our_kalman(*data, nt.compile),
        "ours": our_kalman(*data, lambda function: function),
        "JAX, jit": jax_kalman(*data),
        "PyTorch": torch_kalman(*data),
        "NumPy, with no gradient": lambda: [plain_loop(np, *data)],
    }
    report(f"A Kalman filter's likelihood and gradient, {STEPS:,} steps", contenders, rounds=3)


def solves(random):
    a, b = random.standard_normal((100_000, 4, 4)), random.standard_normal((100_000, 4))
    ours = nt.tensor(a, Batch, Row, nt.Twin[Row]), nt.tensor(b, Batch, Row)
    tensors, arrays = [*map(torch.tensor, (a, b))], [*map(jax.numpy.asarray, (a, b[..., None]))]
    jitted = jax.jit(jax.numpy.linalg.solve)
    contenders = {
        "ours": lambda: [nt.linalg.solve(*ours).numpy()],
        "JAX, jit": lambda: [np.asarray(jitted(*arrays))[..., 0]],
        "PyTorch": lambda: [torch.linalg.solve(*tensors).numpy()],
        "NumPy": lambda: [np.linalg.solve(a, b[..., None])[..., 0]],
    }
    report("100,000 solves of 4 x 4", contenders)


def large(random):
    def compare(name, n, ours, pick, *more):
        x = random.standard_normal((n, n))
        arrays = (x @ x.T / n + np.eye(n) if name in ("cholesky", "eigh") else x), *more
        named = [nt.tensor(x, *(Row, nt.Twin[Row])[: x.ndim]) for x in arrays]
        tensors, options = (
            [*map(torch.tensor, arrays)],
            {"lower": True} if name == "cholesky" else {},
        )
        contenders = {
            "ours": lambda: [pick(ours(*named)).numpy()],
            "NumPy": lambda: [pick(getattr(np.linalg, name)(*arrays))],
            "SciPy": lambda: [pick(getattr(scipy.linalg, name)(*arrays, **options))],
            "PyTorch": lambda: [pick(getattr(torch.linalg, name)(*tensors)).numpy()],
        }
        report(f"{name}, {n:,} x {n:,}", contenders, rounds=3)

    linalg, plane = nt.linalg, (Row, nt.Twin[Row])
    compare("cholesky", 2000, linalg.cholesky, lambda x: x)
    compare("solve", 2000, linalg.solve, lambda x: x, random.standard_normal(2000))
    compare("qr", 1000, lambda a: linalg.qr(a, *plane, into=Kept), lambda x: x[1])
    compare("eigh", 800, lambda a: linalg.eigh(a, into=Kept), lambda x: x[0])
    compare("svd", 600, lambda a: linalg.svd(a, *plane, into=Kept), lambda x: x[1])


def report(title, contenders, rounds=7):
    expected, *others = (contender() for contender in contenders.values())
    for results in others:
        for found, wanted in zip(results, expected, strict=False):
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)
    times = race(list(contenders.values()), rounds=rounds, rest=0.12)
    print(f"{title:56}{'ms':>8}{'/ first':>10}")
    for name, seconds in zip(contenders, times, strict=True):
        print(f"  {name:54}{seconds * 1e3:8.1f}{seconds / times[0]:10.2f}", flush=True)


def main():
    parts = {part.__name__: part for part in (kalman, solves, large)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()
