"""Saving and restoring 200 MB of weights, beside PyTorch. Files are read from the page cache.

python -m benchmarks.checkpoints
"""

import multiprocessing
import os
import tempfile
import timeit
from pathlib import Path

import safetensors.torch
import torch

import namedtensor as nt
from namedtensor import nn
from tests.dims import Embed, Hidden

from .timing import race

LAYERS, WIDTH = 48, 1024


def durably(write, path):
    """A peer's save, made as safe as ours: on the disk before it replaces the earlier file."""
    draft = path.with_suffix(".partial")
    write(draft)
    with open(draft, "rb+") as file:
        os.fsync(file.fileno())
    draft.replace(path)


def our_model():
    return nn.Sequential(*(nn.Linear(Embed(WIDTH), Hidden(WIDTH)) for _ in range(LAYERS)))


def their_model():
    return torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))


def from_safetensors(path, model):
    model.load_state_dict(safetensors.torch.load_file(path))


def from_pickle(path, model):
    model.load_state_dict(torch.load(path))


def first_restore(build, restore, path):
    model = build()
    return timeit.timeit(lambda: restore(path, model), number=1)


def in_new_processes(contenders, rounds=3):
    """A process's first restore, which for us touches new memory. Later ones reuse ours."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        times = [[pool.apply(first_restore, each) for each in contenders] for _ in range(rounds)]
    return map(min, *times)


def show(name, seconds):
    print(f"  {name:14}" + "".join(f"{each * 1e3:8.1f}" for each in seconds))


def main():
    model, peer = our_model(), their_model()
    with tempfile.TemporaryDirectory() as folder:
        ours, safe, pickled = (Path(folder, name) for name in ("ours", "safe", "pickled"))
        rows = {
            "save": (
                lambda: nt.save(ours, model),
                lambda: durably(lambda x: safetensors.torch.save_file(peer.state_dict(), x), safe),
                lambda: durably(lambda x: torch.save(peer.state_dict(), x), pickled),
            ),
            "later restore": (
                lambda: nt.restore(ours, model),
                lambda: from_safetensors(safe, peer),
                lambda: from_pickle(pickled, peer),
            ),
            "one tensor": (
                lambda: nt.Checkpoint(ours).tensor("7.weight", Hidden, Embed),
                lambda: safetensors.safe_open(safe, "pt").get_tensor("7.weight").clone(),
                lambda: torch.load(pickled, mmap=True)["7.weight"].clone(),
            ),
        }
        print("milliseconds: namedtensor, PyTorch with safetensors, PyTorch with its own format")
        for name, contenders in rows.items():
            show(name, race(contenders, rounds=3))
        firsts = [
            (our_model, nt.restore, ours),
            (their_model, from_safetensors, safe),
            (their_model, from_pickle, pickled),
        ]
        show("first restore", in_new_processes(firsts))


if __name__ == "__main__":
    main()
