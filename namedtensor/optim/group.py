"""Parameters that share settings, with their state, and the one function that updates them."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..compiler.eager import ENGINE
from ..core.expr import Expr, Spec
from ..core.function import Function
from ..core.primitives.casts import cast, widen
from ..core.primitives.indexing import Window, update, window
from ..core.primitives.sources import constant
from ..core.primitives.views import reshape
from ..core.tape import next_position
from ..core.values import Cell
from ..dims import Dim
from ..dtypes import HALVES, DType, Float32, Float64, Int64
from ..named.base import AnyTensor, Number
from ..named.creation import zeros
from ..named.dispatch import in_place
from ..named.state import clear_gradients, follow, frozen_recording, rewrite, with_gradients
from ..named.symbolic import expr, labelled
from .arguments import amount, one_device


class Parameter(Dim):
    """Runs over the parameters of a group."""


class Formula(ABC):
    """An algorithm with its settings, on expressions. It is hashable, to key compiled steps."""

    __slots__ = ()

    @property
    @abstractmethod
    def state(self) -> tuple[str, ...]:
        """The names of what is kept for each weight. Each has its dims, and starts at zero."""

    def rates(self, lr: Expr, steps: Expr) -> Sequence[Expr]:
        """The factors that `update` needs, in Float64. `steps` counts each parameter's updates."""
        return (lr,)

    @abstractmethod
    def update(
        self, weight: Expr, grad: Expr, state: Sequence[Expr], rates: Sequence[Expr]
    ) -> Sequence[Expr]:
        """The next weight, and then its next state."""


def _state_dtype(dtype: type[DType]) -> type[DType]:
    return Float32 if dtype in HALVES else dtype


def _own(rate: Expr, position: int) -> Expr:
    return reshape(window(rate, {0: Window(position, 1)}), ()) if rate.rank else rate


@functools.lru_cache(256)
def _step(
    name: str, formula: Formula, positions: tuple[int, ...], specs: tuple[Spec, ...]
) -> Function:
    """From (steps, *(weight, *state) for each position, *gradients, lr) to what they become."""
    width, count = 1 + len(formula.state), len(positions)

    def step(steps: Expr, *operands: Expr) -> list[Expr]:
        *gradients, lr = operands[width * count :]
        if count == steps.size:
            steps += 1
        else:
            for position in positions:
                steps = update(steps, {0: Window(position, 1)}, constant(1, steps), add=True)
        rates, results = formula.rates(lr, cast(steps, Float64)), [steps]
        for i, (position, grad) in enumerate(zip(positions, gradients, strict=True)):
            weight, *state = operands[width * i : width * (i + 1)]
            own = [_own(cast(rate, widen(weight).dtype), position) for rate in rates]
            stepped, *state = formula.update(widen(weight), widen(grad), state, own)
            results += [cast(stepped, weight.dtype), *state]
        return results

    return Function.trace(name, step, specs, ENGINE)


@in_place(name="lr")
def _assign(lr: AnyTensor, rate: Number) -> AnyTensor:
    return labelled(expr(rate, Float64, lr.device), ())


class Group:
    """Some of an optimizer's parameters, with their own settings. Only `lr` can be changed."""

    __slots__ = (
        "_calls",
        "_formula",
        "_leaves",
        "_lr",
        "_name",
        "_parameters",
        "_state",
        "_steps",
    )

    def __init__(
        self, name: str, parameters: Sequence[AnyTensor], lr: float, formula: Formula
    ) -> None:
        self._name, self._parameters, self._formula = name, tuple(parameters), formula
        device = self._device()
        # Tensors, so that a compiled step takes them as inputs.
        self._lr: AnyTensor = zeros(dtype=Float64, device=device)
        self._steps: AnyTensor = zeros(Parameter(len(parameters)), dtype=Int64, device=device)
        self._state: list[list[AnyTensor]] = [
            [zeros(*x.shape, dtype=_state_dtype(x.dtype), device=device) for _ in formula.state]
            for x in parameters
        ]
        self._leaves: list[Any] = []
        self._calls: dict[tuple[bool, ...], tuple[Function, list[Cell], int]] = {}
        self.lr = lr

    @property
    def parameters(self) -> tuple[AnyTensor, ...]:
        """The tensors that this group updates."""
        return self._parameters

    @property
    def lr(self) -> float:
        """The learning rate. Compiled steps, frozen or not, follow a new one."""
        return float(self._lr)

    @lr.setter
    def lr(self, lr: float) -> None:
        if frozen := frozen_recording():
            frozen.refuse("sets the learning rate from Python values")
        _assign(self._lr, amount(self._name, "lr", lr))

    def _device(self) -> str:
        devices = (x.device for x in self._parameters)
        return one_device(self._name, devices, "Give those of each device a group of their own.")

    def _follow(self) -> None:
        """Bring the state along after `to` or `astype`, which renew the parameters' edges."""
        leaves = [x._edge for x in self._parameters]
        if leaves != self._leaves:
            device = self._device()
            changes = [(x, x.dtype, device) for x in (self._lr, self._steps)]
            for weight, state in zip(self._parameters, self._state, strict=True):
                changes += [(x, _state_dtype(weight.dtype), device) for x in state]
            follow(changes)
            self._leaves, self._calls = leaves, {}

    def _zero_grad(self) -> None:
        clear_gradients(self._parameters)

    def _step(self) -> None:
        self._follow()
        present = with_gradients(self._parameters)
        call = self._calls.get(present)
        if call is None:
            if not any(present):
                return
            if len(self._calls) >= 64:
                self._calls.clear()
            call = self._calls[present] = self._call(present)
        rewrite(*call)
        now = next_position()
        for leaf in itertools.compress(self._leaves, present):
            leaf.updated = now

    def _call(self, present: Sequence[bool]) -> tuple[Function, list[Cell], int]:
        positions = tuple(i for i, is_present in enumerate(present) if is_present)
        written = [
            self._steps,
            *(x for i in positions for x in (self._parameters[i], *self._state[i])),
        ]
        leaves = [self._leaves[i] for i in positions]
        specs = (
            *(x._layout.spec for x in written),
            *(x.spec for x in leaves),
            self._lr._layout.spec,
        )
        function = _step(self._name, self._formula, positions, specs)
        return function, [*written, *leaves, self._lr], len(written)

    def _tensors(self) -> dict[str, AnyTensor]:
        self._follow()
        tensors = {"lr": self._lr, "steps": self._steps}
        for position, state in enumerate(self._state):
            names = (f"{name}.{position}" for name in self._formula.state)
            tensors.update(zip(names, state, strict=True))
        return tensors

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        slots = {name: getattr(self, name) for name in self.__slots__}
        return None, slots | {"_leaves": [], "_calls": {}}

    def __repr__(self) -> str:
        settings = repr(self._formula).partition("(")[2]
        return f"Group({len(self._parameters)} parameters, lr={self.lr}, {settings}"
