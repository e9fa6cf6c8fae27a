"""What recording costs: one token of a 30-layer Llama, and functions of small operations.

python -m benchmarks.recording
"""

import functools

import namedtensor as nt
from namedtensor import BFloat16, Dim, nn
from namedtensor.jit.cache import Programs
from namedtensor.jit.recording import Recording
from tests.dims import Batch, Embed, Head, Heads, Hidden, Key, Seq, Vocab

from .timing import race


class Group(Dim): ...


# The sizes of SmolLM2-135M: nine heads of queries, which share three of keys and values.
LAYERS, EMBED, HIDDEN, VOCAB = 30, Embed(576), Hidden(1536), Vocab(49152)
HEADS, GROUP, HEAD, CACHE = Heads(3), Group(3), Head(64), Key(256)


def rotated(x, cos, sin):
    low, high = x[Head, : HEAD // 2], x[Head, HEAD // 2 :]
    return x * cos + nt.concat([-high, low], Head) * sin


class Block(nn.Module):
    def __init__(self):
        linear = functools.partial(nn.Linear, bias=False)
        self.before_attention, self.before_mlp = nn.RMSNorm(EMBED, 1e-5), nn.RMSNorm(EMBED, 1e-5)
        self.query = linear(EMBED, (HEADS, GROUP, HEAD))
        self.key, self.value = linear(EMBED, (HEADS, HEAD)), linear(EMBED, (HEADS, HEAD))
        self.mix = linear((HEADS, GROUP, HEAD), EMBED)
        self.gate, self.up = linear(EMBED, HIDDEN), linear(EMBED, HIDDEN)
        self.down = linear(HIDDEN, EMBED)
        self.keys, self.values = (nt.zeros(HEADS, CACHE, HEAD, dtype=BFloat16) for _ in range(2))

    def __call__(self, x, place, turn, visible):
        h = self.before_attention(x)
        q, k = rotated(self.query(h), *turn), rotated(self.key(h), *turn)
        self.keys[Key, place] = k[Seq, 0]
        self.values[Key, place] = self.value(h)[Seq, 0]
        mixed = nn.attention(q, self.keys, self.values, query=Seq, key=Key, over=Head, mask=visible)
        x = x + self.mix(mixed)
        h = self.before_mlp(x)
        return x + self.down(self.gate(h).silu() * self.up(h))


class Llama(nn.Module):
    def __init__(self):
        self.tokens, self.norm = nn.Embedding(VOCAB, EMBED), nn.RMSNorm(EMBED, 1e-5)
        self.blocks = [Block() for _ in range(LAYERS)]
        speeds = 1e5 ** (nt.arange(HEAD) % (HEAD // 2) * (-2 / HEAD))
        angles = nt.arange(CACHE).expand(HEAD) * speeds
        self.cos, self.sin = angles.cos().astype(BFloat16), angles.sin().astype(BFloat16)
        self.slots = nt.arange(CACHE)

    @nt.no_grad()
    def __call__(self, token, place):
        x, visible = self.tokens(token), self.slots <= place
        turn = self.cos[Key, place], self.sin[Key, place]
        for block in self.blocks:
            x = block(x, place, turn, visible)
        return nt.dot(self.norm(x), self.tokens.weight, over=Embed).argmax(Vocab)


def only_recorded(function, *args):
    """Record a call and run nothing. Gives the number of operations."""
    recording = Recording(Programs(), "")
    recording.run_body(function, args, {})
    count = len(recording.steps)
    recording.slots.clear()
    return count


def three_ways(function, *args):
    ways = function, nt.compile(function), nt.compile(function, frozen=True)
    return [functools.partial(way, *args) for way in ways]


def llama():
    model, arguments = Llama().astype(BFloat16), (nt.tensor([7], Seq), nt.tensor(100))
    eager, default, frozen = race(three_ways(model.__call__, *arguments), rounds=100, warm_up=2)
    print(f"One token of a Llama with {LAYERS} layers in BFloat16, milliseconds")
    print(f"  eager {eager * 1e3:.1f}, default {default * 1e3:.1f}, frozen {frozen * 1e3:.1f}")
    print(f"  default takes {default / frozen:.2f} times as long as frozen")
    recorded = functools.partial(only_recorded, model, *arguments)
    (alone,), count = race([recorded], rounds=100), recorded()
    # Between tokens the weights have pushed all else out of the processor's caches.
    print(
        f"  recording each of its {count} operations takes {alone / count * 1e6:.2f} microseconds "
        f"alone, and {(default - frozen) / count * 1e6:.2f} between tokens"
    )


def tiny():
    x, total = nt.ones(Batch(8), Embed(16)), nt.zeros(Batch(8), Embed(16))
    layers = [nn.Linear(Embed(16), Embed(16)) for _ in range(2)]

    def training(x):
        layers[1](layers[0](x).relu()).square().mean().backward()

    print("8 x 16, microseconds: eager, default, frozen")
    for name, function in {
        "x + x": lambda x: x + x,
        "total += x": total.add_,
        "100 additions": lambda x: sum([x] * 100, x),
        "two layers, with gradients": training,
    }.items():
        times = race(three_ways(function, x), rounds=50, warm_up=0.2)
        print(f"  {name:28}", *(f"{seconds * 1e6:6.1f}" for seconds in times))


if __name__ == "__main__":
    llama()
    tiny()
