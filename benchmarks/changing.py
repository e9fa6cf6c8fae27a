"""Sizes that change on every step, where each one has to be planned afresh, beside PyTorch.

python -m benchmarks.changing
"""

import time

import numpy as np
import torch
from torch.nn import functional

import namedtensor as nt
from namedtensor import nn, optim
from tests.dims import Batch, Embed, Head, Heads, Hidden, Seq

HEADS, HEAD, WIDTH, LAYERS = 4, 64, 256, 4


class Block(nn.Module):
    def __init__(self):
        embed, split = Embed(WIDTH), (Heads(HEADS), Head(HEAD))
        self.norm, self.mix = nn.LayerNorm(embed), nn.Linear(split, embed)
        self.maps = [nn.Linear(embed, split) for _ in range(3)]
        self.up, self.down = nn.Linear(embed, Hidden(1024)), nn.Linear(Hidden(1024), embed)

    def __call__(self, x, cache):
        h = self.norm(x)
        q, *new = (layer(h) for layer in self.maps)
        cache[:] = [nt.concat(pair, Seq) for pair in zip(cache, new, strict=False)] or new
        x = x + self.mix(nn.attention(q, *cache, query=Seq, key=Seq, over=Head))
        return x + self.down(self.up(x).gelu())


class TorchBlock(torch.nn.Module):
    def __init__(self):
        super().__init__()
        linear = torch.nn.Linear
        self.norm, self.mix = torch.nn.LayerNorm(WIDTH), linear(WIDTH, WIDTH)
        self.maps = torch.nn.ModuleList(linear(WIDTH, WIDTH) for _ in range(3))
        self.up, self.down = linear(WIDTH, 1024), linear(1024, WIDTH)

    def forward(self, x, cache):
        h = self.norm(x)
        q, *new = (layer(h).unflatten(2, (HEADS, HEAD)).transpose(1, 2) for layer in self.maps)
        cache[:] = [torch.cat(pair, 2) for pair in zip(cache, new, strict=False)] or new
        attended = functional.scaled_dot_product_attention(q, *cache)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(x)))


def ours(wrap):
    blocks = [Block() for _ in range(LAYERS)]
    optimizer = optim.AdamW([x for block in blocks for x in block.parameters()], lr=1e-4)
    return blocks, optimizer, lambda x: nt.tensor(x, Batch, Seq, Embed), nt.no_grad, wrap


def theirs():
    blocks = torch.nn.ModuleList(TorchBlock() for _ in range(LAYERS))
    optimizer = torch.optim.AdamW(blocks.parameters(), lr=1e-4, fused=True)
    return blocks, optimizer, torch.tensor, torch.no_grad, lambda function: function


def decoding(batch, blocks, optimizer, tensor, no_grad, wrap):
    """A thousand tokens, one at a time, with a cache that `concat` grows."""
    caches = [[] for _ in blocks]

    @wrap
    def step(x):
        with no_grad():
            for block, cache in zip(blocks, caches, strict=True):
                x = block(x, cache)
        return x

    return step, [tensor(x) for x in np.random.default_rng(0).random((1000, batch, 1, WIDTH), "f4")]


def training(batch, blocks, optimizer, tensor, no_grad, wrap):
    """Forty batches, of which no two have one length."""

    @wrap
    def step(x):
        for block in blocks:
            x = block(x, [])
        optimizer.zero_grad()
        (x * x).mean().backward()
        optimizer.step()

    random = np.random.default_rng(0)
    lengths = random.permutation(np.arange(30, 110))[:40]
    return step, [tensor(random.random((batch, length, WIDTH), "f4")) for length in lengths]


def milliseconds(step, inputs):
    """The median, so that the few steps which generate machine code do not count."""
    times = []
    for x in inputs:
        start = time.perf_counter()
        step(x)
        times.append(time.perf_counter() - start)
    return np.median(times) * 1e3, np.mean(times) * 1e3


if __name__ == "__main__":
    print("milliseconds a step, as the median and the mean")
    for job, batch in ((decoding, 1), (training, 8)):
        print(job.__doc__)
        for name, make in (
            ("PyTorch", theirs),
            ("new sizes", lambda: ours(lambda function: function)),
            ("sizes seen before", lambda: ours(lambda function: function)),
            ("the same, under nt.compile", lambda: ours(nt.compile)),
        ):
            print("  {:28}{:8.2f}{:8.2f}".format(name, *milliseconds(*job(batch, *make()))))
