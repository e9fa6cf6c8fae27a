"""A small model and its training step, for the tests of modules, optimizers and checkpoints."""

import numpy as np

import namedtensor as nt
from namedtensor import nn, optim
from tests.dims import Batch, Embed, Hidden

MODES = ["eager", "compiled", "frozen"]


class Affine(nn.Module):
    def __init__(self, source, target):
        self.weight = nn.parameter(nt.randn(target, source) * 0.5)
        self.bias = nn.parameter(nt.randn(target) * 0.1)

    def __call__(self, x):
        return nt.dot(x, self.weight, over=self.weight.dims[1]) + self.bias


class Net(nn.Module):
    def __init__(self, hidden=4):
        self.first = Affine(Embed(4), Hidden(hidden))
        self.second = Affine(Hidden(hidden), Embed(4))

    def __call__(self, x):
        h = self.first(x).relu()
        if self.training:
            h = h * (nt.rand(*h.shape, device=h.device) > 0.25)
        return self.second(h)


class Tuned(nn.Module):
    """A frozen layer, a half-precision one, and private weights of each kind."""

    def __init__(self):
        self.first = Affine(Embed(4), Hidden(4)).freeze()
        self.second = Affine(Hidden(4), Embed(4))
        self.half = Affine(Embed(4), Hidden(4)).astype(nt.BFloat16)
        self._norm = nn.BatchNorm(Hidden(4))
        self._gain = nn.parameter(nt.ones(Embed(4)))
        self._cache = nt.ones(Embed(4))

    def __call__(self, x):
        h = self.first(x) + self.half(x.astype(nt.BFloat16)).astype(nt.Float32)
        return self.second(self._norm(h).tanh()) * self._gain


def tuning():
    model = Tuned()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    return {"model": model, "optimizer": optimizer, "schedule": optim.StepDecay(optimizer, 2, 0.5)}


def batch(size=6):
    return nt.tensor(np.random.default_rng(0).normal(size=(size, 4)).astype("f4"), Batch, Embed)


def compiled(function, mode):
    return function if mode == "eager" else nt.compile(function, frozen=mode == "frozen")


def trainer(model, optimizer, schedule=None, mode="eager"):
    def step(x):
        loss = ((model(x) - x) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        if schedule is not None:
            schedule.step()
        return loss

    return compiled(step, mode)


def same_state(a, b):
    """Whether two stateful objects, or snapshots, agree bit for bit."""
    a, b = (x if isinstance(x, dict) else x.state_dict() for x in (a, b))
    return a.keys() == b.keys() and all(
        (x.shape, x.dtype, x.numpy().tobytes()) == (y.shape, y.dtype, y.numpy().tobytes())
        for x, y in ((a[key], b[key]) for key in a)
    )
