"""Train a vision transformer in mixed precision, then fine-tune a new head on it."""

import namedtensor as nt
from namedtensor import BFloat16, Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Channel(Dim): ...
class Height(Dim): ...
class Width(Dim): ...
class Row(Dim): ...
class Col(Dim): ...
class Down(Dim): ...
class Across(Dim): ...
class Seq(Dim): ...
class Embed(Dim): ...
class Heads(Dim): ...
class Label(Dim): ...


Images = NamedTensor[Float32, Batch, Channel, Height, Width]
SIDE, PATCH, WIDTH = 12, 4, 24


class Backbone(nn.Module):
    def __init__(self, embed: Embed) -> None:
        self.project = nn.Linear((Channel(3), Down(PATCH), Across(PATCH)), embed)
        self.summary = nn.parameter(nt.zeros(Seq(1), embed))
        self.positions = nn.parameter(0.02 * nt.randn(Seq((SIDE // PATCH) ** 2 + 1), embed))
        self.attend = nn.MultiHeadAttention(embed, Heads(4), over=Seq)
        self.norm = nn.LayerNorm(embed)

    def __call__(self, images: Images) -> NamedTensor[Float32, Batch, Embed]:
        rows = images.unflatten(Height, into=(Row, Down(PATCH)))
        patches = rows.unflatten(Width, into=(Col, Across(PATCH))).flatten(Row, Col, into=Seq)
        tokens = self.project(patches).permute(Batch, Seq, Embed)
        x = nt.concat([self.summary.expand(images.size(Batch)), tokens], Seq) + self.positions
        x = x + self.attend(self.norm(x).astype(BFloat16)).astype(Float32)
        return x[Seq, 0]


def examples(count: int, classes: int) -> tuple[Images, NamedTensor[Int64, Batch]]:
    labels = nt.randint(Batch(count), high=classes)
    return nt.randn(Batch(count), Channel(3), Height(SIDE), Width(SIDE)) + labels.astype(
        Float32
    ), labels


def fit(backbone: Backbone, head: nn.Linear[Embed, Label], classes: int) -> None:
    optimizer = optim.AdamW([*backbone.parameters(), *head.parameters()], lr=0.01)
    for step in range(1, 9):
        images, labels = examples(16, classes)
        loss = nn.cross_entropy(head(backbone(images)), labels, over=Label, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 4 == 0:
            print(f"step {step}: loss {loss.item():.5f}")


nt.seed(0)
backbone = Backbone(Embed(WIDTH))
fit(backbone, nn.Linear(Embed(WIDTH), Label(4)), classes=4)
fit(backbone.freeze(), nn.Linear(Embed(WIDTH), Label(7)), classes=7)
