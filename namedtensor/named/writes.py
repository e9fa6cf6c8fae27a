"""Writing an operation's results to tensors, and refusing the writes that would be lost."""

import opcode
import threading
from collections.abc import Callable
from types import FrameType

from ..core.autograd.grad_mode import in_no_grad
from ..core.autograd.tape import apply, next_position
from ..core.mode import thread
from ..core.values import Edge, Leaf, Variable, current
from ..core.writing import run_replacing, write
from ..errors import WriteError
from ..fork import hold_at_fork
from .base import Named, tensor_of
from .plan_cache import Plan
from .spec import tensor_spec
from .state import is_registered

_taping = threading.RLock()
"""Held over a write that goes on the tape, which cannot start again as others do."""
hold_at_fork(_taping)


def write_results(plan: Plan, operands: list[Named]) -> None:
    """Give the leading operands the plan's results."""
    function, targets = plan.function, operands[: len(plan.specs)]
    keeps_gradients = not in_no_grad()
    for target in targets:
        if target._spec.is_view:
            raise WriteError(
                f"{function.name}: this tensor is a view of another, as a slice, a detach() or an "
                "entry of state_dict() is, and the write would never reach that one. Write to that "
                "in a single step, as in cache[Layer, i, Key, t] = k, and to a weight inside "
                "`with nt.no_grad():`. For a new tensor, write x = x + y, or clone() this one."
            )
        if keeps_gradients and type(target._edge) is Leaf:
            raise WriteError(
                f"{function.name}: this tensor collects its own gradient, so a write cannot be "
                "differentiated. Write inside `with nt.no_grad():`, or clone() it first."
            )
    if plan.limits:
        plan.check_numbers(operands)
    for operand in operands if keeps_gradients else ():
        if operand._edge is not None:
            if any(map(is_registered, targets)):
                raise WriteError(
                    f"{function.name}: the tensor is a frozen parameter, and this write would let "
                    "gradients flow through it. Write inside `with nt.no_grad():`."
                )
            results = [Variable() for _ in targets]
            with _taping:
                apply(function, operands, results, len(targets))
                for target, result in zip(targets, results, strict=True):
                    replace_edge(target, result._edge)
            return
    run_replacing(function, operands, len(targets))
    for target in targets:
        if type(target._edge) is Leaf:
            target._edge.updated = next_position()
        elif target._edge is not None:
            replace_edge(target, None)


def replace_edge(target: Named, edge: Edge) -> None:
    """Give a tensor that has been written to the edge of its new value."""
    if (transaction := thread.mode.transaction) is not None:
        transaction.replacing_edge(target)
    target._edge = edge


def write_to_gradient(view: Named, leaf: Leaf, update: Callable[[Named], Named]) -> bool:
    """Update what `x.grad` gave and the gradient itself, unless that has moved on."""
    old, seen = current(leaf), current(view)
    if old is None or (old is not seen and old.data is not seen.data):
        return False
    new = current(update(tensor_of(tensor_spec(view.dims, leaf.spec), old)))
    return write([leaf], [new], [old]) and write([view], [new])


def goes_to_a_name(caller: FrameType) -> bool:
    """Whether the operator that is running is `name += y`, and not `x[key] += y`.

    Python makes the same call for both, so only the next instruction tells them apart.
    """
    start = caller.f_lasti + 2
    following = caller.f_code.co_code[start : start + 32].lstrip(b"\0")  # Past its inline cache.
    return opcode.opname[following[0]].startswith(("STORE_", "EXTENDED_ARG"))
