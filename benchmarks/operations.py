"""Every row of the case table in Float32, beside PyTorch and hand-written NumPy.

    python -m benchmarks.operations [--only TEXT] [--size small] [--worst 20] [--compiled]

Ratios are our time over the peer's, so less is better. The backward rows time a forward and a
backward pass together. In the permuted rows every operand is stored with its dims reversed.
"""

import argparse
import itertools
import statistics
from typing import NamedTuple

import numpy as np
import torch

import namedtensor as nt
from tests.cases import CASES
from tests.dims import Batch, Channel, Embed, Height, Kept, Seq, Width
from tests.gradients import results_of

from .timing import race

SIZES = {
    "small": {Batch: 8, Seq: 16, Embed: 16, Kept: 4, Channel: 2, Height: 8, Width: 8},
    "large": {Batch: 1024, Seq: 1024, Embed: 256, Kept: 32, Channel: 16, Height: 256, Width: 256},
}


class Row(NamedTuple):
    code: str
    ours: float
    torch: float | None
    numpy: float | None


def forward(function, operands):
    values = list(operands.values())
    return lambda: function(*values)


def forward_and_backward(function, operands, ones_like):
    values = list(operands.values())
    leaves = [x for x in values if x.requires_grad]
    seed = ones_like(results_of(function(*values))[0])

    def step():
        for leaf in leaves:
            leaf.grad = None
        result = results_of(function(*values))[0]
        result.backward(seed)
        return result

    return step


def measure(case, sizes, permuted, backward, compiled):
    arrays = case.arrays(sizes, nt.Float32 if case.result_dtype(nt.Float32) else nt.Int32)
    if permuted:
        arrays = {name: np.asfortranarray(x) for name, x in arrays.items()}
    ours, theirs = {}, {}
    for name, array in arrays.items():
        dims, learns = case.operands[name].dims, backward and name in case.varying
        flipped = permuted and not case.positional
        data, dims = (array.T, dims[::-1]) if flipped else (array, dims)
        ours[name] = nt.tensor(data, *dims, copy=False, requires_grad=learns)
        theirs[name] = torch.from_numpy(array).requires_grad_(learns)
    named, peer = case.function(sizes=sizes), case.torch and case.function("torch", sizes)
    if backward:
        contenders = (
            forward_and_backward(named, ours, nt.ones_like),
            peer and forward_and_backward(peer, theirs, torch.ones_like),
            None,
        )
    else:
        by_hand = forward(case.function("numpy", sizes), arrays)
        contenders = (forward(named, ours), peer and forward(peer, theirs), by_hand)
    if compiled:
        contenders = nt.compile(contenders[0]), *contenders[1:]
    is_large = sizes is SIZES["large"]
    timing = {"rounds": 3, "rest": 0.01, "warm_up": 0.03} if is_large else {"warm_up": 0.15}
    return Row(case.code, *race(contenders, **timing))


def report(title, rows, worst):
    def cell(row, peer):
        theirs = getattr(row, peer)
        return f"{theirs * 1e6:10.1f} {row.ours / theirs:6.2f}" if theirs else " " * 17

    print(f"\n{title}, microseconds\n{'ours':>10} {'PyTorch':>10}  ratio {'NumPy':>10}  ratio")
    rows.sort(key=lambda row: -row.ours / (row.torch or row.numpy or float("inf")))
    for row in rows[:worst]:
        print(f"{row.ours * 1e6:10.1f} {cell(row, 'torch')} {cell(row, 'numpy')}  {row.code[:70]}")
    for peer, name, limit in (("torch", "PyTorch", 3), ("numpy", "NumPy", 1.5)):
        if ratios := [row.ours / getattr(row, peer) for row in rows if getattr(row, peer)]:
            print(
                f"against {name}: geometric mean {statistics.geometric_mean(ratios):.2f} over "
                f"{len(ratios)} rows, of which {sum(r > limit for r in ratios)} are above {limit}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", default=[""], help="rows that hold one of these texts")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--order", nargs="+", default=["natural", "permuted"])
    parser.add_argument("--passes", nargs="+", default=["forward", "backward"])
    parser.add_argument("--worst", type=int, help="print only so many rows of each table")
    parser.add_argument("--compiled", action="store_true", help="time ours under nt.compile")
    options = parser.parse_args()
    for size, order, passes in itertools.product(options.size, options.order, options.passes):
        permuted, backward = order == "permuted", passes == "backward"
        rows = [
            measure(case, SIZES[size], permuted, backward, options.compiled)
            for case in CASES
            if any(text in case.code for text in options.only)
            and (case.has_gradient or not backward)
            and (case.operands or not permuted)
        ]
        report(f"{size}, {order} order, {passes}", rows, options.worst)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
