"""`nt.scan`: a loop along a named dim that carries a state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

from ..dims import Dim, listed, name_of
from ..errors import DimError, SizeError
from ..named.base import AnyTensor, DimLike, Named
from ..named.checks import naming_the_call
from ..named.ops.creation import zeros
from ..named.ops.joining import stack
from ..named.ops.shape import reordered
from ..named.pytree import map_tensors, outline, tensors_in
from ..rules import transforms
from .vmap import apply_rule, size_over

_RUN = 64
"""Slices are cut and stacked in runs of this many, so that one plan serves a scan of any length."""


def scan(
    step: Callable[..., Any], carry: object, /, *xs: object, over: DimLike, reverse: bool = False
) -> Annotated[tuple[Any, Any], transforms.scan]:
    """Run `carry, y = step(carry, *slices)` along `over`. Give the last carry, and the `y` stacked.

    The carry keeps its dims, sizes and dtypes. Arguments that lack `over` are passed whole, and
    `y` may be None. With `reverse`, the last slice comes first, and the `y` keep their places.

    >>> def step(total, x):
    ...     return total + x, total * x
    >>> total, ys = nt.scan(step, nt.zeros(), nt.tensor([1.0, 2.0, 3.0], Time), over=Time)
    >>> total.item(), ys.tolist()
    (6.0, [0.0, 2.0, 9.0])
    """
    size = size_over("scan", step, xs, over)
    dim, first, starts = type(size), carry, tensors_in(carry)
    forms, direction = _forms(starts), -1 if reverse else 1
    outputs: list[list[AnyTensor]] = []
    model: Any = None
    for slices in _slices(xs, size)[::direction]:
        # New handles, so that `carry += x` changes neither the caller's carry nor an earlier `y`.
        returned = step(map_tensors(lambda x: reordered(x, x.dims), carry), *slices)
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        carry, y = returned if is_pair else (None, None)
        if not (outputs and is_pair and _forms(tensors_in(carry)) == forms):
            apply_rule(transforms.scan, returned, (first, *tensors_in(xs)), over)
            carry = _like(_keyed_like(carry, first), starts, over)
        model = model if outputs else y
        outputs.append(_outputs(y, model, over))
    with naming_the_call("scan", over=over):
        stacked = iter([stack(ys, dim) for ys in zip(*outputs[::direction], strict=True)])
    ys = map_tensors(lambda _: next(stacked), model)
    return (carry, ys) if size else (first, map_tensors(lambda y: y[dim, :0], ys))


def _forms(tensors: Sequence[AnyTensor]) -> list[object]:
    return [(x.dims, x._spec.array) for x in tensors]


def _slices(xs: tuple[object, ...], size: Dim) -> list[Any]:
    """The arguments of each step. With nothing to scan, one step on zeros shows the outputs."""
    dim = type(size)

    def along(x: AnyTensor) -> Iterator[AnyTensor]:
        if dim not in x.dims:
            return itertools.repeat(x)
        if not size:
            others = [each for each in x.shape if type(each) is not dim]
            return iter([zeros(*others, dtype=x.dtype, device=x.device)])
        lengths = [min(_RUN, size - start) for start in range(0, size, _RUN)]
        return (each for run in x.split(dim, lengths) for each in run.unbind(dim))

    sources = map_tensors(lambda x: _Source(along(x)), xs)
    return [map_tensors(lambda x: next(x.slices), sources, _Source) for _ in range(size or 1)]


class _Source:
    def __init__(self, slices: Iterator[AnyTensor]) -> None:
        self.slices = slices


def _keyed_like(tree: Any, model: Any) -> Any:
    """`tree` with the keys of its dicts in the order of `model`'s, so that tensors pair up."""
    if type(tree) is type(model) is dict and tree.keys() == model.keys():
        return {key: _keyed_like(tree[key], item) for key, item in model.items()}
    if type(tree) in (tuple, list) and type(tree) is type(model) and len(tree) == len(model):
        return type(tree)(map(_keyed_like, tree, model))
    return tree


def _like(carry: Any, starts: Sequence[AnyTensor], over: DimLike) -> Any:
    """The carry with its dims in their first order."""
    tensors, remaining = tensors_in(carry), iter(starts)
    if [x._spec.sizes for x in tensors] != [x._spec.sizes for x in starts]:
        before, after = (", ".join(listed(x.shape) for x in xs) for xs in (starts, tensors))
        raise SizeError(
            f"scan(over={name_of(over)}): the first carry has {before}, but the step's has "
            f"{after}. Keep its sizes: write into a buffer of the full size, or use a loop."
        )
    return map_tensors(lambda x: reordered(x, next(remaining).dims), carry)


def _outputs(y: Any, model: Any, over: DimLike) -> list[AnyTensor]:
    tensors = tensors_in(y)
    if isinstance(y, Named) and isinstance(model, Named):
        return tensors
    if outline(map_tensors(lambda _: ..., y), []) != outline(map_tensors(lambda _: ..., model), []):
        raise DimError(
            f"scan(over={name_of(over)}): only tensors can differ from one step's output to the "
            "next. Make a number into one with nt.tensor."
        )
    return tensors
