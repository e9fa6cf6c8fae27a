"""The loop primitive: a step that runs once for each slice along a first axis, with a state.

`compiler/ir/loop.py` describes its operands. The gradient of a loop is a loop the other way, and a
batch of loops is one loop, so neither depends on the length.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import TypeAlias

from ..backends import Backend
from ..compiler.ir.loop import BOUNDS, Body, Loop, bounds_of, looped
from ..core.autograd.vjp import reverse as gradients, varying_with
from ..core.batching import batched_graph
from ..core.ir import (
    HOST,
    INPUT,
    Expr,
    Graph,
    Kernel,
    Operand,
    Primitive,
    Several,
    in_order,
    placeholder,
)
from ..core.primitives.casts import cast, widen
from ..core.primitives.contraction import CONTRACT, contract, extents
from ..core.primitives.creation import FULL, full, is_zero
from ..core.primitives.indexing import added_into
from ..core.primitives.pointwise import add
from ..core.primitives.views import (
    CONTIGUOUS,
    EXPAND,
    PERMUTE,
    RESHAPE,
    contiguous,
    inverse,
    move_axis,
    permute,
    reshape,
    viewed,
)
from ..dtypes import INEXACT
from ..fork import no_fork

Step: TypeAlias = Callable[..., Sequence[Expr]]

_DEAR_DEPTH = 48
"""A product that sums so many terms is stored and read back sooner than it is computed."""


def loop(
    step: Step,
    length: int,
    carries: Sequence[Expr],
    xs: Sequence[Expr],
    shared: Sequence[Expr] = (),
    reverse: bool = False,
    skipped: Sequence[Expr] = (),
) -> list[Expr]:
    """The last carries and the stacked results of `step(*carries, *slices of xs, *shared)`.

    The step may not have bounds checks. `skipped` is how many steps to leave out at each end.
    """
    count = len(carries)
    if length == 1 and not skipped:
        results = step(*carries, *(reshape(x, x.shape[1:]) for x in xs), *shared)
        return [*results[:count], *(reshape(y, (1, *y.shape)) for y in results[count:])]
    bounds = bounds_of(length, skipped)
    return _looped(step, bounds, carries, xs, shared, reverse, keeps=True)


def _looped(
    step: Step,
    bounds: Sequence[Expr],
    carries: Sequence[Expr],
    xs: Sequence[Expr],
    shared: Sequence[Expr],
    reverse: bool,
    keeps: bool = False,
) -> list[Expr]:
    """The outputs of a loop, with all that is the same on each step computed before it.

    One that `keeps` has further outputs for its gradient, which are pruned if there is none: the
    products that are dear to compute again, and last the carries that each step began with.
    """
    states = [placeholder(x.spec) for x in carries]
    slices = [_slice_of(x) for x in xs]
    changing = {*states, *(x for x in slices if x.primitive is INPUT)}
    results = step(*states, *slices, *shared)
    copies: dict[Expr, Expr] = {}
    for node in in_order(results, set(shared)):
        if not changing.isdisjoint(operands := [copies.get(x, x) for x in node.operands]):
            if node.primitive is CONTRACT:
                operands = [
                    x if x in changing else _packed(node, i) for i, x in enumerate(operands)
                ]
            changing.add(copies.setdefault(node, node.with_operands(tuple(operands))))
    results, count = [copies.get(x, x) for x in results], len(results)
    results += [*filter(_is_dear, copies.values()), *states] if keeps else []
    hoisted = _Hoisted(changing)
    reached = in_order(results, hoisted)
    fixed, read = [x for x in reached if x in hoisted], changing.intersection(reached)
    pairs = [(x, each) for x, each in zip(xs, slices, strict=True) if each in read]
    body = Body.of(Graph([*states, *(each for _, each in pairs), *fixed], results))
    arrays = [*carries, *(x for x, _ in pairs), *fixed]
    # The step is compiled for row-major operands, and whatever makes one can store it so.
    arrays = [x if x.rank < 2 or x.primitive is CONTIGUOUS else contiguous(x) for x in arrays]
    return looped(LOOP, Loop(body, len(carries), len(pairs), reverse), bounds, arrays)[:count]


def _is_dear(x: Expr) -> bool:
    return x.primitive is CONTRACT and extents(x)[-1] >= _DEAR_DEPTH


def _slice_of(x: Expr) -> Expr:
    spec = x.spec._replace(shape=x.shape[1:])
    return full(x.params.value, spec) if x.primitive is FULL else placeholder(spec)


class _Hoisted:
    """What is computed before the loop. Constants and plain views cost nothing inside it."""

    def __init__(self, changing: set[Expr]) -> None:
        self._changing = changing

    def __contains__(self, x: object) -> bool:
        assert isinstance(x, Expr)
        return x not in self._changing and x.primitive not in (FULL, PERMUTE, RESHAPE, EXPAND)


def _packed(product: Expr, side: int) -> Expr:
    """A product's fixed operand, stored so that no step has to transpose it."""
    x, labels, out = product.operands[side], product.params[side], product.params.out
    if not out or out[-1] not in labels:
        return x
    order = sorted(range(x.rank), key=lambda axis: labels[axis] == out[-1])
    return permute(contiguous(permute(_as_stored(x), order)), inverse(order))


def _as_stored(x: Expr) -> Expr:
    if x.primitive is PERMUTE:
        return permute(_as_stored(x.operands[0]), x.params.axes)
    return _as_stored(x.operands[0]) if x.primitive is CONTIGUOUS else x


def _kernel(backend: Backend, node: Expr) -> Kernel:
    with no_fork:
        from ..compiler.blocked_loop import in_blocks

    return in_blocks(node)


def has_gradient(x: Expr) -> bool:
    """Whether a gradient could flow to this operand."""
    return issubclass(x.dtype, INEXACT) and x.device != HOST


def _vjp(grads: Sequence[Expr], node: Expr, *operands: Expr) -> tuple[Expr | None, ...]:
    """A loop the other way, which computes each step again from what has been kept of it."""
    assert isinstance(node, Several)
    params, bounds, arrays = node.params, operands[:BOUNDS], operands[BOUNDS:]
    graph, count, end = params.body.graph(), params.carried, params.carried + params.sliced
    varying = varying_with(graph, filter(has_gradient, graph.inputs))
    carried = [i for i in range(count) if has_gradient(graph.inputs[i])]
    seeded = [j for j in range(count, len(grads)) if not is_zero(grads[j])]
    seeds = {j: placeholder(graph.outputs[j].spec) for j in carried + seeded}
    pairs = [(graph.outputs[j], seed) for j, seed in seeds.items()]
    found = gradients(graph, [(y, seed) for y, seed in pairs if y in varying], varying)
    sliced = [i for i in range(count, end) if graph.inputs[i] in found]
    terms = {i: _split(found[x]) for i, x in enumerate(graph.inputs) if i >= end and x in found}
    summed, postponed = (
        [i for i in terms if terms[i][0]],
        [(i, x) for i in terms for x in terms[i][1]],
    )
    flowing = [found.get(x, full(0, x.spec)) for x in graph.inputs]
    starts = [full(0, widen(arrays[i]).spec) for i in summed]
    totals = [placeholder(x.spec) for x in starts]
    kept = {y: node.outputs[j] for j, y in enumerate(graph.outputs) if j >= count and _is_dear(y)}
    backward = Graph(
        [
            *(*map(seeds.__getitem__, carried), *totals, *map(seeds.__getitem__, seeded)),
            *(*kept, *graph.inputs),
        ],
        [
            *(flowing[i] for i in carried),
            *(reduce(_added, terms[i][0], total) for total, i in zip(totals, summed, strict=True)),
            *(flowing[i] for i in sliced),
            *(factor for _, x in postponed for factor in viewed(x)[-1].operands),
        ],
    )
    outputs = iter(
        _looped(
            lambda *inputs: backward.inline(inputs),
            bounds,
            [*(grads[i] for i in carried), *starts],
            [*(grads[j] for j in seeded), *kept.values(), *_history(node), *arrays[count:end]],
            arrays[end:],
            not params.reverse,
            keeps=True,
        )
    )
    by_operand = dict(zip(carried + summed + sliced, outputs, strict=False))
    for i, x in postponed:
        total = _over_all_steps(x, next(outputs), next(outputs))
        by_operand[i] = by_operand[i] + total if i in by_operand else total
    return *[None] * BOUNDS, *map(by_operand.get, range(len(arrays)))


def _split(grad: Expr) -> tuple[list[Expr], list[Expr]]:
    """The terms of a shared operand's gradient: to add up step by step, and to take at once."""
    terms, waiting, seen = [], [grad], set()
    while waiting:
        x = waiting.pop()
        if x.primitive is add and x not in seen and all(y.shape == x.shape for y in x.operands):
            seen.add(x)
            waiting += x.operands
        else:
            terms.append(x)
    at_once = [*filter(_is_better_at_once, terms)]
    return [x for x in terms if x not in at_once] if at_once else [grad], at_once


def _is_better_at_once(term: Expr) -> bool:
    """Whether a weight's gradient is a product whose factors are smaller than adding it up is."""
    *views, product = viewed(term)
    if product.primitive is not CONTRACT or widen(term) is not term:
        return False
    is_rearranged = all(x.primitive in (PERMUTE, RESHAPE) for x in views)
    return is_rearranged and sum(x.size for x in product.operands) <= product.size


def _over_all_steps(term: Expr, left: Expr, right: Expr) -> Expr:
    """The sum of such a term, as one product of its stacked factors."""
    *views, product = viewed(term)
    a, b, out = product.params
    total = contract(left, ("step", *a), right, ("step", *b), out)
    for view in reversed(views):
        total = view.with_operands((total,))
    return total


def _added(total: Expr, grad: Expr) -> Expr:
    """A row that a step has picked from a table costs that row, and not the table."""
    grad = cast(grad, total.dtype)
    sparse = added_into(total, grad)
    return total + grad if sparse is None else sparse


def _history(node: Expr) -> list[Expr]:
    """The carries that each step began with: outputs of the loop, unless it has been pruned."""
    assert isinstance(node, Several)
    body, count, _, reverse, _ = node.params
    if not count or body.outputs[count:][-count:] == tuple(range(count)):
        return node.outputs[len(node.specs) - count :]
    bounds, (carries, xs, shared) = (
        node.operands[:BOUNDS],
        node.params.parts(node.operands[BOUNDS:]),
    )

    def step(*inputs: Expr) -> list[Expr]:
        return [*body.inline(*inputs)[:count], *inputs[:count]]

    return _looped(step, bounds, carries, xs, shared, reverse)[count:]


def _batch(node: Expr, operands: Sequence[Operand], n: int) -> list[Expr]:
    params, count = node.params, node.params.carried
    carries, xs, shared = params.parts(operands[BOUNDS:])
    stacked = *[True] * count, *(x.stacked for x in (*xs, *shared))
    step = batched_graph(params.body.graph(), stacked, n)
    outputs = _looped(
        lambda *inputs: step.inline(inputs),
        [x.expr for x in operands[:BOUNDS]],
        [x.spread(n) for x in carries],
        [move_axis(x.expr, 0, 1) if x.stacked else x.expr for x in xs],
        [x.expr for x in shared],
        params.reverse,
    )
    return [*outputs[:count], *(move_axis(y, 0, 1) for y in outputs[count:])]


def _prune(node: Expr, used: Collection[int]) -> dict[int, Expr] | None:
    assert isinstance(node, Several)
    params, inputs, outputs = _pruned(node.params, frozenset(used))
    if params == node.params:
        return None
    operands = *node.operands[:BOUNDS], *(node.operands[BOUNDS + i] for i in inputs)
    smaller = Several(LOOP, operands, params, [node.specs[j] for j in outputs])
    found = dict(zip(outputs, smaller.outputs, strict=True))
    for x in (smaller, *found.values()):
        x.turn = node.turn
    return found


def _pruned(params: Loop, used: frozenset[int]) -> tuple[Loop, list[int], list[int]]:
    """The loop that gives these outputs, and which inputs and outputs of the step it keeps."""
    graph, count = params.body.graph(), params.carried
    while True:
        outputs = sorted(used)
        part = Graph(graph.inputs, [graph.outputs[j] for j in outputs]).pruned()
        reached = set(in_order(part.outputs))
        read = {i for i, x in enumerate(part.inputs) if x in reached}
        if used.issuperset(needed := read.intersection(range(count))):
            break
        used |= needed
    inputs = sorted(read.union(j for j in used if j < count))
    body = Body.of(Graph([part.inputs[i] for i in inputs], part.outputs))
    carried, sliced, _ = map(sum, params.parts([i in inputs for i in range(len(part.inputs))]))
    return Loop(body, carried, sliced, params.reverse), inputs, outputs


def _flops(node: Expr) -> int:
    return int(node.operands[0].shape[0] * node.params.body.graph().flops())


LOOP = Primitive("loop", _kernel, _vjp, _batch, prune=_prune, takes_symbols=True, flops=_flops)
