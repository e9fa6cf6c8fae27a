"""Match images to captions with two towers and a contrastive loss."""

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Caption(Dim): ...
class Seq(Dim): ...
class Vocab(Dim): ...
class Feature(Dim): ...
class Embed(Dim): ...
class Best(Dim): ...


Vectors = NamedTensor[Float32, Batch, Embed]
PAIRS, WORDS = 16, 40


class Towers(nn.Module):
    def __init__(self, embed: Embed) -> None:
        self.project = nn.Linear(Feature(24), embed)
        self.words = nn.Embedding(Vocab(WORDS), embed)
        self.log_scale = nn.parameter(nt.tensor(2.0))

    def image(self, features: NamedTensor[Float32, Batch, Feature]) -> Vectors:
        vectors = self.project(features)
        return vectors / vectors.norm(Embed)

    def caption(self, words: NamedTensor[Int64, Batch, Seq]) -> Vectors:
        real = (words > 0).astype(Float32)
        pooled = (self.words(words) * real).sum(Seq) / real.sum(Seq).clip(min=1)
        return pooled / pooled.norm(Embed)

    def scores(self, images: Vectors, captions: Vectors) -> NamedTensor[Float32, Batch, Caption]:
        return nt.dot(images, captions.rename(Batch, Caption), over=Embed) * self.log_scale.exp()


nt.seed(0)
features = nt.randn(Batch(PAIRS), Feature(24))
words = nt.randint(Batch(PAIRS), Seq(5), low=1, high=WORDS).pad(Seq, 0, 2)
model = Towers(Embed(16))
optimizer = optim.AdamW(model.parameters(), lr=0.02)


@nt.compile
def step() -> NamedTensor[Float32]:
    scores = model.scores(model.image(features), model.caption(words))
    forwards = nn.cross_entropy(scores, nt.arange(Batch(PAIRS)), over=Caption)
    backwards = nn.cross_entropy(scores, nt.arange(Caption(PAIRS)), over=Batch)
    loss = (forwards + backwards) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


for number in range(5):
    print(f"step {number}: loss {step().item():.5f}")

with nt.no_grad():
    _, best = model.scores(model.image(features), model.caption(words)).topk(Caption, Best(3))
    found = (best == nt.arange(Batch(PAIRS))).any(Best)
    print(f"recall at 3: {found.mean().item():.3f}")
