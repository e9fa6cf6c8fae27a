"""Sizes that change on every step, beside the same sizes a second time and beside PyTorch.

python -m benchmarks.changing [JOB ...]
"""

import multiprocessing
import os
import sys
import time

import numpy as np

import namedtensor as nt
from namedtensor import nn, optim
from tests.dims import Batch, Embed, Head, Heads, Hidden, Seq, Vocab

HEADS, WORDS = 4, 256


class Ours:
    Module, no_grad = nn.Module, nt.no_grad

    def __init__(self, width):
        self.embed, self.split = Embed(width), (Heads(HEADS), Head(width // HEADS))

    def norm(self, is_rms):
        return (nn.RMSNorm if is_rms else nn.LayerNorm)(self.embed)

    def attention(self, bias):
        maps = [nn.Linear(self.embed, self.split, bias=bias) for _ in range(3)]
        return maps, nn.Linear(self.split, self.embed, bias=bias)

    def feed_forward(self, size, ups, bias):
        ups = [nn.Linear(self.embed, Hidden(size), bias=bias) for _ in range(ups)]
        return ups, nn.Linear(Hidden(size), self.embed, bias=bias)

    def ends(self):
        return nn.Embedding(Vocab(WORDS), self.embed), nn.Linear(self.embed, Vocab(WORDS))

    def attend(self, q, k, v, mask, causal):
        return nn.attention(q, k, v, query=Seq, key=Seq, over=Head, mask=mask, causal=causal)

    def rotation(self, ids):
        half = self.split[1] // 2
        rates = (nt.arange(Head(half)) * (-9.2 / half)).exp()
        angles = nt.arange(ids.size(Seq)).expand(Head(half)).T * rates
        return angles.cos(), angles.sin()

    def rotate(self, x, cos, sin):
        a, b = x.split(Head, 2)
        return nt.concat([a * cos - b * sin, a * sin + b * cos], Head)

    def heads(self, x):
        return x

    def grown(self, pair):
        return nt.concat(pair, Seq)

    def gelu(self, x):
        return x.gelu()

    def silu(self, x):
        return x.silu()

    def loss(self, logits, ids):
        return nn.cross_entropy(logits, ids, over=Vocab)

    def tensor(self, array):
        return nt.tensor(array, *(Batch, Seq, Embed)[: array.ndim])

    def optimizer(self, model):
        return optim.AdamW(model.parameters(), lr=1e-4)

    several = list


class PyTorch:
    def __init__(self, width):
        import torch

        self.torch, self.width, self.functional = torch, width, torch.nn.functional
        self.Module, self.no_grad, self.tensor = torch.nn.Module, torch.no_grad, torch.tensor
        self.gelu, self.silu = self.functional.gelu, self.functional.silu
        self.linear, self.several = torch.nn.Linear, torch.nn.ModuleList

    def norm(self, is_rms):
        return (self.torch.nn.RMSNorm if is_rms else self.torch.nn.LayerNorm)(self.width)

    def attention(self, bias):
        *maps, mix = (self.linear(self.width, self.width, bias) for _ in range(4))
        return self.several(maps), mix

    def feed_forward(self, size, ups, bias):
        ups = self.several(self.linear(self.width, size, bias) for _ in range(ups))
        return ups, self.linear(size, self.width, bias)

    def ends(self):
        return self.torch.nn.Embedding(WORDS, self.width), self.linear(self.width, WORDS)

    def attend(self, q, k, v, mask, causal):
        mask = None if mask is None else mask[:, None, None]
        attended = self.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)
        return attended.transpose(1, 2).flatten(2)

    def rotation(self, ids):
        half, arange = self.width // HEADS // 2, self.torch.arange
        angles = arange(ids.shape[1])[:, None] * (arange(half) * (-9.2 / half)).exp()
        return angles.cos(), angles.sin()

    def rotate(self, x, cos, sin):
        a, b = x.chunk(2, -1)
        return self.torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def heads(self, x):
        return x.unflatten(2, (HEADS, -1)).transpose(1, 2)

    def grown(self, pair):
        return self.torch.cat(pair, 2)

    def loss(self, logits, ids):
        return self.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())

    def optimizer(self, model):
        return self.torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def transformer(library, layers, hidden, is_llama):
    class Block(library.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = library.norm(is_llama), library.norm(is_llama)
            self.maps, self.mix = library.attention(bias=not is_llama)
            self.ups, self.down = library.feed_forward(hidden, 1 + is_llama, bias=not is_llama)

        def __call__(self, x, mask=None, rotation=None, cache=None):
            h = self.first(x)
            q, k, v = (library.heads(layer(h)) for layer in self.maps)
            if rotation:
                q, k = library.rotate(q, *rotation), library.rotate(k, *rotation)
            if cache is not None:
                k, v = cache[:] = [*map(library.grown, zip(cache, (k, v), strict=False))] or (k, v)
            x = x + self.mix(library.attend(q, k, v, mask, causal=is_llama))
            h = self.second(x)
            h, *gate = (up(h) for up in self.ups)
            return x + self.down(library.silu(*gate) * h if gate else library.gelu(h))

    model = library.Module()
    model.blocks = library.several(Block() for _ in range(layers))
    model.table, model.head = library.ends()
    return model


def encoder(kind, wrap, random):
    """Six layers of 256, inference on padded batches of 4 to 8 texts of 20 to 99 tokens."""
    library = kind(256)
    model = transformer(library, 6, 1024, is_llama=False)

    def step(ids, mask):
        with library.no_grad():
            x = model.table(ids)
            for block in model.blocks:
                x = block(x, mask)
            return x

    def batch(size, length):
        mask = np.arange(length) < random.integers(length // 2, length + 1, (size, 1))
        return library.tensor(random.integers(WORDS, size=mask.shape)), library.tensor(mask)

    sizes = [(size, length) for size in range(4, 9) for length in range(20, 100)]
    return wrap(step), [batch(*each) for each in random.permutation(sizes)[:150]]


def llama(kind, wrap, random):
    """Training two layers of 64 on one thread, on batches of 2 texts of 20 to 199 tokens."""
    library = kind(64)
    model = transformer(library, 2, 172, is_llama=True)
    optimizer = library.optimizer(model)

    def step(ids):
        x, rotation = model.table(ids), library.rotation(ids)
        for block in model.blocks:
            x = block(x, rotation=rotation)
        optimizer.zero_grad()
        library.loss(model.head(x), ids).backward()
        optimizer.step()

    lengths = random.permutation(np.arange(20, 200))
    return wrap(step), [[library.tensor(random.integers(WORDS, size=(2, n)))] for n in lengths]


def decoding(kind, wrap, random):
    """Four layers of 256, and 1,000 tokens one at a time, with a cache that `concat` grows."""
    library = kind(256)
    blocks = transformer(library, 4, 1024, is_llama=False).blocks

    @wrap
    def token(x, caches):
        with library.no_grad():
            for block, cache in zip(blocks, caches, strict=True):
                x = block(x, cache=cache)
        return x

    def step(position, x):
        if not position:
            caches[:] = [[] for _ in blocks]
        return token(x, caches)

    caches = []
    return step, [*enumerate(map(library.tensor, random.random((1000, 1, 1, 256), "f4")))]


JOBS = {job.__name__: job for job in (encoder, llama, decoding)}
CONTENDERS = {
    "PyTorch": (PyTorch, lambda step: step),
    "uncompiled": (Ours, lambda step: step),
    "compiled": (Ours, nt.compile),
}


def milliseconds(job, contender, clock=time.perf_counter):
    """Each step's time on its first pass through the inputs, and on the second."""
    step, inputs = JOBS[job](*CONTENDERS[contender], np.random.default_rng(0))
    times = []
    for arguments in inputs * 2:
        start = clock()
        step(*arguments)
        times.append(clock() - start)
    return np.reshape(times, (2, -1)) * 1e3


if __name__ == "__main__":
    threads = os.environ.get("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    for job in sys.argv[1:] or JOBS:
        print(JOBS[job].__doc__)
        print(f"  {'ms':12}{'mean':>8}{'median':>8} | second half: new   again   ratio")
        os.environ["OMP_NUM_THREADS"] = "1" if job == "llama" else threads
        for contender in CONTENDERS:
            # A process each, so that none has seen a size before.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                new, again = pool.apply(milliseconds, (job, contender))
            # By the second half, most classes of sizes and most kernels have been met.
            late = [np.median(x[len(x) // 2 :]) for x in (new, again, new / again)]
            row = "  {:12}{:8.2f}{:8.2f} | {:16.2f}{:8.2f}{:8.2f}"
            print(row.format(contender, np.mean(new), np.median(new), *late))
