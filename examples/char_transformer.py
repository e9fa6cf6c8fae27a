"""Train a character-level transformer on a text, and sample from it.

It has rotary embeddings and grouped-query attention. With --checkpoint, it saves now and then and
on SIGTERM, and continues exactly from there. Under `mpiexec -n 2`, the ranks share each batch.
"""

import argparse
import signal
import sys
from pathlib import Path
from pydoc_data.topics import topics
from threading import Event
from typing import TypeVarTuple

from tqdm import tqdm

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, distributed, nn, optim


class Batch(Dim): ...
class Seq(Dim): ...
class Text(Dim): ...
class Char(Dim): ...
class Embed(Dim): ...
class Hidden(Dim): ...


class Group(Dim):
    """Each group has one head of keys and values."""


class Heads(Dim):
    """The heads of queries within a group."""


class Head(Dim): ...


B = TypeVarTuple("B")
Chars = NamedTensor[Int64, Batch, Seq]
Stream = NamedTensor[Float32, Batch, Seq, Embed]

BATCH, CONTEXT = Batch(24), Seq(64)
STEPS_BETWEEN_SAVES = 100


@nt.by_name
def rotate(x: NamedTensor[Float32, *B, Seq, Head]) -> NamedTensor[Float32, *B, Seq, Head]:
    """Turn each pair of features by an angle that grows with the position."""
    pairs = Head(x.size(Head) // 2)
    speeds = nt.geomspace(1, 1e-4, pairs, endpoint=False, device=x.device)
    angles = nt.outer(nt.arange(x.size(Seq), device=x.device), speeds)
    a, b, cos, sin = x[Head, :pairs], x[Head, pairs:], angles.cos(), angles.sin()
    return nt.concat([a * cos - b * sin, a * sin + b * cos], Head)


class Attention(nn.Module):
    def __init__(self, embed: Embed, group: Group, heads: Heads) -> None:
        head = Head(embed // (group * heads))
        self.query = nn.Linear(embed, (group, heads, head), bias=False)
        self.key = nn.Linear(embed, (group, head), bias=False)
        self.value = nn.Linear(embed, (group, head), bias=False)
        self.out = nn.Linear((group, heads, head), embed, bias=False)

    def __call__(self, x: Stream) -> Stream:
        q, k, v = rotate(self.query(x)), rotate(self.key(x)), self.value(x)
        return self.out(nn.attention(q, k, v, query=Seq, key=Seq, over=Head, causal=True))


class Block(nn.Module):
    def __init__(self, embed: Embed, group: Group, heads: Heads) -> None:
        hidden = Hidden(4 * embed)
        self.attend = nn.Sequential(nn.RMSNorm(embed), Attention(embed, group, heads))
        self.think = nn.Sequential(
            nn.RMSNorm(embed), nn.Linear(embed, hidden), nn.GELU("tanh"), nn.Linear(hidden, embed)
        )
        self.drop = nn.Dropout(0.05)

    def __call__(self, x: Stream) -> Stream:
        x = x + self.drop(self.attend(x))
        return x + self.drop(self.think(x))


class Transformer(nn.Module):
    def __init__(self, chars: Char, embed: Embed, group: Group, heads: Heads, depth: int) -> None:
        self.embed = nn.Embedding(chars, embed)
        self.blocks = [Block(embed, group, heads) for _ in range(depth)]
        self.predict = nn.Sequential(nn.RMSNorm(embed), nn.Linear(embed, chars))

    def __call__(self, chars: Chars) -> NamedTensor[Float32, Batch, Seq, Char]:
        x = self.embed(chars)
        for block in self.blocks:
            x = block(x)
        return self.predict(x)


def loss_on_a_batch(
    model: Transformer, text: NamedTensor[Int64, Text], world: distributed.World
) -> NamedTensor[Float32]:
    """How well the model predicts each next character of this rank's random passages."""
    starts = nt.randint(BATCH, low=0, high=text.size(Text) - CONTEXT, device=text.device)
    starts = world.shard(starts, Batch)
    start, offset = nt.broadcast(starts, nt.arange(CONTEXT, device=text.device))
    places = start + offset
    return nn.cross_entropy(model(text[Text, places]), text[Text, places + 1], over=Char)


def train(
    model: Transformer, text: NamedTensor[Int64, Text], steps: int, checkpoint: Path | None
) -> None:
    world = distributed.init(text.device)
    optimizer = optim.AdamW(model.parameters(), lr=3e-3)
    schedule = optim.Cosine(optimizer, steps, warmup=steps // 20)
    done = nt.zeros(dtype=Int64)
    state = {
        "model": model,
        "optimizer": optimizer,
        "schedule": schedule,
        "random": nt.default_generator(),
        "done": done,
    }
    if checkpoint and checkpoint.exists():
        nt.restore(checkpoint, state)

    @nt.compile
    def step() -> NamedTensor[Float32]:
        loss = loss_on_a_batch(model, text, world)
        optimizer.zero_grad()
        loss.backward()
        world.average_gradients(model.parameters())
        optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        return loss

    remaining = range(int(done) + 1, steps + 1)
    progress = tqdm(remaining, "training", steps, initial=int(done), disable=world.rank > 0)
    # The handler only takes note, so that all the ranks stop after the same step.
    preempted = Event()
    usual = signal.signal(signal.SIGTERM, lambda *_: preempted.set())
    try:
        for number in progress:
            progress.set_postfix(loss=f"{step():.3f}", refresh=False)
            done += 1
            stop = world.sum(nt.tensor(preempted.is_set(), device=world.device)) > 0
            if checkpoint and (stop or number % STEPS_BETWEEN_SAVES == 0 or number == steps):
                world.save(checkpoint, state)
            if stop:
                sys.exit(128 + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, usual)


def sample(model: Transformer, chars: Chars, count: int) -> Chars:
    """`chars`, and `count` more drawn from the model."""
    for _ in range(count):
        logits = model(chars[Seq, -CONTEXT:])[Seq, -1:]
        chars = nt.concat([chars, nt.categorical(logits / 0.7, Char)], Seq)
    return chars


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="by default, Python's own help topics")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    parser.add_argument("--sample", type=int, default=300, help="how many characters to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    world = distributed.init(args.device)

    source = args.text.read_text("utf-8") if args.text else "\n".join(topics.values())
    if len(source) // 10 <= CONTEXT:
        parser.error(f"the text needs {10 * (CONTEXT + 1)} characters or more")
    alphabet = sorted(set(source))
    numbers = {char: number for number, char in enumerate(alphabet)}
    text = nt.tensor([numbers[char] for char in source], Text, device=world.device)
    training, held_out = text[Text, : -(len(source) // 10)], text[Text, -(len(source) // 10) :]

    nt.seed(0)
    model = Transformer(Char(len(alphabet)), Embed(128), Group(2), Heads(2), depth=3)
    train(model.to(world.device), training, args.steps, args.checkpoint)

    model.eval().freeze()
    losses = nt.stack([loss_on_a_batch(model, held_out, world) for _ in range(10)], Batch)
    loss = world.mean(losses.mean())
    if world.rank > 0:
        return
    print(f"held-out loss: {loss:.3f} nats a character\n")
    prompt = held_out[Text, :CONTEXT].rename(Text, Seq).unsqueeze(Batch)
    written = sample(model, prompt, args.sample)[Batch, 0]
    print("".join(alphabet[number] for number in written.tolist()))


if __name__ == "__main__":
    main()
