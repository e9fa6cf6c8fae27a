"""A loop as one step of a schedule, which runs its own steps again and again as pointers move on.

A slice or a result is a pointer that walks through its array. A carry is written over, or trades
places with the buffer that the step has put its next value in. So a turn copies next to nothing.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from ...core.ir import HOST, Expr
from ...core.symbolic.symbols import deferred
from ...dtypes import UInt8
from ..ir.index import identity, row_major
from ..ir.loop import length_of
from ..ir.scalar import Address, Buffer, load
from ..ir.schedule import Area, Call, FusedKernel, Place, Schedule, Store, View
from ..pipeline import schedule
from ..target import Target
from .builder import Local, Register
from .codegen import step_function
from .kernels import Launch
from .llvm import Machine, compiled
from .templates import Locator
from .thread_pool import STEP_WORDS, run_steps

_ALIGNMENT = 256


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LoopCall(Call):
    """A loop. Its `body` has slots of its own: its inputs, its results, and then its arena."""

    results: Sequence[View]
    body: Schedule
    workspace: Buffer
    offsets: dict[int, int]
    """Where in the workspace the slots begin that are no operand's or result's."""

    @property
    def writes(self) -> list[Buffer]:
        """The buffers that it stores."""
        return [self.workspace, *(x.buffer for x in self.results)]

    def locate(self, buffer: Buffer) -> tuple[int, int]:
        """The `Locator` for the steps of its body."""
        place = self.body.places[buffer]
        return _slot(self.body, place), place.position if place.area is Area.ARENA else 0


def _slot(body: Schedule, place: Place) -> int:
    area, position = place
    if area is Area.NUMBER:
        return body.numbers[position][0]
    if area is Area.INPUT:
        return position
    return len(body.inputs) + (position if area is Area.RESULT else len(body.results))


def _homes(body: Schedule) -> list[int]:
    """For each output, the slot that the body leaves it in."""
    return [_slot(body, body.places[x.buffer]) for x in body.outputs]


def planned(
    node: Expr, operands: Sequence[View], results: Sequence[View], target: Target
) -> LoopCall:
    """Schedule the step of a native loop, which may write over its carries."""
    step, carried = node.params.body.graph(), node.params.carried
    strides = [None if x.device == HOST else row_major(x.shape) for x in step.inputs]
    body = _apart(schedule(step, strides, set(range(carried)), target), carried)
    sizes = {_slot(body, Place(Area.ARENA, 0)): body.arena_bytes}
    for i, home in enumerate(_homes(body)[:carried]):
        sizes[i] = sizes[home] = body.outputs[i].buffer.nbytes
    *starts, end = itertools.accumulate((deferred(_aligned, n) for n in sizes.values()), initial=0)
    return LoopCall(
        node,
        tuple(operands),
        results[0],
        results=results,
        body=body,
        workspace=Buffer(end + _ALIGNMENT, UInt8),
        offsets=dict(zip(sizes, starts, strict=True)),
    )


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _apart(body: Schedule, carried: int) -> Schedule:
    """The schedule with a buffer for each output alone: a result, or for a carry any carry's."""
    steps, results, places = [*body.steps], [*body.results], {**body.places}
    outputs: list[View] = []
    for i, view in enumerate(body.outputs):
        area, position = place = places[view.buffer]
        may_stay = area is Area.RESULT or max(i, position) < carried
        if not may_stay or any(places[x.buffer] == place for x in outputs):
            size = view.buffer.size
            copy = Buffer(size, view.buffer.dtype)
            source, target = (Address(x, identity(size)) for x in (view.buffer, copy))
            steps.append(FusedKernel(size, (Store(target, load(source)),)))
            places[copy] = Place(Area.RESULT, len(results))
            results.append(copy)
            view = view._replace(buffer=copy)
        outputs.append(view)
    return dataclasses.replace(body, steps=steps, results=results, outputs=outputs, places=places)


def _trades(body: Schedule, carried: int) -> list[tuple[int, int, int]]:
    """The moves that make each carry's next value an input, and its old memory a result."""
    homes = _homes(body)[:carried]
    kinds = [(x.buffer.size, x.buffer.dtype) for x in body.outputs]
    moves = [(i, home, 0) for i, home in enumerate(homes) if home != i]
    spent = [i for i in range(carried) if i not in homes]
    for i, home in enumerate(homes):
        if home >= carried:
            spent.remove(spare := next(j for j in spent if kinds[j] == kinds[i]))
            moves.append((home, spare, 0))
    return moves


def launch(
    call: LoopCall, machine: Machine, locate: Locator, inner: Sequence[tuple[Launch, int]]
) -> Launch:
    """Plan a loop, given each step of its body and the tasks that it makes."""
    params, body, length = call.node.params, call.body, length_of(call.node)
    carried, homes = params.carried, _homes(call.body)
    walking = {i: call.operands[i] for i in range(carried, carried + params.sliced)}
    walking |= zip(homes[carried:], call.results[carried:], strict=True)
    places = {i: locate(x.buffer) for i, x in enumerate(call.operands[: len(body.inputs)])}
    moves = _trades(body, carried)
    for i, view in walking.items():
        (slot, offset), stride = locate(view.buffer), view.buffer.nbytes // length
        places[i] = slot, offset + (length - 1) * stride * params.reverse
        moves.append((i, i, -stride if params.reverse else stride))
    slot, offset = locate(call.workspace)
    places |= {i: (slot, offset + start) for i, start in call.offsets.items()}
    slots = [places[i] for i in range(len(places))]
    before, after = [], []
    for i in range(carried):
        size = call.results[i].buffer.nbytes
        before.append((i, len(slots), size))
        after.append((len(slots) + 1, i, size))
        slots += [locate(call.operands[i].buffer), locate(call.results[i].buffer)]
    skips = []
    for x in call.operands[len(body.inputs) :][:: -1 if params.reverse else 1]:
        skips.append((len(slots),))
        slots.append(locate(x.buffer))
    rows = zip(homes[carried:], body.outputs[carried:], strict=True)
    blanks = [(home, y.buffer.nbytes) for home, y in rows if skips]
    functions = [deferred(compiled, x.source) for x, _ in inner]
    starts = itertools.accumulate((len(x.arguments) for x, _ in inner), initial=0)
    steps = [
        (function.address, start, x.work_items, tasks)
        for function, start, (x, tasks) in zip(functions, starts, inner, strict=False)
    ]
    lists = (slots, before, steps, moves, after, skips, blanks)
    arguments = [word for rows in lists for word in (len(rows), *itertools.chain(*rows))]
    arguments += [word for x, _ in inner for word in x.arguments]
    return Launch(
        _source(machine), arguments, length, 0, (*functions, *(x.keeps for x, _ in inner))
    )


@functools.cache
def _source(machine: Machine) -> str:
    """The step. Its arguments are seven lists, each after its count, and then those of its steps.

    slots    an outer slot, and an offset in bytes
    before   copies: to a slot, from a slot, so many bytes
    steps    as a table has them, but with the position of their arguments
    moves    after each turn: a slot, the slot whose address it takes, and bytes to add
    after    copies
    skips    none, or the two slots that say how many of the first and of the last turns are idle
    blanks   what an idle turn fills with zeros: a slot, and so many bytes
    """
    code = step_function()
    cursor, outer, _, turns, scratch = code.parameters
    lists = []
    for words in (2, 3, STEP_WORDS, 3, 3, 1, 2):
        lists.append((cursor.load(), cursor.at(1)))
        cursor = cursor.at(lists[-1][0] * words + 1)
    places, before, (count, relative), (moving, moves), after, skips, blanks = lists
    slots, steps, moved = (
        code.emit(f"alloca i64, {size}", "ptr")
        for size in (places[0], count * STEP_WORDS + 1, moving)
    )

    def row(rows: Register, i: Register, words: int) -> list[Register]:
        return [rows.at(i * words + word).load() for word in range(words)]

    def copy(count: Register, rows: Register) -> None:
        with code.loop(0, count) as i:
            target, source, size = row(rows, i, 3)
            ends = [slots.at(slot).load("ptr") for slot in (target, source)]
            code.call("llvm.memcpy.p0.p0.i64", [*ends, size, code.constant(0, "i1")])

    with code.loop(0, places[0]) as i:
        slot, offset = row(places[1], i, 2)
        slots.at(i).store(outer.at(slot).load() + offset)
    steps.store(count)
    with code.loop(0, count) as i:
        function, start, *rest = row(relative, i, STEP_WORDS)
        step = steps.at(i * STEP_WORDS + 1)
        distance = cursor.at(start).to("i64", "ptrtoint") - step.to("i64", "ptrtoint")
        for word, value in enumerate((function, distance, *rest)):
            step.at(word).store(value)
    copy(*before)
    first, end = Local(code.constant(0)), Local(turns)
    with code.when(skips[0] > 0):
        early, late = (slots.at(skips[1].at(i).load()).load("ptr").load() for i in range(2))
        first.set(early)
        end.set(turns - late)
    with code.loop(0, turns) as turn:
        is_idle = (turn < first.get()) | ~(turn < end.get())
        with code.when(~is_idle):
            run_steps(code, machine, steps, slots, scratch)
        with code.when(is_idle), code.loop(0, blanks[0]) as i:
            slot, size = row(blanks[1], i, 2)
            zero, no = code.constant(0, "i8"), code.constant(0, "i1")
            code.call("llvm.memset.p0.i64", [slots.at(slot).load("ptr"), zero, size, no])
        with code.loop(0, moving) as i:
            slot, source, distance = row(moves, i, 3)
            moved.at(i).store(slots.at(code.select(is_idle, slot, source)).load() + distance)
        with code.loop(0, moving) as i:
            slots.at(moves.at(i * 3).load()).store(moved.at(i).load())
    copy(*after)
    return code.source()
