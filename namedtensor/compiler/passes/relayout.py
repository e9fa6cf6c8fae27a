"""Copying an operand into the order in which a kernel reads it."""

from ..ir.index import Extent, canonical, identity, index_of, row_major
from ..ir.scalar import Address, Buffer, Term, load, rewriter
from ..ir.schedule import FusedKernel, Step, Store
from ..target import Target

_SMALLEST = 1 << 12
"""A kernel with fewer positions is over before another step would have begun."""
_LARGE, _SIDE = 1 << 15, 8


def rearranged(step: Step, target: Target) -> list[Step]:
    """The step, after a copy of each broadcast or large operand that it reads against the grain."""
    if not isinstance(step, FusedKernel) or step.size <= _SMALLEST:
        return [step]
    in_order = max((index.reach for index in step.indices if index.stride(1) == 1), default=0)
    may_transpose = target.transposes_apart and step.size >= _LARGE and len(step.terms) > 1
    copies: list[Step] = []
    replaced: dict[Term, Term] = {}
    for x in step.loads:
        buffer, at, jumps = x.params
        square = any(mode.stride == 1 and min(mode[:2]) >= _SIDE for mode in at.extents)
        apart = may_transpose and square and x.dtype.bits >= 32
        if jumps or at.stride(1) in (0, 1) or at.reach >= in_order + apart:
            continue
        periods, sizes, strides = zip(*reversed(at.extents), strict=True)
        copy = Buffer(at.reach, buffer.dtype)
        value = load(Address(buffer, index_of(sizes, strides, at.offset)))
        copies.append(FusedKernel(copy.size, (Store(Address(copy, identity(copy.size)), value),)))
        extents = [*map(Extent, periods, sizes, row_major(sizes))]
        replaced[x] = load(Address(copy, canonical(0, reversed(extents))))
    if not copies:
        return [step]
    rewrite = rewriter(replaced)
    return [
        *copies,
        FusedKernel(step.size, tuple(x.rewritten(rewrite) for x in step.stores), step.rows),
    ]
