"""Cluster scikit-learn's handwritten digits with k-means, without looking at their labels."""

import argparse

from sklearn.datasets import load_digits
from tqdm import trange

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor


class Sample(Dim): ...
class Pixel(Dim): ...
class Cluster(Dim): ...
class Digit(Dim): ...


Points = NamedTensor[Float32, Sample, Pixel]
Centres = NamedTensor[Float32, Cluster, Pixel]


def spread_out(points: Points, clusters: Cluster) -> Centres:
    """k-means++: draw each centre by its squared distance from those drawn before."""
    chosen: list[NamedTensor[Float32, Pixel]] = []
    distances = nt.ones(points.size(Sample), device=points.device)
    for _ in range(clusters):
        chosen.append(points[Sample, nt.categorical(2 * distances.log(), Sample)])
        centres = nt.stack(chosen, Cluster)
        distances = nt.cdist(points, centres, over=Pixel).min(Cluster)
    return centres


def nearest(points: Points, centres: Centres) -> NamedTensor[Int64, Sample]:
    return nt.cdist(points, centres, over=Pixel).argmin(Cluster)


@nt.compile
def improve(points: Points, centres: Centres) -> Centres:
    """Move each centre to the mean of the points that it is nearest to, if there are any."""
    members = nearest(points, centres).one_hot(centres.size(Cluster))
    counts = members.sum(Sample)
    return nt.where(counts > 0, nt.dot(members, points, over=Sample) / counts, centres)


def kmeans(points: Points, clusters: Cluster, rounds: int = 100) -> Centres:
    centres = spread_out(points, clusters)
    for _ in (progress := trange(rounds, desc="clustering", unit="round")):
        before, centres = centres, improve(points, centres)
        progress.set_postfix(moved=f"{(centres - before).norm():.3f}")
        if nt.equal(centres, before):
            break
    return centres


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.clusters < 1:
        parser.error("--clusters is 1 or more")

    nt.seed(0)
    digits = load_digits()
    points = nt.tensor(digits.data, Sample, Pixel, dtype=Float32, device=args.device)
    labels = nt.tensor(digits.target, Sample, dtype=Int64, device=args.device)
    clusters = Cluster(args.clusters)
    members = nearest(points, kmeans(points, clusters)).one_hot(clusters)
    tally = nt.dot(members, labels.one_hot(Digit(10)), over=Sample)
    print(f"in a cluster led by their own digit: {tally.max(Digit).sum() / tally.sum():.1%}")


if __name__ == "__main__":
    main()
