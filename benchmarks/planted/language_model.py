"""Train a small GPT on a sequence of tokens, then sample from it."""

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Seq(Dim): ...
class Key(Dim): ...
class Text(Dim): ...
class Vocab(Dim): ...
class Position(Dim): ...
class Embed(Dim): ...
class Hidden(Dim): ...
class Heads(Dim): ...
class Head(Dim): ...


Tokens = NamedTensor[Int64, Batch, Seq]
Stream = NamedTensor[Float32, Batch, Seq, Embed]
VOCAB, CONTEXT, WIDTH, HEADS = 50, 16, 32, 4


class Block(nn.Module):
    def __init__(self, embed: Embed) -> None:
        self.first, self.second = nn.LayerNorm(embed), nn.LayerNorm(embed)
        self.query, self.key, self.value, self.out = (nn.Linear(embed, embed) for _ in range(4))
        self.up, self.down = (
            nn.Linear(embed, Hidden(4 * embed)),
            nn.Linear(Hidden(4 * embed), embed),
        )

    def attend(self, x: Stream) -> Stream:
        q = self.query(x).unflatten(Embed, into=(Heads(HEADS), Head))
        k = self.key(x).unflatten(Embed, into=(Heads(HEADS), Head)).rename(Seq, Key)
        v = self.value(x).unflatten(Embed, into=(Heads(HEADS), Head)).rename(Seq, Key)
        scores = nt.dot(q, k, over=Head) / q.size(Head) ** 0.5
        future = nt.tri(q.size(Seq), k.size(Key)) == 0
        weights = scores.mask_fill(future, -1e9).softmax(Key)
        mixed = nt.dot(weights, v, over=Key).flatten(Heads, Head, into=Embed)
        return self.out(mixed.permute(Batch, Seq, Embed))

    def __call__(self, x: Stream) -> Stream:
        x = x + self.attend(self.first(x))
        return x + self.down(self.up(self.second(x)).gelu())


class Gpt(nn.Module):
    def __init__(self, embed: Embed) -> None:
        self.tokens = nn.Embedding(Vocab(VOCAB), embed)
        self.positions = nn.Embedding(Position(CONTEXT), embed)
        self.blocks = [Block(embed) for _ in range(2)]
        self.norm = nn.LayerNorm(embed)

    def __call__(self, tokens: Tokens) -> NamedTensor[Float32, Batch, Seq, Vocab]:
        x = self.tokens(tokens) + self.positions(nt.arange(tokens.size(Seq)))
        for block in self.blocks:
            x = block(x)
        return nt.dot(self.norm(x), self.tokens.weight, over=Embed) / WIDTH**0.5


def passages(text: NamedTensor[Int64, Text]) -> Tokens:
    starts = nt.randint(Batch(8), high=text.size(Text) - CONTEXT)
    start, offset = nt.broadcast(starts, nt.arange(Seq(CONTEXT + 1)))
    return text[Text, start + offset]


def generate(model: Gpt, tokens: Tokens, count: int) -> Tokens:
    for _ in range(count):
        logits = model(tokens[Seq, -CONTEXT:])[Seq, -1:]
        tokens = nt.concat([tokens, nt.categorical(logits, Vocab)], Seq)
    return tokens


nt.seed(0)
text = nt.arange(Text(2000)) * 7 % VOCAB
model = Gpt(Embed(WIDTH))
optimizer = optim.AdamW(model.parameters(), lr=3e-3)
for step in range(1, 21):
    tokens = passages(text)
    loss = nn.cross_entropy(model(tokens[Seq, :-1]), tokens[Seq, 1:], over=Vocab)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.5f}")

with nt.no_grad():
    print(generate(model, passages(text)[Seq, :12], 8)[Batch, 0].tolist())
