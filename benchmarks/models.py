"""Whole models that are not among the workloads of `training.py`, beside PyTorch eager.

    python -m benchmarks.models [NAME ...]

Both start from PyTorch's weights, and must give the same first loss.
"""

import math
import sys

import numpy as np
import torch
from torch.nn import functional

import namedtensor as nt
from namedtensor import nn, optim
from tests.dims import Batch, Channel, Embed, Height, Hidden, Seq, Vocab, Width

from .timing import race

PLANE = Height, Width


class Ours:
    Module, Sequential, ReLU = nn.Module, nn.Sequential, nn.ReLU

    def conv(inputs, outputs, kernel, stride=1, groups=1):
        options = {"padding": kernel // 2, "groups": groups, "bias": False}
        layer = nn.Conv2d(Channel(inputs), Channel(outputs), PLANE, kernel, stride, **options)
        return nn.Sequential(layer, nn.BatchNorm(Channel(outputs)))

    def pool():
        return nn.MaxPool2d(PLANE, 3, 2, padding=1)

    def language(vocab, width):
        embed, hidden = Embed(width), Hidden(width)
        recurrent = nn.LSTM(embed, hidden, Seq, layers=2)
        return nn.Embedding(Vocab(vocab), embed), recurrent, nn.Linear(hidden, Vocab(vocab))

    def loss(logits, ids):
        return nn.cross_entropy(logits, ids, over=Vocab)


class Theirs:
    Module, Sequential, ReLU = torch.nn.Module, torch.nn.Sequential, torch.nn.ReLU

    def conv(inputs, outputs, kernel, stride=1, groups=1):
        layer = torch.nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, False)
        return torch.nn.Sequential(layer, torch.nn.BatchNorm2d(outputs))

    def pool():
        return torch.nn.MaxPool2d(3, 2, 1)

    def language(vocab, width):
        recurrent = torch.nn.LSTM(width, width, 2, batch_first=True)
        return torch.nn.Embedding(vocab, width), recurrent, torch.nn.Linear(width, vocab)

    def loss(logits, ids):
        return functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


def module(library, formula, *parts):
    """A module of either library that computes `formula(x, *parts)`."""

    class Composed(library.Module):
        def __call__(self, x):
            return formula(x, *(getattr(self, f"part{i}") for i in range(len(parts))))

    composed = Composed()
    for i, part in enumerate(parts):
        setattr(composed, f"part{i}", part)
    return composed


def residual(library, body, *shortcut):
    def formula(x, body, shortcut=lambda x: x):
        return (body(x) + shortcut(x)).relu()

    return module(library, formula, library.Sequential(*body), *shortcut)


def scored(library, *layers):
    return module(library, lambda x, body: (body(x) ** 2).mean(), library.Sequential(*layers))


def resnet18(library):
    conv, inputs = library.conv, 64
    layers = [conv(3, 64, 7, 2), library.ReLU(), library.pool()]
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        body = conv(inputs, outputs, 3, stride), library.ReLU(), conv(outputs, outputs, 3)
        shortcut = [conv(inputs, outputs, 1, stride)] if stride > 1 else []
        layers.append(residual(library, body, *shortcut))
        inputs = outputs
    return scored(library, *layers)


def mobilenet(library):
    conv, relu = library.conv, library.ReLU
    layers = [conv(3, 24, 3, 2), relu()]
    for stride in (1, 2, 1):
        layers += conv(24, 144, 1), relu(), conv(144, 144, 3, stride, 144), relu(), conv(144, 24, 1)
    return scored(library, *layers)


def lstm(library):
    def formula(ids, table, recurrent, head):
        return library.loss(head(recurrent(table(ids))[0]), ids)

    return module(library, formula, *library.language(5000, 200))


def images(batch, side):
    array = np.random.default_rng(0).standard_normal((batch, 3, side, side), "f4")
    return array, (Batch, Channel, *PLANE)


MODELS = {
    "resnet18": (resnet18, images(16, 64), True),
    "resnet18-inference": (resnet18, images(1, 224), False),
    "mobilenet": (mobilenet, images(16, 56), True),
    "lstm": (lstm, (np.random.default_rng(0).integers(5000, size=(20, 35)), (Batch, Seq)), True),
}


def step_of(model, x, optimizer, no_grad):
    def infer():
        with no_grad():
            return model(x)

    def train():
        loss = model(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    model.train(optimizer is not None)
    return train if optimizer else infer


def steps(name):
    """Ours and PyTorch's."""
    build, (array, dims), trains = MODELS[name]
    ours, theirs = build(Ours), build(Theirs)
    ours.load_state_dict(theirs.state_dict(), by_position=True)
    optimizers = (
        optim.SGD(ours.parameters(), lr=1e-3, momentum=0.9),
        torch.optim.SGD(theirs.parameters(), lr=1e-3, momentum=0.9, fused=True),
    )
    own, other = optimizers if trains else (None, None)
    return (
        step_of(ours, nt.tensor(array, *dims), own, nt.no_grad),
        step_of(theirs, torch.tensor(array), other, torch.no_grad),
    )


if __name__ == "__main__":
    print(f"{'milliseconds':20}  compiled uncompiled    PyTorch  times as fast")
    for name in sys.argv[1:] or MODELS:
        step, peer = steps(name)
        if not math.isclose(step().item(), peer().item(), rel_tol=1e-3):
            raise SystemExit(f"the losses of {name} differ")
        times = race((nt.compile(step), step, peer), rounds=5, rest=0.1)
        cells = "".join(f"{seconds * 1e3:10.1f} " for seconds in times)
        print(f"{name:20}{cells}{times[2] / times[0]:6.2f}{times[2] / times[1]:6.2f}")
