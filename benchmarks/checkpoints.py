"""Saving and restoring 200 MB of weights, beside PyTorch. Files are read from the page cache.

python -m benchmarks.checkpoints
"""

import os
import tempfile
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


def main():
    model = nn.Sequential(*(nn.Linear(Embed(WIDTH), Hidden(WIDTH)) for _ in range(LAYERS)))
    peer = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    with tempfile.TemporaryDirectory() as folder:
        ours, safe, pickled = (Path(folder, name) for name in ("ours", "safe", "pickled"))
        rows = {
            "save": (
                lambda: nt.save(ours, model),
                lambda: durably(lambda x: safetensors.torch.save_file(peer.state_dict(), x), safe),
                lambda: durably(lambda x: torch.save(peer.state_dict(), x), pickled),
            ),
            "restore": (
                lambda: nt.restore(ours, model),
                lambda: peer.load_state_dict(safetensors.torch.load_file(safe)),
                lambda: peer.load_state_dict(torch.load(pickled)),
            ),
            "one tensor": (
                lambda: nt.Checkpoint(ours).tensor("7.weight", Hidden, Embed),
                lambda: safetensors.safe_open(safe, "pt").get_tensor("7.weight").clone(),
                lambda: torch.load(pickled, mmap=True)["7.weight"].clone(),
            ),
        }
        print("milliseconds: namedtensor, PyTorch with safetensors, PyTorch with its own format")
        for name, contenders in rows.items():
            times = [seconds * 1e3 for seconds in race(contenders, rounds=3)]
            print(f"  {name:11}" + "".join(f"{each:8.1f}" for each in times))


if __name__ == "__main__":
    main()
