"""Forecast several sensors with a recurrent cell written as a scan."""

import numpy as np

import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor, nn, optim


class Batch(Dim): ...
class Time(Dim): ...
class Sensor(Dim): ...
class Hidden(Dim): ...
class Horizon(Dim): ...


Series = NamedTensor[Float32, Time, Sensor]
Windows = NamedTensor[Float32, Batch, Time, Sensor]
Future = NamedTensor[Float32, Batch, Horizon, Sensor]
State = NamedTensor[Float32, Batch, Hidden]
PAST, AHEAD, SENSORS = 10, 3, 4


class Forecaster(nn.Module):
    def __init__(self, hidden: Hidden) -> None:
        self.hidden = hidden
        self.read, self.recur = nn.Linear(Sensor(SENSORS), hidden), nn.Linear(hidden, hidden)
        self.predict = nn.Linear(hidden, (Horizon(AHEAD), Sensor(SENSORS)))

    def cell(
        self, state: State, reading: NamedTensor[Float32, Batch, Sensor]
    ) -> tuple[State, State]:
        state = (self.read(reading) + self.recur(state)).tanh()
        return state, state

    def __call__(self, past: Windows) -> Future:
        last, _ = nt.scan(self.cell, nt.zeros(past.size(Batch), self.hidden), past, over=Time)
        return self.predict(last) + past[Time, -1]


def windows(series: Series, starts: range) -> tuple[Windows, Future]:
    both = nt.stack([series[Time, start : start + PAST + AHEAD] for start in starts], Batch)
    return both[Time, :PAST], both[Time, PAST:].rename(Time, Horizon)


nt.seed(0)
waves = np.sin(np.outer(np.arange(120), [0.1, 0.2, 0.3, 0.5])) * [1, 2, 5, 10]
raw = nt.tensor(waves, Time, Sensor, dtype=Float32)
mean, spread = raw[Time, :90].mean(Time), raw[Time, :90].std(Time)
series = (raw - mean) / spread

model = Forecaster(Hidden(16))
optimizer = optim.Adam(model.parameters(), lr=0.02)
past, future = windows(series, range(0, 90 - PAST - AHEAD, 4))
for epoch in range(1, 11):
    loss = nn.mse_loss(model(past), future)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if epoch % 5 == 0:
        print(f"epoch {epoch}: loss {loss.item():.5f}")

past, future = windows(series, range(90, 120 - PAST - AHEAD + 1))
with nt.no_grad():
    errors = (abs(model(past) - future) * spread).mean(Batch, Horizon)
for sensor in range(SENSORS):
    print(f"sensor {sensor}: mean error {errors[Sensor, sensor].item():.4f}")
