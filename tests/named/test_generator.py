import multiprocessing
import os
import subprocess
import sys
import threading

import pytest

import namedtensor as nt
from tests.dims import Batch

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def draw(generator=None):
    return tuple(nt.rand(Batch(4), generator=generator).tolist())


def forked(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=lambda: sender.send(function()))
    worker.start()
    try:
        assert receiver.poll(30), "the worker hangs"
        return receiver.recv()
    finally:
        worker.kill()
        worker.join()


@forks
def test_forked_workers_draw_distinct_streams_that_follow_from_the_seed():
    def run(seed):
        nt.seed(seed)
        return [forked(draw), forked(draw), draw()]

    first, again, other = run(1), run(1), run(2)
    assert first == again and len({*first, *other}) == 6
    nt.seed(1)
    assert draw() == first[2]


@forks
def test_workers_after_a_restore_do_not_repeat_those_of_the_start():
    at_the_start = forked(draw)
    draw()
    saved = nt.default_generator().state_dict()
    nt.seed(0)
    nt.default_generator().load_state_dict(saved)
    assert forked(draw) != at_the_start


@forks
def test_a_generator_is_copied_to_a_forked_worker_only_if_it_was_given_a_seed():
    seeded, unseeded = nt.Generator(5), nt.Generator()
    assert forked(lambda: draw(seeded)) == draw(seeded)
    assert forked(lambda: draw(unseeded)) != draw(unseeded)


@forks
@pytest.mark.parametrize("generator", [nt.default_generator(), nt.Generator(5)])
def test_a_fork_during_a_draw_in_another_thread_does_not_deadlock(generator):
    drawing, done = threading.Event(), threading.Event()
    thread = threading.Thread(
        target=generator.draw, args=("cpu", lambda key: (drawing.set(), done.wait()))
    )
    thread.start()
    drawing.wait()
    try:
        assert len(forked(lambda: draw(generator))) == 4
    finally:
        done.set()
        thread.join()


SPAWNING = """
import multiprocessing
import namedtensor as nt

nt.seed(0)
AT_IMPORT = nt.rand(dtype=nt.Float64).item()

def work(queue):
    unseeded = nt.rand(dtype=nt.Float64).item()
    nt.seed(0)
    queue.put((AT_IMPORT, unseeded, nt.rand(dtype=nt.Float64).item()))

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    for _ in range(2):
        context.Process(target=work, args=(queue,)).start()
    imported, unseeded, seeded = zip(queue.get(), queue.get())
    assert {*imported, *seeded} == {AT_IMPORT}
    assert len({*unseeded, nt.rand(dtype=nt.Float64).item()}) == 3
"""


def test_spawned_workers_part_ways_after_importing_a_script_that_seeds(tmp_path):
    (tmp_path / "main.py").write_text(SPAWNING)
    subprocess.run([sys.executable, tmp_path / "main.py"], check=True, timeout=60)


def test_threads_never_share_a_draw():
    found = []
    threads = [
        threading.Thread(target=lambda: found.extend([draw() for _ in range(100)]))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(found)) == 400


def test_a_frozen_function_shares_the_stream_with_draws_on_the_cpu(device):
    def on_device():
        return nt.rand(Batch(4), device=device)

    def run(function):
        nt.seed(3)
        return [(draw(), function().tolist()) for _ in range(3)]

    assert run(nt.compile(on_device, frozen=True)) == run(on_device)
