"""Train a residual network on colour images, and measure its accuracy."""

import numpy as np

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Channel(Dim): ...
class Height(Dim): ...
class Width(Dim): ...
class Label(Dim): ...


Images = NamedTensor[Float32, Batch, Height, Width, Channel]
Labels = NamedTensor[Int64, Batch]
PLANE = Height, Width


class Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        self.first = nn.Conv2d(
            Channel(before), Channel(after), over=PLANE, padding=1, stride=stride
        )
        self.norm = nn.BatchNorm(Channel(after))
        self.second = nn.Conv2d(Channel(after), Channel(after), over=PLANE, padding=1)
        self.skip = nn.Conv2d(Channel(before), Channel(after), over=PLANE, kernel=1, stride=stride)

    def __call__(self, x: Images) -> Images:
        return (self.second(self.norm(self.first(x)).relu()) + self.skip(x)).relu()


class Network(nn.Module):
    def __init__(self, classes: int) -> None:
        self.stem = nn.Conv2d(Channel(3), Channel(8), over=PLANE, padding=1)
        self.stages = [Residual(8, 16, stride=2), Residual(16, 24, stride=2)]
        self.drop = nn.Dropout(0.2)
        self.head = nn.Linear(Channel(24), Label(classes))

    def __call__(self, images: Images) -> NamedTensor[Float32, Batch, Label]:
        x = self.stem(images)
        for stage in self.stages:
            x = stage(x)
        return self.head(self.drop(x.mean(Height, Width)))


def load(count: int, seed: int) -> tuple[Images, Labels]:
    random = np.random.default_rng(seed)
    classes = random.integers(0, 5, count)
    pixels = random.integers(0, 128, (count, 12, 12, 3)) + 30 * classes[:, None, None, None]
    images = nt.tensor(pixels / 255, Batch, Height, Width, Channel, dtype=Float32)
    return images - images.mean(Batch, Height, Width), nt.tensor(classes, Batch, dtype=Int64)


nt.seed(0)
images, labels = load(64, seed=0)
model = Network(classes=5)
optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for epoch in range(3):
    total = 0.0
    for batch in nt.randperm(Batch(64)).split(Batch, 4):
        loss = nn.cross_entropy(model(images[Batch, batch]), labels[Batch, batch], over=Label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / 4:.5f}")

images, labels = load(32, seed=1)
model.eval()
with nt.no_grad():
    logits = model(images)
    right = logits.argmax(Label) == labels
    print(f"accuracy {right.mean().item():.3f}, confidence {logits.max(Label).mean().item():.5f}")
