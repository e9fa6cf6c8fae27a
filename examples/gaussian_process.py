"""Fit a Gaussian process to noisy points, learning its length scale, amplitude and noise."""

import argparse
from typing import TypeVar

import namedtensor as nt
from namedtensor import Dim, Float64, NamedTensor, Twin, linalg, nn, optim


class Point(Dim): ...
class Query(Dim): ...


D = TypeVar("D", bound=Dim)
Points = NamedTensor[Float64, Point]
Queries = NamedTensor[Float64, Query]


class GaussianProcess(nn.Module):
    def __init__(self) -> None:
        self.log_length = nt.zeros(dtype=Float64, requires_grad=True)
        self.log_amplitude = nt.zeros(dtype=Float64, requires_grad=True)
        self.log_noise = nt.zeros(dtype=Float64, requires_grad=True)

    def kernel(self, x: Points, z: NamedTensor[Float64, D]) -> NamedTensor[Float64, Point, D]:
        length = self.log_length.exp()
        squares = nt.pairwise(x / length, "-", z / length).square()
        return (2 * self.log_amplitude - squares / 2).exp()

    def factor(self, x: Points) -> NamedTensor[Float64, Point, Twin[Point]]:
        noise = (2 * self.log_noise).exp().expand_as(x).diag(Point)
        return linalg.cholesky(self.kernel(x, x.rename(Point, Twin[Point])) + noise)

    def log_likelihood(self, x: Points, y: Points) -> NamedTensor[Float64]:
        """Up to a constant."""
        factor = self.factor(x)
        half_log_det = factor.diagonal(Point, Twin[Point]).log().sum()
        return -y @ linalg.cho_solve(factor, y) / 2 - half_log_det

    def predict(self, x: Points, y: Points, z: Queries) -> tuple[Queries, Queries]:
        """The mean and the standard deviation of the function at `z`."""
        factor, k = self.factor(x), self.kernel(x, z)
        explained = linalg.solve_triangular(factor, k).square().sum(Point)
        return linalg.cho_solve(factor, y) @ k, ((2 * self.log_amplitude).exp() - explained).sqrt()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--plot", default="gaussian_process.png")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    device: str = args.device

    nt.seed(0)
    x = 10 * nt.rand(Point(100), dtype=Float64, device=device)
    y = x.sin() + 0.2 * nt.randn_like(x)

    model = GaussianProcess().to(device)
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    for _ in range(args.steps):
        optimizer.zero_grad()
        (-model.log_likelihood(x, y)).backward()
        optimizer.step()

    z = nt.linspace(-2, 12, Query(200), dtype=Float64, device=device)
    mean, spread = model.predict(x, y, z)
    figure = mean.plot(x=z, title="The mean, and two standard deviations")
    (ax,) = figure.axes
    ax.fill_between(z.numpy(), (mean - 2 * spread).numpy(), (mean + 2 * spread).numpy(), alpha=0.2)
    y.plot(x=x, scatter=True, ax=ax).savefig(args.plot)
    print(f"length scale {model.log_length.exp():.2f}, noise {model.log_noise.exp():.2f}")


if __name__ == "__main__":
    main()
