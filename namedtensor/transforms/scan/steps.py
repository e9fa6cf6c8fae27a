"""One call of `nt.scan`: the arguments of its steps, and the checks of what they return."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ...core.values import Variable
from ...dims import Dim, listed, with_size
from ...errors import DimError, SizeError
from ...named.base import AnyTensor, DimLike, Named, tensor_of
from ...named.checks import check, naming_the_call
from ...named.ops.creation import zeros
from ...named.ops.joining import stack
from ...named.ops.shape import reordered
from ...named.pytree import map_tensors, outline, tensors_in
from ...named.spec import TensorSpec, tensor_spec
from ...rules import describe_call, transforms
from ..vmap import apply_rule, size_over
from .pattern import Repetition
from .recorder import RecordedStep

_RUN = 64
"""Slices are cut in runs of this many, so that one plan serves a scan of any length."""


def named(spec: TensorSpec, x: Variable) -> AnyTensor:
    """A variable as a tensor."""
    return tensor_of(spec, x._value, x._edge)


def with_tensors(tree: Any, tensors: Iterable[Named], kind: type = Named) -> Any:
    """`tree` with these in place of its tensors, or of its values of another `kind`."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), tree, kind)


def form_of(tree: Any) -> object:
    """All of a tree but its tensors, to compare."""
    return outline(map_tensors(lambda _: ..., tree), [])


class Steps:
    """The steps of a scan."""

    def __init__(
        self,
        step: Callable[..., Any],
        carry: object,
        xs: tuple[object, ...],
        over: DimLike,
        reverse: bool,
    ) -> None:
        self.step, self.first, self.xs, self.over, self.reverse = step, carry, xs, over, reverse
        self.size = _length(step, xs, with_size(over))
        self.dim = type(self.size)
        self.sliced: list[AnyTensor] = [x for x in tensors_in(xs) if self.dim in x.dims]
        self._starts = tensors_in(carry)
        self._forms: list[object] | None = None

    @property
    def name(self) -> str:
        """The call, as errors show it."""
        return describe_call("scan", (), {"over": self.over})

    @property
    def slice_specs(self) -> list[TensorSpec]:
        """The spec of each tensor's slices."""
        specs = []
        for x in self.sliced:
            others = [size for size in x.shape if type(size) is not self.dim]
            array = x._spec.array._replace(shape=tuple(map(int, others)))
            specs.append(tensor_spec(tuple(map(type, others)), array, view=True))
        return specs

    def take(self, carry: Any, slices: Sequence[Named]) -> tuple[Any, Any]:
        """One step. The carry that it gives is arranged as the first."""
        remaining = iter(slices)
        xs = map_tensors(lambda x: next(remaining) if self.dim in x.dims else x, self.xs)
        returned = self.step(carry, *xs)
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        carry, y = returned if is_pair else (None, None)
        if not (is_pair and _forms(tensors_in(carry)) == self._forms):
            apply_rule(transforms.scan, returned, (self.first, *tensors_in(self.xs)), self.over)
            carry = self._like_the_first(_keyed_like(carry, self.first))
            self._forms = _forms(self._starts)
        return carry, y

    def _like_the_first(self, carry: Any) -> Any:
        tensors, starts = tensors_in(carry), self._starts
        if [x._spec.sizes for x in tensors] != [x._spec.sizes for x in starts]:
            before, after = (", ".join(listed(x.shape) for x in xs) for xs in (starts, tensors))
            raise SizeError(
                f"{self.name}: the first carry has {before}, but the step's has "
                f"{after}. Keep its sizes: write into a buffer of the full size, or use a loop."
            )
        return with_tensors(carry, map(reordered, tensors, [x.dims for x in starts]))

    def one_by_one(self) -> tuple[Any, Any]:
        """Take every step in Python. With none to take, one on zeros shows the outputs."""
        direction, carry = -1 if self.reverse else 1, self.first
        columns = [list(self._slices_of(x)) for x in self.sliced]
        outputs: list[list[AnyTensor]] = []
        model: Any = None
        for t in range(self.size or 1)[::direction]:
            carry, y = self.take(fresh(carry), [column[t] for column in columns])
            model = model if outputs else y
            outputs.append(self.outputs(y, model))
        with naming_the_call("scan", over=self.over):
            ys = [stack(ys, self.dim) for ys in zip(*outputs[::direction], strict=True)]
        return carry, with_tensors(model, ys if self.size else [y[self.dim, :0] for y in ys])

    def _slices_of(self, x: AnyTensor) -> Iterator[AnyTensor]:
        size, dim = self.size, self.dim
        if not size:
            others = [each for each in x.shape if type(each) is not dim]
            return iter([zeros(*others, dtype=x.dtype, device=x.device)])
        lengths = [min(_RUN, size - start) for start in range(0, size, _RUN)]
        return (each for run in x.split(dim, lengths) for each in run.unbind(dim))

    def outputs(self, y: Any, model: Any) -> list[AnyTensor]:
        """The tensors in a step's output, which must otherwise be like the `model`."""
        if y is None and model is None:
            return []
        if not (isinstance(y, Named) and isinstance(model, Named)) and form_of(y) != form_of(model):
            raise DimError(
                f"{self.name}: only tensors can differ from one step's output to the next. "
                "Make a number into one with nt.tensor."
            )
        return tensors_in(y)

    def repeated(
        self,
        step: RecordedStep,
        carries: Sequence[Named],
        form: Any,
        skipped: Sequence[Variable] = (),
    ) -> tuple[Any, Any]:
        """Run a recorded step as a loop. `form` is what it returned, with specs for tensors."""
        axes, length = tuple([x.dims.index(self.dim) for x in self.sliced]), int(self.size)
        count = len(step.state) + len(carries)
        name = describe_call("scan", (), {"over": self.dim})
        repetition = Repetition(step.pattern, count, axes, length, self.reverse, name)
        results = step.repeat(repetition, [*carries, *self.sliced], skipped)
        specs: list[TensorSpec] = []
        map_tensors(specs.append, form, TensorSpec)
        specs = [
            tensor_spec(x.dims, x.array)
            if i < len(carries)
            else tensor_spec((self.dim, *x.dims), x.array._replace(shape=(length, *x.array.shape)))
            for i, x in enumerate(specs)
        ]
        last, ys = with_tensors(form, map(named, specs, results), TensorSpec)
        return last, ys


def fresh(carry: Any) -> Any:
    """New handles, so that `carry += x` changes neither the caller's carry nor an earlier `y`."""
    return map_tensors(lambda x: reordered(x, x.dims), carry)


def _length(step: object, xs: tuple[object, ...], over: DimLike) -> Dim:
    tensors = tensors_in(xs)
    check(transforms.scan, "scan", None, None, *tensors, over=over)
    if isinstance(over, Dim) and callable(step) and all(type(over) not in x.dims for x in tensors):
        return over
    return size_over("scan", step, xs, over)


def _forms(tensors: Sequence[AnyTensor]) -> list[object]:
    return [(x.dims, x._spec.array) for x in tensors]


def _keyed_like(tree: Any, model: Any) -> Any:
    """`tree` with the keys of its dicts in the order of `model`'s, so that tensors pair up."""
    if type(tree) is type(model) is dict and tree.keys() == model.keys():
        return {key: _keyed_like(tree[key], item) for key, item in model.items()}
    if type(tree) in (tuple, list) and type(tree) is type(model) and len(tree) == len(model):
        return type(tree)(map(_keyed_like, tree, model))
    return tree
