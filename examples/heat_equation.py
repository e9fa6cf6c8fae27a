"""Solve the heat equation with a physics-informed network, which trains on no data at all.

A rod from x = 0 to 1 starts at the temperature sin(pi x), and its ends are held at 0. The loss is
how far the network is from obeying du/dt = DIFFUSIVITY * d2u/dx2.
"""

import argparse
import math

from tqdm import trange

import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor, nn, optim


class Point(Dim): ...
class Coordinate(Dim): ...
class Hidden(Dim): ...
class Value(Dim): ...


Field = NamedTensor[Float32, Point]

DIFFUSIVITY = 0.2


class Temperature(nn.Module):
    def __init__(self, hidden: Hidden) -> None:
        self.network = nn.Sequential(
            nn.Linear(Coordinate(2), hidden),
            nn.Tanh(),
            nn.Linear(hidden, hidden),
            nn.Tanh(),
            nn.Linear(hidden, Value(1)),
        )

    def __call__(self, x: Field, t: Field) -> Field:
        change = self.network(nt.stack([x, t], Coordinate)).squeeze(Value)
        # Whatever the network says, the start and the ends are right.
        return (math.pi * x).sin() + t * x * (1 - x) * change


def derivative(u: Field, wrt: Field) -> Field:
    """Points do not affect each other, so the gradient of the sum is each one's own derivative."""
    return nt.grad(u.sum(), wrt=wrt)


def residual(model: Temperature, x: Field, t: Field) -> Field:
    u = model(x, t)
    return derivative(u, t) - DIFFUSIVITY * derivative(derivative(u, x), x)


def solve(device: str, steps: int) -> float:
    """Train, and give the largest difference from the exact solution."""
    nt.seed(0)
    model = Temperature(Hidden(32)).to(device)
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    schedule = optim.Cosine(optimizer, steps)

    @nt.compile
    def step() -> NamedTensor[Float32]:
        x, t = (nt.rand(Point(256), device=device, requires_grad=True) for _ in "xt")
        loss = residual(model, x, t).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    for _ in (progress := trange(steps, desc="training")):
        progress.set_postfix(residual=f"{step():.1e}", refresh=False)

    x, t = (nt.rand(Point(10_000), device=device) for _ in "xt")
    exact = (math.pi * x).sin() * (-DIFFUSIVITY * math.pi**2 * t).exp()
    return float(abs(model(x, t) - exact).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(f"largest error: {solve(args.device, args.steps):.1e}")


if __name__ == "__main__":
    main()
