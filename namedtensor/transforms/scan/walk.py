"""The progress of a scan whose Python runs on every step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import DimError
from ...named.base import AnyTensor, Named
from ...named.checks import naming_the_call
from ...named.ops.creation import zeros
from ...named.ops.joining import concat, stack
from ...named.ops.shape import reordered
from ...named.pytree import map_tensors, tensors_in
from .steps import Steps, form_of, with_tensors


class Walk:
    """The carry and the outputs so far."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self.carry = steps, steps.first
        self.left = int(steps.size)
        self._model: list[Any] = []
        """The first output, once there is one."""
        self._parts: list[list[AnyTensor]] = []
        """The stacked outputs of runs of steps."""
        self._rows: list[list[AnyTensor]] = []
        """The outputs of each step since."""

    @property
    def position(self) -> int:
        """Where the next step's slices are."""
        return self.left - 1 if self.steps.reverse else self.steps.size - self.left

    def fresh_carry(self) -> Any:
        """New handles, so that `carry += x` changes neither the caller's nor an earlier output."""
        return map_tensors(lambda x: reordered(x, x.dims), self.carry)

    def take(self, carry: Any, slices: Sequence[Named]) -> list[AnyTensor]:
        """Take a step, and give the tensors in its output, which the caller must add."""
        self.carry, y = self.steps.take(carry, slices)
        self.left -= 1
        (model,) = self._model = self._model or [y]
        if isinstance(y, Named) and isinstance(model, Named):
            return [y]  # type: ignore[list-item]
        if y is None and model is None:
            return []
        if form_of(y) != form_of(model):
            raise DimError(
                f"{self.steps.name}: only tensors can differ from one step's output to the next. "
                "Make a number into one with nt.tensor."
            )
        return tensors_in(y)

    def add_row(self, ys: list[AnyTensor]) -> None:
        """Keep the outputs of one step."""
        self._rows.append(ys)

    def add_run(self, ys: list[AnyTensor]) -> None:
        """Keep the stacked outputs of several."""
        self._stack_rows()
        self._parts.append(ys)

    def _in_order(self, items: list[list[AnyTensor]]) -> Iterator[tuple[AnyTensor, ...]]:
        return zip(*items[:: -1 if self.steps.reverse else 1], strict=True)

    def _stack_rows(self) -> None:
        if self._rows:
            with naming_the_call("scan", over=self.steps.over):
                self._parts.append([stack(ys, self.steps.dim) for ys in self._in_order(self._rows)])
            self._rows = []

    def finish(self) -> tuple[Any, Any]:
        """Take the remaining steps one by one. Gives the last carry, and the outputs."""
        steps, dim = self.steps, self.steps.dim
        columns = [*map(self._remaining, steps.sliced)]
        # With no step to take, one on zeros shows the outputs.
        for t in range(self.left if steps.size else 1)[:: -1 if steps.reverse else 1]:
            self.add_row(self.take(self.fresh_carry(), [column[t] for column in columns]))
        self._stack_rows()
        with naming_the_call("scan", over=steps.over):
            ys = [concat(ys, dim) if ys[1:] else ys[0] for ys in self._in_order(self._parts)]
        return self.carry, with_tensors(
            self._model[0], ys if steps.size else [y[dim, :0] for y in ys]
        )

    def _remaining(self, x: AnyTensor) -> Sequence[AnyTensor]:
        size, dim = self.steps.size, self.steps.dim
        if not size:
            others = [each for each in x.shape if type(each) is not dim]
            return [zeros(*others, dtype=x.dtype, device=x.device)]
        if self.left == size:
            return x.unbind(dim)
        start = 0 if self.steps.reverse else self.position
        return x[dim, start : start + self.left].unbind(dim) if self.left else []
