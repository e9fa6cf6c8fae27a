"""Running sums. Each goes in order, as NumPy's does, so several run side by side."""

import functools
import math

from ...core.primitives.reductions import carried_in
from ..ir.schedule import Call
from .builder import Code, Local, Register
from .codegen import step_function
from .kernels import Launch
from .llvm import Machine
from .ops import stored_kind
from .templates import Locator

_LINES = 4
"""So many sums at once hide the latency of an addition."""
_WIDEST = 512
"""The most columns in a work item. Their sums stay in the first-level cache."""


def launch(call: Call, machine: Machine, locate: Locator, threads: int) -> Launch:
    """Plan a running sum whose operand is stored as its result is: [outer, length, inner]."""
    (source,), result, (axis, backwards) = call.operands, call.result, call.node.params
    kind, size = stored_kind(call.node.dtype), call.node.dtype.bits // 8
    length, inner = result.shape[axis], result.strides[axis]
    lines, lanes = call.node.size // length, machine.vector_bytes // size
    first = (length - 1) * inner * size * backwards
    (slot, offset), (result_slot, result_offset) = locate(source.buffer), locate(result.buffer)
    arguments = [slot, offset + source.offset * size + first, result_slot, result_offset + first]
    arguments += [length, inner, -inner if backwards else inner]
    kinds = kind, stored_kind(carried_in(call.node))
    if inner < lanes:
        return Launch(
            _by_lines(*kinds), [*arguments, lines], -(-lines // _LINES), 2 * call.node.size
        )
    blocks = max(-(-inner // _WIDEST), min(-(-threads * inner // lines), inner // (4 * lanes)))
    width = math.ceil(inner / (blocks * lanes)) * lanes
    blocks = -(-inner // width)
    work_items = lines // inner * blocks
    return Launch(
        _by_columns(*kinds, lanes), [*arguments, width, blocks], work_items, call.node.size
    )


def _arguments(code: Code, count: int) -> list[Register]:
    """The first elements to read and to write, and then the other numbers."""
    arguments, slots = code.parameters[:2]
    numbers = [arguments.at(i).load() for i in range(4 + count)]
    starts = [slots.at(numbers[i]).load("ptr").at(numbers[i + 1], "i8") for i in (0, 2)]
    return starts + numbers[4:]


def _nothing(code: Code, kind: str) -> Register:
    return code.constant(-0.0, kind)  # Adding it changes no float, whichever zero that is.


@functools.cache
def _by_lines(kind: str, carried: str) -> str:
    code = step_function()
    source, target, length, inner, step, lines = _arguments(code, 4)
    with code.loop(*code.parameters[2:4]) as work_item:
        # Past the end, the last line is done again.
        numbers = [code.intrinsic("umin", work_item * _LINES + i, lines - 1) for i in range(_LINES)]
        starts = [line // inner * inner * length + line % inner for line in numbers]
        ends = [(source.at(start, kind), target.at(start, kind)) for start in starts]
        totals = [Local(_nothing(code, carried)) for _ in starts]
        with code.loop(0, length) as i:
            offset = i * step
            for total, (read, _) in zip(totals, ends, strict=True):
                total.set(total.get() + read.at(offset, kind).load(kind).to(carried, "fpext"))
            for total, (_, written) in zip(totals, ends, strict=True):
                written.at(offset, kind).store(total.get().to(kind, "fptrunc"))
    return code.source()


@functools.cache
def _by_columns(kind: str, carried: str, lanes: int) -> str:
    code = step_function()
    source, target, length, inner, step, width, blocks = _arguments(code, 5)
    totals = code.parameters[4].at(64, "i8")

    def add(offset: Register, column: Register, mask: Register | None = None) -> None:
        place = totals.at(column, carried)
        values = source.at(offset + column, kind).load(kind, lanes, mask).to(carried, "fpext")
        total = place.load(carried, lanes) + values
        place.store(total)
        target.at(offset + column, kind).store(total.to(kind, "fptrunc"), mask)

    with code.loop(*code.parameters[2:4]) as work_item:
        left = work_item % blocks * width
        start, count = (
            work_item // blocks * inner * length + left,
            code.intrinsic("smin", width, inner - left),
        )
        whole = count & -lanes
        with code.loop(0, count, lanes) as column:
            totals.at(column, carried).store(_nothing(code, carried).spread(lanes))
        with code.loop(0, length) as i:
            with code.loop(0, whole, lanes) as column:
                add(start + i * step, column)
            with code.when(whole < count):
                add(start + i * step, whole, code.first_lanes(count - whole, lanes))
    return code.source()
