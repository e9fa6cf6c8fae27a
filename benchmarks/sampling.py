"""A sweep of Hamiltonian Monte Carlo in Float64, beside JAX, PyTorch and NumPy.

python -m benchmarks.sampling

The model is a logistic regression with a standard normal prior. Every contender is given the same
momenta and uniform draws, so the chains must agree. NumPy's gradient is written by hand. Ours is
the only one that checks its parameters, which it does on every step.
"""

import time

import jax
import numpy as np
import torch
from scipy.special import expit

import namedtensor as nt
from namedtensor.distributions import Bernoulli, Normal
from tests.dims import Batch as Chain, Feature, Sample, Seq as Leap, Time

from .timing import race

MOVES, LEAPS = 50, 20
SIZES = [(100, 5, 1), (1000, 25, 1), (1000, 25, 16)]
"""Observations, features and chains."""


def ours(x, y, momenta, thresholds, step):
    x, y = nt.tensor(x, Sample, Feature), nt.tensor(y, Sample)
    momenta, thresholds = (
        nt.tensor(momenta, Time, Chain, Feature),
        nt.tensor(thresholds, Time, Chain),
    )

    def log_density(w):
        likelihood = Bernoulli(logits=nt.dot(w, x, over=Feature)).log_prob(y)
        return likelihood.sum(Sample) + Normal().log_prob(w).sum(Feature)

    def force(w):
        return nt.value_and_grad(lambda w: log_density(w).sum())(w)[1]

    def leap(state):
        w, p, f = state
        p = p + step / 2 * f
        w = w + step * p
        f = force(w)
        return (w, p + step / 2 * f, f), None

    def move(state, p, threshold):
        w, level, f = state
        (to, q, g), _ = nt.scan(leap, (w, p, f), over=Leap(LEAPS), frozen=True)
        reached = log_density(to)
        accept = threshold < reached - level + (p * p - q * q).sum(Feature) / 2
        state = tuple(nt.where(accept, *pair) for pair in zip((to, reached, g), state, strict=True))
        return state, state[0]

    @nt.compile(frozen=True)
    def sweep(momenta, thresholds):
        w = nt.zeros_like(momenta[Time, 0])
        start = w, log_density(w), force(w)
        return nt.scan(move, start, momenta, thresholds, over=Time, frozen=True)[1]

    return lambda: sweep(momenta, thresholds).numpy()


def positional(log_density, force, where, scan, step):
    """The same sweep for any library of arrays."""

    def leap(state, _):
        w, p, f = state
        p = p + step / 2 * f
        w = w + step * p
        f = force(w)
        return (w, p + step / 2 * f, f), None

    def move(state, drawn):
        (w, level, f), (p, threshold) = state, drawn
        (to, q, g), _ = scan(leap, (w, p, f), None, LEAPS)
        reached = log_density(to)
        accept = threshold < reached - level + (p * p - q * q).sum(1) / 2
        w, f = where(accept[:, None], to, w), where(accept[:, None], g, f)
        return (w, where(accept, reached, level), f), w

    def sweep(momenta, thresholds):
        w = momenta[0] * 0
        return scan(move, (w, log_density(w), force(w)), (momenta, thresholds), MOVES)[1]

    return sweep


def python_scan(step, carry, xs, length):
    ys = []
    for each in zip(*xs, strict=True) if xs else range(length):
        carry, y = step(carry, each)
        ys.append(y)
    return carry, ys


def with_jax(x, y, momenta, thresholds, step):
    jax.config.update("jax_enable_x64", True)
    x, signs, *drawn = map(jax.numpy.asarray, (x, y * 2.0 - 1, momenta, thresholds))

    def log_density(w):
        return jax.nn.log_sigmoid(w @ x.T * signs).sum(1) - (w * w).sum(1) / 2

    force = jax.grad(lambda w: log_density(w).sum())
    sweep = jax.jit(positional(log_density, force, jax.numpy.where, jax.lax.scan, step))
    return lambda: np.asarray(sweep(*drawn))


def with_torch(x, y, momenta, thresholds, step):
    x, signs, *drawn = map(torch.tensor, (x, y * 2.0 - 1, momenta, thresholds))

    def log_density(w):
        return torch.nn.functional.logsigmoid(w @ x.T * signs).sum(1) - (w * w).sum(1) / 2

    def force(w):
        w = w.detach().requires_grad_()
        return torch.autograd.grad(log_density(w).sum(), w)[0]

    sweep = positional(log_density, force, torch.where, python_scan, step)
    return lambda: torch.stack(sweep(*drawn)).numpy()


def with_numpy(x, y, momenta, thresholds, step):
    y, signs = y * 1.0, y * 2.0 - 1

    def log_density(w):
        return -np.logaddexp(0, -(w @ x.T) * signs).sum(1) - (w * w).sum(1) / 2

    def force(w):
        return (y - expit(w @ x.T)) @ x - w

    sweep = positional(log_density, force, np.where, python_scan, step)
    return lambda: np.stack(sweep(momenta, thresholds))


def problem(observations, features, chains):
    random = np.random.default_rng(0)
    x = random.standard_normal((observations, features))
    y = random.random(observations) < expit(x @ random.standard_normal(features) / features**0.5)
    momenta = random.standard_normal((MOVES, chains, features))
    return x, y, momenta, np.log(random.random((MOVES, chains))), 0.7 / observations**0.5


def main():
    makers = {"namedtensor": ours, "JAX": with_jax, "PyTorch": with_torch, "NumPy": with_numpy}
    print(f"{MOVES} moves of {LEAPS} leapfrog steps: ms, and in brackets the first call in s")
    for sizes in SIZES:
        contenders, firsts, chains = [make(*problem(*sizes)) for make in makers.values()], [], []
        for contender in contenders:
            start = time.perf_counter()
            chains.append(contender())
            firsts.append(time.perf_counter() - start)
            np.testing.assert_allclose(chains[-1], chains[0], atol=1e-8)
        moved = np.diff(chains[0], axis=0).any(2).mean()
        times = race(contenders, rounds=3, rest=0.02)
        print("{} observations, {} features, {} chains".format(*sizes), f"({moved:.0%} accepted)")
        for name, first, seconds in zip(makers, firsts, times, strict=True):
            print(f"  {name:14}{seconds * 1e3:9.2f} ({first:.2f})")
        print(f"  {min(times[1:]) / times[0]:.2f} times as fast as the fastest peer")


if __name__ == "__main__":
    main()
