"""Continue a prompt with GPT-2's published weights, keeping keys and values in a cache."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import namedtensor as nt
from namedtensor import Bool, Dim, Float32, Int64, NamedTensor, nn


class Batch(Dim): ...
class Seq(Dim): ...
class Key(Dim): ...
class Vocab(Dim): ...
class Position(Dim): ...
class Embed(Dim): ...
class Hidden(Dim): ...
class Heads(Dim): ...
class Head(Dim): ...


class Role(Dim):
    """Query, key and value."""


class Packed(Dim):
    """Heads side by side, as the published weights have them."""


Tokens = NamedTensor[Int64, Batch, Seq]
Stream = NamedTensor[Float32, Batch, Seq, Embed]
Visible = NamedTensor[Bool, Seq, Key]


class Cache:
    """One block's keys and values. It is made at its full length, so that no size ever changes."""

    def __init__(self, batch: Batch, heads: Heads, length: Key, head: Head, device: str) -> None:
        self.keys = nt.zeros(batch, heads, length, head, device=device)
        self.values = nt.zeros(batch, heads, length, head, device=device)


class Attention(nn.Module):
    def __init__(self, embed: Embed, heads: Heads) -> None:
        self.heads, self.head = heads, Head(embed // heads)
        self.c_attn = nn.Linear(embed, Packed(3 * embed))
        self.c_proj = nn.Linear(Packed(embed), embed)

    def __call__(self, x: Stream, cache: Cache, start: int, visible: Visible) -> Stream:
        q, k, v = self.c_attn(x).unflatten(Packed, into=(Role(3), self.heads, Head)).unbind(Role)
        end = start + x.size(Seq)
        cache.keys[Key, start:end] = k.rename(Seq, Key)
        cache.values[Key, start:end] = v.rename(Seq, Key)
        mixed = nn.attention(
            q, cache.keys, cache.values, query=Seq, key=Key, over=Head, mask=visible
        )
        return self.c_proj(mixed.flatten(Heads, Head, into=Packed))


class Mlp(nn.Module):
    def __init__(self, embed: Embed, hidden: Hidden) -> None:
        self.c_fc = nn.Linear(embed, hidden)
        self.c_proj = nn.Linear(hidden, embed)

    def __call__(self, x: Stream) -> Stream:
        return self.c_proj(self.c_fc(x).gelu("tanh"))


class Block(nn.Module):
    def __init__(self, embed: Embed, heads: Heads) -> None:
        self.ln_1, self.attn = nn.LayerNorm(embed), Attention(embed, heads)
        self.ln_2, self.mlp = nn.LayerNorm(embed), Mlp(embed, Hidden(4 * embed))

    def __call__(self, x: Stream, cache: Cache, start: int, visible: Visible) -> Stream:
        x = x + self.attn(self.ln_1(x), cache, start, visible)
        return x + self.mlp(self.ln_2(x))


class Gpt2(nn.Module):
    """Attributes have the names that the published weights do."""

    def __init__(
        self, vocab: Vocab, context: Position, embed: Embed, heads: Heads, depth: int
    ) -> None:
        self.wte = nn.Embedding(vocab, embed)
        self.wpe = nn.Embedding(context, embed)
        self.h = [Block(embed, heads) for _ in range(depth)]
        self.ln_f = nn.LayerNorm(embed)

    def caches(self, batch: Batch, length: Key) -> list[Cache]:
        """An empty cache for each block."""
        device = self.wte.weight.device
        return [Cache(batch, block.attn.heads, length, block.attn.head, device) for block in self.h]

    def __call__(self, tokens: Tokens, caches: list[Cache], start: int = 0) -> Stream:
        """Read `tokens`, which follow the `start` tokens that the caches hold already."""
        positions = start + nt.arange(tokens.size(Seq), device=tokens.device)
        slots = nt.arange(caches[0].keys.size(Key), device=tokens.device)
        query, key = nt.broadcast(positions, slots)
        x, visible = self.wte(tokens) + self.wpe(positions), key <= query
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, cache, start, visible)
        return self.ln_f(x)

    def logits(self, x: Stream) -> NamedTensor[Float32, Batch, Seq, Vocab]:
        return nt.dot(x, self.wte.weight, over=Embed)


def pretrained(name: str) -> Gpt2:
    """A model from the Hugging Face Hub."""
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    vocab, context = Vocab(config["vocab_size"]), Position(config["n_positions"])
    with nt.dry_run():  # No weights are drawn, only to be replaced.
        model = Gpt2(
            vocab, context, Embed(config["n_embd"]), Heads(config["n_head"]), config["n_layer"]
        )
    file = nt.Checkpoint(hf_hub_download(name, "model.safetensors"))
    prefix = "transformer." if "transformer.wte.weight" in file.keys() else ""  # noqa: SIM118
    # The file's linear layers are transposed. Naming their axes is enough: loading aligns by name.
    model.load_state_dict(
        {
            key: file.tensor(prefix + key, *(own.dims[::-1] if ".c_" in key else own.dims))
            for key, own in model.state_dict().items()
        }
    )
    return model


@nt.compile
def next_token(model: Gpt2, tokens: Tokens, caches: list[Cache], start: int) -> Tokens:
    with nt.no_grad():
        return model.logits(model(tokens, caches, start)[Seq, -1:]).argmax(Vocab)


def generate(model: Gpt2, prompt: Tokens, count: int) -> Iterator[Tokens]:
    """The likeliest next token, `count` times over."""
    caches = model.caches(prompt.size(Batch), Key(prompt.size(Seq) + count))
    tokens, start = prompt, 0
    for _ in range(count):
        tokens, start = next_token(model, tokens, caches, start), start + tokens.size(Seq)
        yield tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about names is that")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(args.model, "tokenizer.json"))
    model, ids = pretrained(args.model).to(args.device), tokenizer.encode(args.prompt).ids
    context = model.wpe.weight.size(Position)
    if not ids or not 0 <= args.tokens <= context - len(ids):
        parser.error(f"the prompt needs a token, and with --tokens must fit in {context}")
    prompt = nt.tensor([ids], Batch, Seq, dtype=Int64, device=args.device)
    print(args.prompt, end="", flush=True)
    # A character may span several tokens.
    decoder = DecodeStream()
    for token in generate(model, prompt, args.tokens):
        print(decoder.step(tokenizer, token[Batch, 0, Seq, 0].item()) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
