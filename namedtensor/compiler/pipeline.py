"""The compiler's pipeline: simplify a graph, partition it, and schedule and build each stage."""

import functools
import operator
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

from ..backends import backend_for
from ..cache import BoundedCache
from ..core.interpreter import backend_of, interpret
from ..core.ir import HOST, Expr, Graph, Kernel, Shape
from ..core.primitives.pointwise import BOUNDS_CHECK
from ..core.primitives.views import viewed
from ..fork import no_fork
from .ir.index import identity, row_major
from .ir.schedule import Area, Place, Schedule
from .passes.fusion import fuse, ordered
from .passes.lower import Lowering
from .passes.memory_plan import Memory
from .passes.partition import Stage, compilable, stages
from .passes.relayout import rearranged
from .passes.simplify import simplify
from .passes.split_reduce import split
from .target import Target


def schedule(
    graph: Graph, strides: Sequence[Shape | None], donated: Set[int], target: Target
) -> Schedule:
    """Plan a simplified graph, all of which the target can run. Numbers have no strides."""
    work = Lowering(graph, strides, target)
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


class Program(NamedTuple):
    """A compiled graph. `run` has the contract of `interpret`, and `explain` lists the kernels."""

    run: Kernel
    explain: Callable[[], str]


@functools.cache
def target_for(device: str, replays: bool = True) -> Target:
    """The target that generates code for a device. On a GPU, it may replay CUDA graphs."""
    with no_fork:
        if device == "cpu":
            from .cpu.llvm import host
            from .cpu.target import CpuTarget

            return CpuTarget(host())
        from .cuda.target import CudaTarget

        return CudaTarget(device, replays=replays)


def compile_graph(
    graph: Graph, donated: frozenset[int] = frozenset(), target: Target | None = None
) -> Program:
    """Compile a runnable graph, which may overwrite the inputs whose positions are `donated`.

    If the program raises, they are intact. Code is generated on the first run.
    """
    device = backend_of(graph).device
    target = target or target_for(device)
    checks = [x for x in graph.nodes if x.primitive is BOUNDS_CHECK]
    if not checks or all(x.size for x in graph.nodes):
        return _compiled(graph, donated, target, device)
    # Simplifying drops what only an empty array needs, but a bad index must still be refused.
    program = _compiled(Graph(graph.inputs, [*graph.outputs, *checks]), donated, target, device)
    wanted = operator.itemgetter(*range(len(graph.outputs)))
    return program._replace(run=lambda *arrays: wanted(program.run(*arrays)))


def _compiled(graph: Graph, donated: Set[int], target: Target, device: str) -> Program:
    graph = simplify(graph, target, device)
    can_compile = compilable(target, device)
    if all(map(can_compile, graph.nodes)) and all(x.device == device for x in graph.outputs):
        return _CompiledStage(graph, donated, target, device).program()
    parts = stages(graph, can_compile)
    # What an earlier stage gives may be a view of what it took.
    shared = {x for part in parts[:-1] for x in _viewed_inputs(part)} | set(graph.outputs)
    free = {graph.inputs[i] for i in donated} - shared
    programs = []
    for part in parts:
        spent = {i for i, x in enumerate(part.takes) if x in free and part is parts[-1]}
        compiled = part.compiled and all(x.device == device for x in part.gives)
        programs.append(
            _CompiledStage(part.graph, spent, target, device).program()
            if compiled
            else _interpreted(part.graph)
        )
    return _chained(graph, parts, programs)


def _viewed_inputs(part: Stage) -> list[Expr]:
    found = [viewed(x)[-1] for x in part.gives]
    # Nothing says that a primitive's own kernel never hands its operand back.
    return found if part.compiled else found + part.takes


def _interpreted(graph: Graph) -> Program:
    return Program(interpret(graph), lambda: "\n".join(f"   -  {x!r}" for x in graph.nodes))


def _chained(graph: Graph, parts: Sequence[Stage], programs: Sequence[Program]) -> Program:
    last_use = {x: i for i, part in enumerate(parts) for x in part.takes}
    last_use |= dict.fromkeys(graph.outputs, len(parts))

    def run(*arrays: Any) -> Any:
        values = dict(zip(graph.inputs, arrays, strict=True))
        for i, (part, program) in enumerate(zip(parts, programs, strict=True)):
            taken = [values.pop(x) if last_use[x] == i else values[x] for x in part.takes]
            given = program.run(*taken)
            values.update(zip(part.gives, given if len(part.gives) > 1 else [given], strict=True))
        outputs = tuple([values[x] for x in graph.outputs])
        return outputs[0] if len(outputs) == 1 else outputs

    return Program(run, lambda: "\n".join(program.explain() for program in programs))


class _CompiledStage:
    """A graph that one target runs, with a schedule for each layout of inputs that it meets."""

    def __init__(self, graph: Graph, donated: Set[int], target: Target, device: str) -> None:
        self.graph, self.donated, self.target, self.device = graph, donated, target, device
        self.built: dict[tuple[Shape | None, ...], Kernel] = BoundedCache(16)
        self.latest: Kernel = lambda *arrays: None
        self.strides = tuple(None if x.device == HOST else row_major(x.shape) for x in graph.inputs)

    def program(self) -> Program:
        return Program(self.run, self.explain)

    def run(self, *arrays: Any) -> Any:
        outputs = self.latest(*arrays)
        return self._run_with_new_strides(arrays) if outputs is None else outputs

    def _run_with_new_strides(self, arrays: Sequence[Any]) -> Any:
        xp, inputs = backend_for(self.device).xp, self.graph.inputs
        arrays = [
            _addressable(xp.asarray(array)) if x.device == self.device else array
            for x, array in zip(inputs, arrays, strict=True)
        ]
        strides = tuple(
            _strides(array) if x.device == self.device else None
            for x, array in zip(inputs, arrays, strict=True)
        )
        found = self.built.get(strides)
        if found is None:
            planned = schedule(self.graph, strides, self.donated, self.target)
            found = self.built[strides] = self.target.build(planned)
        self.latest, self.strides = found, strides
        return found(*arrays)

    def explain(self) -> str:
        return schedule(self.graph, self.strides, self.donated, self.target).explain()


def _addressable(array: Any) -> Any:
    """A field of a packed record has strides that are not whole elements."""
    return array.copy() if any(stride % array.itemsize for stride in array.strides) else array


def _strides(array: Any) -> Shape:
    pairs = zip(array.shape, array.strides, strict=True)
    return tuple(
        stride // array.itemsize if size > 1 and array.size else 0 for size, stride in pairs
    )
