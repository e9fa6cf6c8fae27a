"""Threads that share a tensor lose no write, and never see half of one."""

import concurrent.futures
import subprocess
import sys
import time

import pytest

import namedtensor as nt
from namedtensor import nn, optim

from .dims import Batch, Embed
from .training import MODES, compiled

THREADS = 4


def on_threads(job):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(job, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def test_every_gradient_is_added():
    w = nn.parameter(nt.zeros(Embed(4)))
    on_threads(lambda _: [(w * 1).sum().backward() for _ in range(300)])
    assert w.grad.tolist() == [300 * THREADS] * 4


def test_every_row_is_written():
    cache = nt.zeros(Batch(800), Embed(8))

    def fill(first):
        for row in range(first, 800, THREADS):
            cache[Batch, row] = 1.0

    on_threads(fill)
    assert cache.min().item() == 1


@pytest.mark.parametrize("mode", MODES)
def test_every_update_counts_and_every_draw_differs(mode):
    count = nt.zeros(Embed(2))

    def body():
        count.add_(1)
        return nt.rand(dtype=nt.Float64)

    step = compiled(body, mode)
    drawn = on_threads(lambda _: [step().item() for _ in range(200)])
    assert len({x for each in drawn for x in each}) == count.min().item() == 200 * THREADS


@pytest.mark.parametrize("mode", MODES)
def test_what_is_read_during_a_step_is_whole_and_stays(mode):
    weight, done = nn.parameter(nt.zeros(Batch(300), Embed(300))), []
    optimizer = optim.SGD([weight], lr=1)

    def body():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    step = compiled(body, mode)
    step()

    def train_or_read(number):
        try:
            for _ in range(0 if number else 300):
                step()
            while number and not done:
                array = weight.numpy()
                first = array[0, 0]
                time.sleep(0)
                assert array.min() == array.max() == first
        finally:
            done.append(number)

    on_threads(train_or_read)
    assert weight.max().item() == -301


FORK = """
import os, signal, sys, threading, time, namedtensor as nt
from tests.dims import Batch

def large():
    return nt.ones(Batch(1 << 18)).exp().shape

nt.ones(Batch(1))
threading.Thread(target=large).start()
while "llvmlite" not in sys.modules:
    time.sleep(1e-4)
if not (child := os.fork()):
    signal.alarm(60)
    large()
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_fork_waits_for_the_compiler_to_load():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK], check=True)
