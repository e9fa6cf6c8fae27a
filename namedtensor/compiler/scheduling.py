"""The passes that every device shares, in order."""

from collections.abc import Sequence, Set

from ..core.expr import Shape
from ..core.graph import Graph
from .fusion import fuse, ordered
from .indices import identity
from .memory import Memory
from .rearranging import rearranged
from .splitting import split
from .steps import Area, Place, Schedule
from .target import Target
from .translation import Translation


def schedule(
    graph: Graph, strides: Sequence[Shape | None], donated: Set[int], target: Target
) -> Schedule:
    """Plan a simplified graph, all of which the target can run. Numbers have no strides."""
    work = Translation(graph, strides, target)
    outputs = [view.buffer for view in work.outputs]
    fused = fuse(ordered(work.tasks, work.goals), outputs, target)
    steps = [
        part
        for step in fused
        for whole in rearranged(step, target)
        for part in split(whole, target)
    ]
    arrays = {i: view for i, view in enumerate(work.inputs) if view is not None}
    given = {view.buffer: Place(Area.INPUT, i) for i, view in arrays.items()}
    given |= {buffer: Place(Area.NUMBER, i) for i, buffer in enumerate(work.numbers.values())}
    reusable = {
        view.buffer
        for i, view in arrays.items()
        if i in donated and view.walked(view.order) == identity(view.buffer.size)
    }
    memory = Memory(steps, given, reusable, outputs, target.rest)
    return Schedule(
        memory.steps,
        work.inputs,
        list(work.numbers),
        memory.results,
        work.outputs,
        memory.places,
        memory.arena_bytes,
    )
