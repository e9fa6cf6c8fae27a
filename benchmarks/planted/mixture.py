"""Fit a mixture of Gaussians by expectation maximisation."""

import math
from typing import NamedTuple

import numpy as np

import namedtensor as nt
from namedtensor import Dim, Float64, NamedTensor


class Sample(Dim): ...
class Feature(Dim): ...
class Component(Dim): ...


Points = NamedTensor[Float64, Sample, Feature]
Table = NamedTensor[Float64, Sample, Component]
COMPONENTS = 3


class Mixture(NamedTuple):
    weights: NamedTensor[Float64, Component]
    means: NamedTensor[Float64, Component, Feature]
    variances: NamedTensor[Float64, Component, Feature]


def log_joint(points: Points, mixture: Mixture) -> Table:
    each, means = nt.broadcast(points, mixture.means)
    terms = (each - means).square() / mixture.variances + (2 * math.pi * mixture.variances).log()
    return -0.5 * terms.sum(Feature) + mixture.weights.log()


def maximise(points: Points, shares: Table) -> Mixture:
    counts = shares.sum(Sample)
    means = nt.dot(shares, points, over=Sample) / counts
    squares = nt.dot(shares, points.square(), over=Sample) / counts
    return Mixture(counts / counts.sum(), means, squares - means.square() + 1e-6)


random = np.random.default_rng(0)
centres = 3 * random.normal(size=(COMPONENTS, 3))
data = centres[random.integers(0, COMPONENTS, 150)] + random.normal(size=(150, 3))
points = nt.tensor(data, Sample, Feature, dtype=Float64)

first = points[Sample, :COMPONENTS].rename(Sample, Component)
weights = nt.full(1 / COMPONENTS, Component(COMPONENTS), dtype=Float64)
mixture, best = Mixture(weights, first, nt.ones_like(first)), -math.inf
for _ in range(20):
    joint = log_joint(points, mixture)
    likelihood = joint.logsumexp(Component).mean().item()
    print(f"log-likelihood {likelihood:.6f}")
    if likelihood - best < 1e-4:
        break
    mixture, best = maximise(points, joint.softmax(Component)), likelihood

print(log_joint(points, mixture).argmax(Component).bincount(Component(COMPONENTS)).tolist())
