"""Track a drifting object with a Kalman filter, and learn its sensor's noise by gradient descent.

The state is a position and a velocity in the plane, and only the position is measured.
"""

import argparse

import namedtensor as nt
from namedtensor import Dim, Float64, NamedTensor, Twin, linalg, optim


class Time(Dim): ...
class State(Dim): ...
class Meas(Dim): ...


Scalar = NamedTensor[Float64]
Mean = NamedTensor[Float64, State]
Square = NamedTensor[Float64, State, Twin[State]]
Belief = tuple[Mean, Square]
Track = NamedTensor[Float64, Time, Meas]

PUSH, NOISE = 0.02, 0.5


def kalman(
    f: Square,
    q: Square,
    h: NamedTensor[Float64, Meas, State],
    r: NamedTensor[Float64, Meas, Twin[Meas]],
    start: Belief,
    ys: Track,
) -> tuple[Track, Scalar]:
    """The filtered positions, and the log-likelihood of the measurements up to a constant."""

    def step(
        belief: Belief, y: NamedTensor[Float64, Meas]
    ) -> tuple[Belief, tuple[NamedTensor[Float64, Meas], Scalar]]:
        m, p = belief
        m, p = f @ m, f @ p @ f.transpose() + q
        error, s = y - h @ m, h @ p @ h.transpose() + r
        gain = p @ h.transpose() @ linalg.inv(s)
        m, p = m + gain @ error, p - gain @ s @ gain.transpose()
        return (m, p), (h @ m, -(error @ linalg.solve(s, error) + linalg.slogdet(s)[1]) / 2)

    _, (positions, terms) = nt.scan(step, start, ys, over=Time, frozen=True)
    return positions, terms.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--plot", default="kalman_filter.png")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    device: str = args.device

    nt.seed(0)
    velocity = PUSH * nt.randn(Time(300), Meas(2), dtype=Float64, device=device).cumsum(Time)
    ys = velocity.cumsum(Time) + NOISE * nt.randn_like(velocity)

    one = nt.identity(State(4), dtype=Float64, device=device)
    f = one + nt.eye(State(4), Twin[State](4), k=2, dtype=Float64, device=device)
    q = nt.tensor([0, 0, PUSH**2, PUSH**2], State, dtype=Float64, device=device).diag(State)
    h = nt.eye(Meas(2), State(4), dtype=Float64, device=device)
    start = nt.zeros(State(4), dtype=Float64, device=device), one

    log_noise = nt.zeros(Meas(2), dtype=Float64, device=device, requires_grad=True)
    optimizer = optim.Adam([log_noise], lr=0.05)

    def run() -> tuple[Track, Scalar]:
        return kalman(f, q, h, (2 * log_noise).exp().diag(Meas), start, ys)

    for _ in range(args.steps):
        optimizer.zero_grad()
        (-run()[1]).backward()
        optimizer.step()

    positions = run()[0]
    figure = ys[Meas, 1].plot(x=ys[Meas, 0], scatter=True, title="Measured and filtered")
    (ax,) = figure.axes
    positions[Meas, 1].plot(x=positions[Meas, 0], ax=ax)
    ax.set(xlabel="east", ylabel="north")
    figure.savefig(args.plot)
    print(f"the sensor's noise: {log_noise.exp().mean():.2f}")


if __name__ == "__main__":
    main()
