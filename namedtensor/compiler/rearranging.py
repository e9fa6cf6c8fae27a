"""Copying an operand into the order in which a kernel reads it, if it is read several times."""

from .indices import Mode, canonical, identity, index_of, row_major
from .steps import Kernel, Step, Store
from .terms import Address, Buffer, Term, load, rewriter

_SMALLEST = 1 << 12
"""Fewer elements stay in the cache, in whatever order."""


def rearranged(step: Step) -> list[Step]:
    """The step, after a copy of each large operand that it broadcasts and reads out of order."""
    if not isinstance(step, Kernel) or step.size <= _SMALLEST:
        return [step]
    if not any(index == identity(step.size) for index in step.indices):
        return [step]
    copies: list[Step] = []
    replaced: dict[Term, Term] = {}
    for x in step.loads:
        buffer, at, jumps = x.params
        if jumps or not _SMALLEST <= at.reach < step.size or at.stride(1) in (0, 1):
            continue
        periods, sizes, strides = zip(*reversed(at.modes), strict=True)
        copy = Buffer(at.reach, buffer.dtype)
        value = load(Address(buffer, index_of(sizes, strides, at.offset)))
        copies.append(Kernel(copy.size, (Store(Address(copy, identity(copy.size)), value),)))
        modes = [*map(Mode, periods, sizes, row_major(sizes))]
        replaced[x] = load(Address(copy, canonical(0, reversed(modes))))
    if not copies:
        return [step]
    rewrite = rewriter(replaced)
    return [*copies, Kernel(step.size, tuple(x.rewritten(rewrite) for x in step.stores), step.rows)]
