"""From the steps of a schedule to launches, and which of those must wait for which."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ...backends.cuda_blas import Product
from ...backends.cuda_dnn import Operation
from ...core.primitives.contraction import CONTRACT
from ..steps import Area, Call, Check, Schedule, Step
from ..terms import Buffer
from . import networks, products
from .kernels import Rows
from .scatters import Scatter, may_repeat
from .tiling import parts
from .writing import FAILED, SCRATCH, VERDICT, Context, Launch, number_at

_FEWEST_TO_REPLAY = 4
_CHECKED_BY_ONE_BLOCK = 1 << 15

_CHECK = """\
bool bad = false;
for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < a.k[0]; i += gridDim.x * blockDim.x)
  bad |= (u64)VALUE >= (u64)a.k[1];
volatile i32 *failed = (i32 *)a.p[1];
if (bad) *failed = 1;
__syncthreads();
if (a.k[2] && !threadIdx.x) *(volatile i32 *)a.p[2] = 1 + *failed;"""


class LibraryCall(NamedTuple):
    """A request to a library. Its last pointer is to scratch memory, of the size that it asks."""

    request: Product | Operation
    pointers: tuple[tuple[Buffer, int], ...]


class Work(NamedTuple):
    """What carries out one step."""

    step: Step
    launches: Sequence[Launch | LibraryCall]
    aligned: Iterable[Buffer] = ()
    """The buffers that must start at a multiple of 16 bytes."""
    scratch: int = 0


class Plan(NamedTuple):
    """A schedule's work, and whether it is to be replayed as a graph."""

    schedule: Schedule
    work: list[Work]
    replayed: bool

    @property
    def kernels(self) -> list[Launch]:
        """The launches of generated code."""
        return [x for work in self.work for x in work.launches if isinstance(x, Launch)]


def plan(schedule: Schedule, may_replay: bool) -> Plan:
    """Write the kernels of a schedule, and describe its library calls."""
    replayed = may_replay and len(schedule.steps) >= _FEWEST_TO_REPLAY
    checks = [step for step in schedule.steps if isinstance(step, Check)]
    numbers, inputs = (
        {buffer for buffer, place in schedule.places.items() if place.area is area}
        for area in (Area.NUMBER, Area.INPUT)
    )
    context = Context(numbers, not replayed, inputs if checks else ())
    work = []
    for step in schedule.steps:
        if isinstance(step, Check):
            work.append(Work(step, _checking(step, context, last=step is checks[-1])))
        elif isinstance(step, Call):
            work.append(Work(step, [_calling(step)], step.reads))
        elif may_repeat(step):
            scatter = Scatter(step, context)
            work.append(Work(step, scatter.launches, scatter.aligned, scatter.scratch))
        else:
            rows = Rows(step, context)
            work.append(Work(step, [rows.written()], rows.aligned))
    return Plan(schedule, work, replayed)


def _checking(check: Check, context: Context, last: bool) -> list[Launch]:
    buffer, count = check.values.buffer, math.prod(check.values.shape)
    value = number_at("a.p[0]", context) if buffer in context.numbers else "((i64 *)a.p[0])[i]"
    pointers, limit = ((buffer, 0), (FAILED, 0), (VERDICT, 0)), check.node.params[0]
    body = _CHECK.replace("VALUE", value)
    launch = Launch("nt_check", body, 1, 1024, pointers, (count, limit, last))
    if count <= _CHECKED_BY_ONE_BLOCK:
        return [launch]
    wide = launch._replace(blocks=min(parts(count, 8192), 1024), constants=(count, limit, False))
    return [wide, launch._replace(constants=(0, limit, True))] if last else [wide]


def _calling(call: Call) -> LibraryCall:
    request: Product | Operation
    if call.node.primitive is CONTRACT:
        request = Product(call.node.dtype, *products.matrices_of(call))
        places = [(view.buffer, view.offset) for view in (*call.operands, call.result)]
    else:
        request, places = networks.described(call)
    pointers = [(buffer, offset * buffer.dtype.bits // 8) for buffer, offset in places]
    return LibraryCall(request, (*pointers, (SCRATCH, 0)))


Span: TypeAlias = tuple[int, int, int]
"""Which memory, and the first and past the last of some bytes in it."""


def predecessors(accesses: Sequence[tuple[Sequence[Span], Sequence[Span]]]) -> list[list[int]]:
    """For steps that (read, write) these spans, the fewest earlier steps that each must follow."""
    live: dict[int, list[tuple[int, int, int, bool]]] = {}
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
