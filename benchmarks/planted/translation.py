"""Train a recurrent encoder and decoder with attention, on padded sentences."""

import namedtensor as nt
from namedtensor import Bool, Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Source(Dim): ...
class Target(Dim): ...
class Vocab(Dim): ...
class Embed(Dim): ...
class Hidden(Dim): ...


PAD, WORDS = 0, 30
Sources = NamedTensor[Int64, Batch, Source]
Targets = NamedTensor[Int64, Batch, Target]


def attend(
    queries: NamedTensor[Float32, Batch, Target, Hidden],
    memory: NamedTensor[Float32, Batch, Source, Hidden],
    real: NamedTensor[Bool, Batch, Source],
) -> NamedTensor[Float32, Batch, Target, Hidden]:
    scores = nt.dot(queries, memory, over=Hidden).mask_fill(~real, -1e9)
    return nt.dot(scores.softmax(Source), memory, over=Source)


class Translator(nn.Module):
    def __init__(self, embed: Embed, hidden: Hidden) -> None:
        self.source_words = nn.Embedding(Vocab(WORDS), embed)
        self.target_words = nn.Embedding(Vocab(WORDS), embed)
        self.encoder = nn.GRU(embed, hidden, over=Source)
        self.decoder = nn.GRU(embed, hidden, over=Target)
        self.predict = nn.Linear(Hidden(2 * hidden), Vocab(WORDS))

    def __call__(
        self, source: Sources, target: Targets
    ) -> NamedTensor[Float32, Batch, Target, Vocab]:
        real = source != PAD
        memory, state = self.encoder(self.source_words(source), mask=real)
        queries, _ = self.decoder(self.target_words(target), state)
        return self.predict(nt.concat([queries, attend(queries, memory, real)], Hidden))


def sentences() -> tuple[Sources, Targets]:
    length, position = nt.broadcast(nt.randint(Batch(12), low=3, high=9), nt.arange(Source(8)))
    source = nt.randint(Batch(12), Source(8), low=2, high=WORDS).mask_fill(position >= length, PAD)
    start = nt.ones(Batch(12), Target(1), dtype=Int64)
    return source, nt.concat([start, source.rename(Source, Target)], Target)


nt.seed(0)
model = Translator(Embed(16), Hidden(24))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for step in range(1, 13):
    source, target = sentences()
    logits = model(source, target[Target, :-1])
    loss = nn.cross_entropy(logits, target[Target, 1:], over=Vocab, ignore_index=PAD)
    optimizer.zero_grad()
    loss.backward()
    optim.clip_grad_norm(model.parameters(), 1.0)
    optimizer.step()
    if step % 4 == 0:
        print(f"step {step}: perplexity {loss.exp().item():.4f}")
