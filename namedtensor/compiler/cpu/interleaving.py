"""Reading a large array at several places at once.

A core fetches from main memory a third faster along four streams than along one, and that is all
the time that a product of a matrix and a vector takes.
"""

import functools

from ...core.primitives.reductions import Reduction
from ..indices import Index, index_of
from ..steps import Kernel, Step
from ..terms import Term, cost, moved, rewriter, term
from .operations import COMBINERS

_STREAMS = 4
_SMALLEST = 1 << 19


def interleaved(step: Step) -> list[Step]:
    """The step, or the same work in an order that has more streams."""
    if not isinstance(step, Kernel) or step.rows is None or step.size < _SMALLEST:
        return [step]
    streams = sum(x.params.at.reach == step.size for x in step.loads)
    only_reduces = all(map(step.once_a_row, step.stores)) and not step.revisits
    if streams != 1 or not only_reduces or cost(step.terms) > 8:
        return [step]
    loops = step.loops
    cut = 0 if loops[-1].reduced else next((i for i, x in enumerate(loops) if x.reduced), 0)
    size, period, reduced = loops[cut]
    share, left_over = divmod(size, _STREAMS)
    if share < 2 or (reduced and left_over):
        return [step]

    def part(first: int, count: int) -> Index:
        shape = tuple(count if i == cut else x.size for i, x in enumerate(loops))
        return index_of(shape, tuple(x.period for x in loops), first * period)

    parts = [part(i * share, share) for i in range(_STREAMS)]
    if reduced:
        return [_within_rows(step, step.rows, parts)]
    rest = [[part(size - left_over, left_over)]] if left_over else []
    return [_side_by_side(step, step.rows, positions) for positions in (parts, *rest)]


def _side_by_side(kernel: Kernel, rows: Index, parts: list[Index]) -> Kernel:
    stores = [x.rewritten(rewriter({}, part), part) for part in parts for x in kernel.stores]
    return Kernel(parts[0].reach, tuple(stores), moved(rows, parts[0])._replace(offset=0))


def _within_rows(kernel: Kernel, rows: Index, parts: list[Index]) -> Kernel:
    rows = moved(rows, parts[0])

    def folded(x: Term) -> Term:
        values = [rewriter({}, part)(x.operands[0]) for part in parts]
        value = functools.reduce(lambda a, b: term(COMBINERS[x.op], x.dtype, (a, b)), values)
        return term(x.op, x.dtype, (value,), rows)

    rewrite = rewriter(
        {x: folded(x) for x in kernel.terms if isinstance(x.op, Reduction)}, parts[0]
    )
    return Kernel(
        parts[0].reach, tuple(x.rewritten(rewrite, parts[0]) for x in kernel.stores), rows
    )
