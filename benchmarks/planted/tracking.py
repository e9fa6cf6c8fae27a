"""Track a moving point with a particle filter, in double precision."""

import numpy as np

import namedtensor as nt
from namedtensor import Dim, Float64, NamedTensor


class Time(Dim): ...
class Particle(Dim): ...
class State(Dim): ...
class Next(Dim): ...
class Reading(Dim): ...


Cloud = NamedTensor[Float64, Particle, State]
PARTICLES, STEPS, DT, NOISE = 300, 15, 0.1, 0.2

motion = nt.tensor(np.eye(4) + DT * np.eye(4, k=2), Next, State, dtype=Float64)
sensor = nt.tensor(np.eye(2, 4), Reading, State, dtype=Float64)


def predict(cloud: Cloud) -> Cloud:
    moved = nt.dot(cloud, motion, over=State).rename(Next, State)
    return moved + 0.05 * nt.randn(Particle(PARTICLES), State(4), dtype=Float64)


def update(
    cloud: Cloud, reading: NamedTensor[Float64, Reading]
) -> tuple[Cloud, NamedTensor[Float64, State]]:
    misses = nt.dot(cloud, sensor, over=State) - reading
    scores = -0.5 * misses.square().sum(Reading) / NOISE**2
    estimate = nt.dot(scores.softmax(Particle), cloud, over=Particle)
    survivors = nt.categorical(scores.expand(Next(PARTICLES)), Particle).rename(Next, Particle)
    return cloud[Particle, survivors], estimate


nt.seed(0)
path = np.outer(DT * np.arange(1, STEPS + 1), [1.0, -0.5])
truth = nt.tensor(path, Time, Reading, dtype=Float64)
readings = truth + NOISE * nt.randn_like(truth)

cloud = nt.randn(Particle(PARTICLES), State(4), dtype=Float64)
estimates = []
for reading in readings.unbind(Time):
    cloud, estimate = update(predict(cloud), reading)
    estimates.append(estimate)
track = nt.stack(estimates, Time)
positions = track[State, :2].rename(State, Reading)
speeds = (positions[Time, 1:] - positions[Time, :-1]).norm(Reading) / DT
print(f"error {(positions - truth).norm(Reading).mean().item():.12f}")
print(f"speed {speeds.mean().item():.12f}")
