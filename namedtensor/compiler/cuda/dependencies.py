"""Which steps must wait for which, found from the bytes that they touch."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..steps import Area, Check, Place, Step
from ..terms import Buffer
from .writing import FAILED

Span: TypeAlias = tuple[Hashable, int, int]
"""Which memory, and the first and past the last of some bytes in it."""

# Steps that touch this many bytes fill the GPU, and side by side would only slow each other.
LARGE = 16 << 20


class Access(NamedTuple):
    """The memory that a step reads, and that it writes."""

    reads: list[Span]
    writes: list[Span]


def access_of(step: Step, places: Mapping[Buffer, Place]) -> Access:
    """Checks write `FAILED`, which whatever overwrites an input reads."""

    def span(buffer: Buffer) -> Span:
        area, start = place = places[buffer]
        return (area, start, start + buffer.nbytes) if area is Area.ARENA else (place, 0, 1)

    reads, writes = list(map(span, step.reads)), list(map(span, step.writes))
    if isinstance(step, Check):
        writes.append((FAILED, 0, 1))
    elif any(places[buffer].area is Area.INPUT for buffer in step.writes):
        reads.append((FAILED, 0, 1))
    return Access(reads, writes)


def graph_order(steps: Sequence[Step], accesses: Sequence[Access]) -> list[tuple[int, list[int]]]:
    """Each of the accesses, and the earlier entries that it follows. Those of `steps` come first.

    The host waits for the checks, and a graph starts its branches in order, so checks lead.
    """
    earlier = predecessors(accesses)
    urgent = with_ancestors((i for i, x in enumerate(steps) if isinstance(x, Check)), earlier)
    order = sorted(range(len(accesses)), key=lambda i: i not in urgent)
    touched = sum(buffer.nbytes for step in steps for buffer in {*step.reads, *step.writes})
    if touched >= LARGE * len(steps):
        return [(i, [turn - 1] if turn else []) for turn, i in enumerate(order)]
    turns = {i: turn for turn, i in enumerate(order)}
    return [(i, [turns[j] for j in earlier[i]]) for i in order]


def with_ancestors(steps: Iterable[int], earlier: Sequence[Sequence[int]]) -> set[int]:
    """These steps, and all that they must follow."""
    found = set(steps)
    for step in reversed(range(len(earlier))):
        if step in found:
            found.update(earlier[step])
    return found


def predecessors(accesses: Iterable[Access]) -> list[list[int]]:
    """For each step, the fewest earlier steps that it must follow."""
    live: dict[Hashable, list[tuple[int, int, int, bool]]] = {}
    ancestors: list[int] = []
    found = []
    for step, (reads, writes) in enumerate(accesses):
        spans = [(*span, False) for span in reads] + [(*span, True) for span in writes]
        conflicts = {
            earlier
            for memory, start, end, changes in spans
            for low, high, earlier, changed in live.get(memory, ())
            if (changes or changed) and start < high and low < end
        }
        needed, implied = [], 0
        for earlier in sorted(conflicts, reverse=True):
            if not implied >> earlier & 1:
                needed.append(earlier)
                implied |= ancestors[earlier] | 1 << earlier
        ancestors.append(implied)
        found.append(needed)
        for memory, start, end, changes in spans:
            others = live.setdefault(memory, [])
            if changes:
                others[:] = [x for x in others if x[0] < start or end < x[1]]
            others.append((start, end, step, changes))
    return found
