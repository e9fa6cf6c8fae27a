"""From the steps of a schedule to launches."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...backends.cuda_blas import Product
from ...backends.cuda_dnn import Operation
from ...core.primitives.casts import CAST
from ...core.primitives.contraction import CONTRACT
from ...dtypes import DType
from ..indices import identity
from ..steps import Area, Call, Check, Kernel, Schedule, Step, Store
from ..terms import Address, Buffer, load, rewriter, term
from . import networks, products
from .dependencies import access_of, predecessors
from .kernels import Rows
from .scatters import Scatter, may_repeat
from .tiling import parts, rounded
from .writing import FAILED, SCRATCH, VERDICT, Context, Launch, number_at, side_by_side

_FEWEST_TO_REPLAY, _FEWEST_TO_BATCH = 4, 3
_MOST_WORDS = 500
"""A kernel's arguments must fit in 4096 bytes."""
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
    """In bytes. What a library asks for follows it."""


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
    for step in (part for whole in schedule.steps for part in _parts_of(whole)):
        if isinstance(step, Check):
            work.append(Work(step, _checking(step, context, last=step is checks[-1])))
        elif isinstance(step, Call):
            work.append(_calling(step, context))
        elif may_repeat(step):
            scatter = Scatter(step, context)
            work.append(Work(step, scatter.launches, scatter.aligned, scatter.scratch))
        else:
            rows = Rows(step, context)
            work.append(Work(step, [rows.written()], rows.aligned))
    if not replayed and len(work) >= _FEWEST_TO_BATCH:
        work = _batched(work, schedule)
    return Plan(schedule, work, replayed)


def _parts_of(step: Step) -> list[Step]:
    """A library gives one result. If the bare product is read too, a kernel adds the bias."""
    if not isinstance(step, Call) or step.epilogue is None or len(step.writes) == 1:
        return [step]
    bare, biased = step.epilogue.stores
    store = biased.rewritten(rewriter({bare.value: load(bare.address)}))
    return [dataclasses.replace(step, epilogue=None), Kernel(step.epilogue.size, (store,))]


def _batched(work: Sequence[Work], schedule: Schedule) -> list[Work]:
    """Neighbours that share a kernel and nothing else, as an optimizer's do, share a launch."""
    earlier = predecessors(access_of(x.step, schedule.places) for x in work)
    groups: list[list[Work]] = []
    source = None
    for i, each in enumerate(work):
        launch, before = each.launches[0], source
        is_plain = isinstance(each.step, Kernel) and len(each.launches) == 1
        source = launch.source if is_plain and isinstance(launch, Launch) else None
        if source and source == before and max(earlier[i], default=-1) < i - len(groups[-1]):
            groups[-1].append(each)
        else:
            groups.append([each])
    return [
        x for each in groups for x in (each if len(each) < _FEWEST_TO_BATCH else [_as_one(each)])
    ]


def _as_one(group: Sequence[Work]) -> Work:
    launches = [x for each in group for x in each.launches if isinstance(x, Launch)]
    words = len(launches[0].pointers) + len(launches[0].constants) + 1
    size = parts(len(launches), parts(len(launches), max(1, _MOST_WORDS // words)))
    joined = [side_by_side(launches[i : i + size]) for i in range(0, len(launches), size)]
    return Work(group[0].step, joined, [x for each in group for x in each.aligned])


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


def _calling(call: Call, context: Context) -> Work:
    request: Product | Operation
    dtype, before, scratch = call.node.dtype, [], 0
    if call.node.primitive is not CONTRACT:
        request, places = networks.described(call)
    else:
        bias = None if call.epilogue is None else products.bias_of(call, call.epilogue)
        left, right, result = products.matrices_of(call)
        request = Product(dtype, left, right, result, biased=bias is not None)
        places = [*((x.buffer, x.offset) for x in call.operands), (call.writes[0], 0)]
        if bias is not None and bias.buffer.dtype is dtype:
            places.append((bias.buffer, bias.at.offset))
        elif bias is not None:
            before, scratch = [_narrowing(bias, dtype, context)], rounded(2 * bias.at.reach)
            places.append((SCRATCH, 0))
    pointers = [(buffer, offset * buffer.dtype.bits // 8) for buffer, offset in places]
    library = LibraryCall(request, (*pointers, (SCRATCH, scratch)))
    return Work(call, [*before, library], call.reads, scratch)


def _narrowing(bias: Address, dtype: type[DType], context: Context) -> Launch:
    """cuBLASLt takes a bias only in its result's dtype. This puts one at the start of scratch."""
    narrow = Buffer(bias.at.reach, dtype)
    store = Store(Address(narrow, identity(narrow.size)), term(CAST, dtype, (load(bias),)))
    launch = Rows(Kernel(narrow.size, (store,)), context).written()
    pointers = tuple((SCRATCH, 0) if x[0] is narrow else x for x in launch.pointers)
    return launch._replace(pointers=pointers)
