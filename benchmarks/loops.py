"""The likelihood of a hidden Markov model and its gradient, as a loop, beside PyTorch and JAX.

python -m benchmarks.loops [--steps 2000]

Each contender runs in turn in one process. Ours start with no machine code on disk, so a first
call includes generating what no earlier row has.
"""

import argparse
import os
import tempfile
import time

import jax
import numpy as np
import torch

import namedtensor as nt
from tests.dims import Batch, Col, Row, Time

from .timing import race

BATCH, STATES = 8, 12


def ours(logits, emissions, frozen, wrap=lambda function: function):
    logits = nt.tensor(logits, Row, Col, requires_grad=True)
    emissions = nt.tensor(emissions, Time, Batch, Col, requires_grad=True)

    @wrap
    def run():
        transitions = logits.log_softmax(Col)

        def step(alpha, emission):
            paths = alpha.expand(Col(STATES)) + transitions
            return (paths.logsumexp(Row) + emission).rename(Col, Row), None

        start = nt.zeros(Batch(BATCH), Row(STATES))
        alpha, _ = nt.scan(step, start, emissions, over=Time, frozen=frozen)
        likelihood = alpha.logsumexp(Row).sum()
        logits.grad = emissions.grad = None
        likelihood.backward()
        return likelihood.detach(), logits.grad, emissions.grad

    return lambda: [x.numpy() for x in run()]


def with_torch(logits, emissions):
    logits, emissions = (torch.tensor(x, requires_grad=True) for x in (logits, emissions))

    def run():
        transitions, alpha = logits.log_softmax(1), torch.zeros(BATCH, STATES)
        for emission in emissions.unbind(0):
            alpha = (alpha[:, :, None] + transitions).logsumexp(1) + emission
        likelihood = alpha.logsumexp(1).sum()
        logits.grad = emissions.grad = None
        likelihood.backward()
        return [x.numpy() for x in (likelihood.detach(), logits.grad, emissions.grad)]

    return run


def with_jax(logits, emissions):
    def likelihood(logits, emissions):
        transitions = jax.nn.log_softmax(logits, 1)

        def step(alpha, emission):
            return jax.nn.logsumexp(alpha[:, :, None] + transitions, 1) + emission, None

        alpha, _ = jax.lax.scan(step, jax.numpy.zeros((BATCH, STATES)), emissions)
        return jax.nn.logsumexp(alpha, 1).sum()

    both = jax.jit(jax.value_and_grad(likelihood, (0, 1)))
    arrays = [jax.numpy.asarray(x) for x in (logits, emissions)]
    return lambda: [np.asarray(x) for x in jax.tree.leaves(both(*arrays))]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    steps, random = parser.parse_args().steps, np.random.default_rng(0)
    data = [random.standard_normal(x, "f4") for x in ((STATES, STATES), (steps, BATCH, STATES))]
    contenders = {
        "jax.lax.scan": with_jax(*data),
        "PyTorch's loop": with_torch(*data),
        "scan(frozen=True)": ours(*data, True),
        "scan(frozen=True) in nt.compile": ours(*data, True, nt.compile),
        "scan": ours(*data, False),
        "scan in nt.compile": ours(*data, False, nt.compile),
    }
    firsts, results = [], []
    for contender in contenders.values():
        start = time.perf_counter()
        results.append(contender())
        firsts.append(time.perf_counter() - start)
        for found, expected in zip(results[-1], results[0], strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    print(f"{steps:,} steps of {BATCH} x {STATES} x {STATES}{'first call, s':>30}{'then, ms':>12}")
    times = race(list(contenders.values()), rounds=5, rest=0.05)
    for name, first, seconds in zip(contenders, firsts, times, strict=True):
        print(f"  {name:40}{first:14.2f}{seconds * 1e3:12.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAMEDTENSOR_CACHE"] = folder
        main()
