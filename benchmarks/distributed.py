"""One transformer step on one and on two single-threaded ranks, beside PyTorch's DDP on gloo.

python -m benchmarks.distributed

The batch is the same in all, so the ideal is 2x. It needs two idle cores.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time

import numpy as np

import namedtensor as nt
from namedtensor import Dim, distributed, nn, optim


class Batch(Dim): ...


class Seq(Dim): ...


class Vocab(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


class Heads(Dim): ...


BATCH, SEQ, VOCAB, EMBED, HEADS, DEPTH = Batch(32), Seq(64), Vocab(512), Embed(128), Heads(4), 4
WARM_UP, STEPS, ROUNDS = 3, 15, 3


class Block(nn.Module):
    """It has the state keys of PyTorch's `TransformerEncoderLayer`."""

    def __init__(self):
        self.self_attn = nn.MultiHeadAttention(EMBED, HEADS, over=Seq, causal=True)
        self.linear1 = nn.Linear(EMBED, Hidden(4 * EMBED))
        self.linear2 = nn.Linear(Hidden(4 * EMBED), EMBED)
        self.norm1, self.norm2 = nn.LayerNorm(EMBED), nn.LayerNorm(EMBED)

    def __call__(self, x):
        x = x + self.self_attn(self.norm1(x))
        return x + self.linear2(self.linear1(self.norm2(x)).relu())


def problem():
    nt.seed(0)
    blocks = [Block() for _ in range(DEPTH)]
    model = nn.Sequential(nn.Embedding(VOCAB, EMBED), *blocks, nn.Linear(EMBED, VOCAB))
    return model, *(nt.randint(BATCH, SEQ, low=0, high=VOCAB) for _ in range(2))


def timed(step):
    """The median seconds of a step, and the last step's result."""
    times = []
    for _ in range(WARM_UP + STEPS):
        began = time.perf_counter()
        result = step()
        times.append(time.perf_counter() - began)
    return float(np.median(times[WARM_UP:])), result


def ours(folder):
    world = distributed.init("cpu")
    model, *batch = problem()
    x, y = (world.shard(each, Batch) for each in batch)
    optimizer = optim.AdamW(model.parameters())

    @nt.compile
    def step():
        loss = nn.cross_entropy(model(x), y, over=Vocab)
        optimizer.zero_grad()
        loss.backward()
        world.average_gradients(model.parameters())
        optimizer.step()
        return loss

    seconds, loss = timed(step)
    averaging, _ = timed(lambda: world.average_gradients(model.parameters()))
    return world.rank, {"step": seconds, "loss": world.mean(loss).item(), "averaging": averaging}


def pytorch(folder):
    import torch

    world = distributed.init("cpu")
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/rendezvous", rank=world.rank, world_size=world.size
    )
    causal = torch.nn.Transformer.generate_square_subsequent_mask(SEQ)

    class Layer(torch.nn.TransformerEncoderLayer):
        def forward(self, x):
            return super().forward(x, causal, is_causal=True)

    width, vocab = int(EMBED), int(VOCAB)
    settings = {"dropout": 0.0, "batch_first": True, "norm_first": True}
    layers = [Layer(width, int(HEADS), 4 * width, **settings) for _ in range(DEPTH)]
    model = torch.nn.Sequential(
        torch.nn.Embedding(vocab, width), *layers, torch.nn.Linear(width, vocab)
    )
    start, *batch = problem()
    model.load_state_dict({key: torch.tensor(w.numpy()) for key, w in start.state_dict().items()})
    x, y = (torch.tensor(world.shard(each, Batch).numpy()) for each in batch)
    if world.size > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        loss = torch.nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    seconds, loss = timed(step)
    torch.distributed.destroy_process_group()
    return world.rank, {"step": seconds, "loss": world.mean(nt.tensor(loss)).item()}


def launch(job, ranks):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    environment = os.environ | threads | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        command = [mpiexec, "-n", str(ranks), sys.executable, "-m", __spec__.name, job, folder]
        return json.loads(subprocess.check_output(command, env=environment))


def main():
    runs = {(job, ranks): [] for job in ("ours", "pytorch") for ranks in (1, 2)}
    for _ in range(ROUNDS):
        for key, results in runs.items():
            results.append(launch(*key))
    losses = [result["loss"] for results in runs.values() for result in results]
    np.testing.assert_allclose(losses, losses[0], rtol=1e-3)
    print(f"All end at the loss {losses[0]:.3f}. Milliseconds a step: one rank, two, speed-up")
    for job, name in (("ours", "namedtensor, compiled"), ("pytorch", "PyTorch eager, DDP")):
        one, two = (min(result["step"] for result in runs[job, ranks]) * 1e3 for ranks in (1, 2))
        print(f"  {name:22} {one:7.1f} {two:7.1f} {one / two:5.2f}x")
    megabytes = sum(x.numpy().nbytes for x in problem()[0].parameters()) / 1e6
    averaging = min(result["averaging"] for result in runs["ours", 2]) * 1e3
    print(f"The gradients are {megabytes:.2f} MB, and averaging them takes {averaging:.2f} ms.")


if __name__ == "__main__" and len(sys.argv) == 1:
    main()
elif __name__ == "__main__":
    rank, result = {"ours": ours, "pytorch": pytorch}[sys.argv[1]](sys.argv[2])
    if rank == 0:
        print(json.dumps(result))
