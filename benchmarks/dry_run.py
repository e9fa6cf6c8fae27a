"""The time and memory of a dry training step of a transformer with the sizes of Llama 2 70B.

    python benchmarks/dry_run.py [--summary]

The figures are those of the whole process, importing included.
"""

import argparse
import time

from timing import resident_megabytes

import namedtensor as nt
from namedtensor import BFloat16, Dim, nn, optim
from namedtensor.names import Batch, Embed, Head, Heads, Hidden, Seq, Vocab


class Group(Dim):
    """Each group has one head of keys and values."""


EMBED, HIDDEN, VOCAB, LAYERS = Embed(8192), Hidden(28_672), Vocab(32_000), 80
GROUP, HEADS, HEAD = Group(8), Heads(8), Head(128)


def rotate(x):
    speeds = nt.geomspace(1, 1e-4, Head(HEAD // 2), endpoint=False)
    angles = nt.outer(nt.arange(x.size(Seq)), speeds)
    (a, b), cos, sin = x.split(Head, 2), angles.cos().astype(x.dtype), angles.sin().astype(x.dtype)
    return nt.concat([a * cos - b * sin, a * sin + b * cos], Head)


class Block(nn.Module):
    def __init__(self):
        self.first, self.second = nn.RMSNorm(EMBED), nn.RMSNorm(EMBED)
        self.query = nn.Linear(EMBED, (GROUP, HEADS, HEAD), bias=False)
        self.key, self.value = (nn.Linear(EMBED, (GROUP, HEAD), bias=False) for _ in "kv")
        self.out = nn.Linear((GROUP, HEADS, HEAD), EMBED, bias=False)
        self.gate, self.up = (nn.Linear(EMBED, HIDDEN, bias=False) for _ in "gu")
        self.down = nn.Linear(HIDDEN, EMBED, bias=False)

    def __call__(self, x):
        y = self.first(x)
        q, k, v = rotate(self.query(y)), rotate(self.key(y)), self.value(y)
        x = x + self.out(nn.attention(q, k, v, query=Seq, key=Seq, over=Head, causal=True))
        y = self.second(x)
        return x + self.down(self.gate(y).silu() * self.up(y))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--summary", action="store_true", help="also print nn.summary")
    args = parser.parse_args()
    with nt.dry_run():
        model = nn.Sequential(
            nn.Embedding(VOCAB, EMBED),
            *(Block() for _ in range(LAYERS)),
            nn.RMSNorm(EMBED),
            nn.Linear(EMBED, VOCAB, bias=False),
        ).astype(BFloat16)
        optimizer = optim.AdamW(model.parameters())
        tokens = nt.randint(Batch(4), Seq(4097), high=VOCAB)
        nn.cross_entropy(model(tokens[Seq, :-1]), tokens[Seq, 1:], over=Vocab).backward()
        optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
    assert all(x.grad.shape == x.shape for x in model.parameters())
    seconds, megabytes = time.process_time(), resident_megabytes()
    summary = nn.summary(model, tokens)
    print(f"{summary.parameters:,} parameters: {seconds:.1f} s of CPU time, {megabytes:.0f} MB")
    if args.summary:
        print(summary)


if __name__ == "__main__":
    main()
