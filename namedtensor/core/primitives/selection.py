"""Selection: the few values that a sort would put at given positions, without all the others."""

import math

import numpy as np

from ...backends import Array, Backend, numpy_dtype
from ..ir import Expr, Kernel, Primitive
from .casts import widen
from .creation import full
from .indexing import gather, scatter
from .sorting import along, argsort, sortable
from .views import expand

_SHORTEST_TO_SAMPLE, _MOST_RANKS_TO_SAMPLE = 2048, 6
_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_SORTED_AT_ONCE = 1 << 18


def _by_sampling(row: Array, sample: Array, ranks: list[int]) -> list[object]:
    """Sort only the values between two of a sorted sample (Floyd and Rivest, 1975)."""
    found: dict[int, object] = {}
    for rank in sorted(ranks):
        if rank in found:
            continue
        share = (rank + 0.5) / len(row)
        middle, margin = share * len(sample), 3 * math.sqrt(len(sample) * share * (1 - share)) + 2
        first, last = int(middle - margin), int(middle + margin)
        # NaN is neither below nor within a bound. Where it is the bound, that is left open.
        below = row < sample[first] if first > 0 else np.zeros(len(row), bool)
        is_bounded = last < len(sample) and sample[last] == sample[last]
        part = row.compress((row <= sample[last]) ^ below if is_bounded else ~below)
        start = int(np.count_nonzero(below))
        if not start <= rank < start + len(part):  # The sample misled, as one in hundreds does.
            part, start = row, 0
        part = np.sort(part)
        found |= {each: part[each - start] for each in ranks if 0 <= each - start < len(part)}
    return [found[rank] for rank in ranks]


def _order_statistics(backend: Backend, expr: Expr) -> Kernel:
    xp, dtype = backend.xp, numpy_dtype(expr.dtype)
    most = _MOST_SORTED_AT_ONCE if expr.device == "cpu" else _MOST_SORTED_AT_ONCE << 8

    length, samples = expr.operands[0].shape[-1], None
    if xp is np and length >= _SHORTEST_TO_SAMPLE and expr.shape[-1] <= _MOST_RANKS_TO_SAMPLE:
        # These steps spread evenly, and keep time with no season in the data.
        samples = (np.arange(int(length ** (2 / 3))) * _GOLDEN % 1 * length).astype(np.intp)

    def fill(found: Array, x: Array, ranks: Array) -> None:
        """A few rows at a time, so that overlapping windows are never all copied."""
        if x.ndim == 1 or x.size <= most:
            rows = sortable(xp, x.astype(dtype, order="C"))
            if samples is None:
                rows.sort()
                found[...] = xp.take_along_axis(rows, ranks, -1)
                return
            for at in np.ndindex(rows.shape[:-1]):
                found[at] = _by_sampling(rows[at], np.sort(rows[at][samples]), ranks[at].tolist())
            return
        step = most * len(x) // x.size
        for start in range(0, len(x), step or 1):
            part = slice(start, start + step) if step else start
            fill(found[part], x[part], ranks[part])

    def run(x: Array, ranks: Array) -> Array:
        found = xp.empty(expr.shape, dtype)
        fill(found, x, xp.broadcast_to(ranks, expr.shape))
        return found

    return run


def _order_statistics_vjp(grad: Expr, out: Expr, x: Expr, ranks: Expr) -> Expr:
    last = x.rank - 1
    sources = gather(argsort(x, last), along(expand(ranks, out.shape), last))
    return scatter(full(0, widen(x).spec), along(sources, last), grad, add=True)


ORDER_STATISTICS = Primitive(
    "order_statistics",
    _order_statistics,
    _order_statistics_vjp,
    lambda node, xs, n: node.batched(n, [xs[0].spread(n), xs[1].aligned(node.rank)]),
)
"""operands: the array, and Int64 positions on its last axis that broadcast to the result."""


def order_statistics(x: Expr, ranks: Expr) -> Expr:
    """What `sort` would put at `ranks` on the last axis. Half precision gives Float32."""
    shape = (*x.shape[:-1], ranks.shape[-1])
    return Expr(ORDER_STATISTICS, (x, ranks), (), shape, widen(x).dtype, x.device)
