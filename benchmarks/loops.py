"""The likelihood of a hidden Markov model and its gradient, as a loop, beside PyTorch and JAX.

python -m benchmarks.loops [--steps 2000]

First calls and new lengths are timed in a fresh process for each contender, with no code on disk.
Repeated calls are timed in turn in one process, which checks that all give the same results.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
import time

import numpy as np

import namedtensor as nt
from tests.dims import Batch, Col, Row, Time

from .timing import race

BATCH, STATES = 8, 12


def ours(frozen, wrap=lambda function: function):
    @wrap
    def run(logits, emissions):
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

    def on(logits, emissions):
        logits = nt.tensor(logits, Row, Col, requires_grad=True)
        emissions = nt.tensor(emissions, Time, Batch, Col, requires_grad=True)
        return lambda: [x.numpy() for x in run(logits, emissions)]

    return on


def with_torch():
    import torch

    def run(logits, emissions):
        transitions, alpha = logits.log_softmax(1), torch.zeros(BATCH, STATES)
        for emission in emissions.unbind(0):
            alpha = (alpha[:, :, None] + transitions).logsumexp(1) + emission
        likelihood = alpha.logsumexp(1).sum()
        logits.grad = emissions.grad = None
        likelihood.backward()
        return [x.numpy() for x in (likelihood.detach(), logits.grad, emissions.grad)]

    def on(*arrays):
        return functools.partial(run, *(torch.tensor(x, requires_grad=True) for x in arrays))

    return on


def with_jax():
    import jax

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def run(logits, emissions):
        transitions = jax.nn.log_softmax(logits, 1)

        def step(alpha, emission):
            return jax.nn.logsumexp(alpha[:, :, None] + transitions, 1) + emission, None

        alpha, _ = jax.lax.scan(step, jax.numpy.zeros((BATCH, STATES)), emissions)
        return jax.nn.logsumexp(alpha, 1).sum()

    def on(*arrays):
        arrays = [jax.numpy.asarray(x) for x in arrays]
        return lambda: [np.asarray(x) for x in jax.tree.leaves(run(*arrays))]

    return on


CONTENDERS = {
    "jax.lax.scan": with_jax,
    "PyTorch's loop": with_torch,
    "scan(frozen=True)": functools.partial(ours, frozen=True),
    "scan(frozen=True) in nt.compile": functools.partial(ours, frozen=True, wrap=nt.compile),
    "scan": functools.partial(ours, frozen=False),
    "scan in nt.compile": functools.partial(ours, frozen=False, wrap=nt.compile),
}


def data(steps):
    random = np.random.default_rng(0)
    return [random.standard_normal(x, "f4") for x in ((STATES, STATES), (steps, BATCH, STATES))]


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_calls(name, steps):
    """The first call of this process, and the median one at a new length once some have come."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAMEDTENSOR_CACHE"] = folder
        make = CONTENDERS[name]()
        times = [seconds(make(*data(steps + more))) for more in range(12)]
    return times[0], statistics.median(times[5:])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        firsts = [pool.apply(first_calls, (name, steps)) for name in CONTENDERS]
    calls = [make()(*data(steps)) for make in CONTENDERS.values()]
    for call in calls:
        for found, expected in zip(call(), calls[0](), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    times = race(calls, rounds=7, rest=0.05)
    title = f"{steps:,} steps of {BATCH} x {STATES} x {STATES}"
    print(f"{title:36}{'first call, s':>14}{'new length, ms':>16}{'repeated, ms':>14}")
    for name, (first, new), repeated in zip(CONTENDERS, firsts, times, strict=True):
        print(f"  {name:34}{first:14.2f}{new * 1e3:16.1f}{repeated * 1e3:14.1f}")


if __name__ == "__main__":
    main()
