"""Cutting long reductions into parts, for parallelism and for accuracy.

The parts depend on sizes alone, so a sum is the same however many threads work on it.
"""

import math

from ...core.primitives.reductions import Reduction
from ..ir.index import index_of, row_major
from ..ir.scalar import Address, Buffer, load, rewriter, term
from ..ir.schedule import FusedKernel, Step, Store
from ..target import Target


def split(step: Step, target: Target) -> list[Step]:
    """The step, or kernels that reduce parts of its rows and one that combines the parts."""
    if not isinstance(step, FusedKernel) or step.rows is None or step.revisits:
        return [step]
    reductions = [x for x in step.terms if isinstance(x.op, Reduction)]
    if not reductions or step.row_length < 2 * (length := target.part_length(step)):
        return [step]
    loops, rows = step.loops, step.rows
    cut = len(loops) - 1
    while not loops[cut].reduced or loops[cut].size < length:
        length = -(-length // loops[cut].size) if loops[cut].reduced else length
        cut -= 1
    size, period, _ = loops[cut]
    before, after = loops[:cut], loops[cut + 1 :]

    # Partial results are laid out as [outer reduced loops, parts, rows].
    counts = (*(x.size if x.reduced else 1 for x in before), -(-size // length))
    *outer, part = (stride * rows.reach for stride in row_major(counts))
    partials = {x: Buffer(math.prod(counts) * rows.reach, x.dtype) for x in reductions}
    kernels: list[Step] = []
    for first, parts, turns in ((0, size // length, length), (size // length, 1, size % length)):
        shape = (*(x.size for x in before), parts, turns, *(x.size for x in after))
        if not turns:
            continue
        periods = (*(x.period for x in before), period * length, period, *(x.period for x in after))
        position = index_of(shape, periods, first * length * period)
        strides = (
            *(
                n if x.reduced else rows.stride(x.period)
                for x, n in zip(before, outer, strict=True)
            ),
            *(part, 0),
            *(rows.stride(x.period) for x in after),
        )
        at, rewrite = index_of(shape, strides, first * part), rewriter({}, position)
        kept = tuple(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
        numbering = tuple(n * (k > 1) for n, k in zip(row_major(kept), kept, strict=True))
        new_rows = index_of(shape, numbering)
        stores = [s.rewritten(rewrite, position) for s in step.stores if not step.once_a_row(s)]
        for x, buffer in partials.items():
            value = rewrite(x.operands[0])
            value = term(x.op, x.dtype, (value,), new_rows) if kept != shape else value
            stores.append(Store(Address(buffer, at), value))
        kernels.append(
            FusedKernel(math.prod(shape), tuple(stores), new_rows if kept != shape else None)
        )

    count, others = math.prod(counts), [x for x in loops if not x.reduced]
    position = index_of((count, *(x.size for x in others)), (0, *(x.period for x in others)))
    new_rows = index_of((count, rows.reach), (0, 1))
    everything = index_of((count * rows.reach,), (1,))
    combined = {
        x: term(x.op, x.dtype, (load(Address(buffer, everything)),), new_rows)
        for x, buffer in partials.items()
    }
    rewrite = rewriter(combined, position)
    last = tuple(s.rewritten(rewrite, position) for s in step.stores if step.once_a_row(s))
    return [*kernels, *split(FusedKernel(count * rows.reach, last, new_rows), target)]
