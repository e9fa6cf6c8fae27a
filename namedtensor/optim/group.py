"""Parameters that share settings, with their state, and the one function that updates them."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from ..cache import BoundedCache
from ..compiler.eager import ENGINE
from ..core.autograd.tape import next_position
from ..core.dry import is_dry
from ..core.function import Function
from ..core.ir import ArraySpec, Expr
from ..core.mode import outside
from ..core.primitives.casts import cast, widen
from ..core.primitives.complex import from_parts, imag, is_complex, real
from ..core.primitives.creation import constant
from ..core.primitives.indexing import Window, update, window
from ..core.primitives.pointwise import equal, where
from ..core.primitives.views import reshape
from ..core.values import Cell, Leaf, current
from ..core.writing import run_replacing
from ..dims import Dim
from ..dtypes import HALVES, DType, Float32, Float64, Int64
from ..errors import DeviceError, GradientError
from ..named.base import AnyTensor, Named, Number
from ..named.dispatch import in_place
from ..named.ops.creation import zeros
from ..named.state import clear_gradients, convert, is_parameter, refuse_if_frozen, with_gradients
from ..named.tracing import expr, labelled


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


MASTER = "master"
"""The state that a half-precision weight has besides its formula's: its value in Float32."""


def _state_dtype(dtype: type[DType]) -> type[DType]:
    return Float32 if dtype in HALVES else dtype


def _own(rate: Expr, position: int) -> Expr:
    return reshape(window(rate, {0: Window(position, 1)}), ()) if rate.rank else rate


def _unrounded(weight: Expr, master: Expr) -> Expr:
    """The master where it still rounds to the weight, which may have been written to or loaded.

    So a master of zeros, as at the start, stands for the weight itself.
    """
    return where(equal(cast(master, weight.dtype), weight), master, widen(weight))


def _updated(
    formula: Formula, weight: Expr, grad: Expr, state: Sequence[Expr], rates: Sequence[Expr]
) -> Sequence[Expr]:
    """A complex weight is two real ones, as in PyTorch."""
    if not is_complex(weight):
        return formula.update(weight, grad, state, rates)
    halves = (
        formula.update(part(weight), part(grad), [*map(part, state)], rates)
        for part in (real, imag)
    )
    return list(map(from_parts, *halves))


@functools.lru_cache(256)
def _step(
    name: str, formula: Formula, positions: tuple[int, ...], specs: tuple[ArraySpec, ...]
) -> Function:
    """From (steps, *(weight, *state) for each position, *gradients, lr) to what they become."""
    count = len(positions)

    def step(steps: Expr, *operands: Expr) -> list[Expr]:
        *gradients, lr = operands[-count - 1 :]
        remaining = iter(operands)
        if count == steps.size:
            steps += 1
        else:
            for position in positions:
                steps = update(steps, {0: Window(position, 1)}, constant(1, steps), add=True)
        rates, results = formula.rates(lr, cast(steps, Float64)), [steps]
        for position, grad in zip(positions, gradients, strict=True):
            weight = next(remaining)
            state = [next(remaining) for _ in formula.state]
            is_half = weight.dtype in HALVES
            exact = _unrounded(weight, next(remaining)) if is_half else weight
            own = [_own(cast(rate, real(exact).dtype), position) for rate in rates]
            stepped, *state = _updated(formula, exact, widen(grad), state, own)
            results += [cast(stepped, weight.dtype), *state, *[stepped] * is_half]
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
        "_unfrozen",
    )

    def __init__(
        self, name: str, parameters: Sequence[AnyTensor], lr: float, formula: Formula
    ) -> None:
        self._name, self._parameters, self._formula = name, tuple(parameters), formula
        device = self._device()
        # Tensors, so that a compiled step takes them as inputs.
        self._lr: AnyTensor = zeros(dtype=Float64, device=device)
        self._steps: AnyTensor = zeros(Parameter(len(parameters)), dtype=Int64, device=device)
        self._state: list[dict[str, AnyTensor]] = [{} for _ in parameters]
        """Made on first need, so that a weight that stays frozen has none."""
        self._unfrozen = self._trainable()
        """The positions of the parameters that were not frozen at the start."""
        self._leaves: list[Any] = []
        self._calls: dict[tuple[bool, ...], tuple[Function, list[Cell], int]] = BoundedCache(64)
        self.lr = lr

    @property
    def parameters(self) -> tuple[AnyTensor, ...]:
        """The tensors that this group updates."""
        return self._parameters

    @property
    def lr(self) -> float:
        """The learning rate. Compiled steps, frozen or not, follow a new one."""
        lr: float = self._lr.item()
        return lr

    @lr.setter
    def lr(self, lr: float) -> None:
        refuse_if_frozen("sets the learning rate from Python values")
        _assign(self._lr, amount(self._name, "lr", lr))

    def _device(self) -> str:
        trained = [self._parameters[i] for i in self._trainable()] or self._parameters[:1]
        devices = (x.device for x in trained)
        return one_device(self._name, devices, "Give those of each device a group of their own.")

    def _trainable(self) -> list[int]:
        return [i for i, x in enumerate(self._parameters) if type(x._edge) is Leaf]

    def _names(self, position: int) -> tuple[str, ...]:
        """The names of all the state that a parameter needs for a step."""
        return (*self._formula.state, *[MASTER] * (self._parameters[position].dtype in HALVES))

    def _blank(self, position: int) -> AnyTensor:
        like = self._parameters[position]
        dtype = _state_dtype(like.dtype)
        blank = functools.partial(zeros, *like.shape, dtype=dtype, device=like.device)
        return blank() if is_dry(like._value) else outside(blank)

    def _follow(self) -> None:
        """Bring the state into line with the parameters' dtypes, devices and freezing."""
        leaves, device = [x._edge for x in self._parameters], self._device()
        changes = [(x, x.dtype, device) for x in (self._lr, self._steps)]
        for weight, state in zip(self._parameters, self._state, strict=True):
            if weight.dtype not in HALVES:
                state.pop(MASTER, None)
            dtype = _state_dtype(weight.dtype)
            changes += [(x, dtype, weight.device) for x in list(state.values())]
        convert(changes)
        for position in self._trainable():
            for name in self._names(position):
                if name not in self._state[position]:  # Another thread may be doing this too.
                    self._state[position].setdefault(name, self._blank(position))
        if leaves != self._leaves:
            self._leaves, self._calls = leaves, BoundedCache(64)

    def _zero_grad(self) -> None:
        clear_gradients(self._parameters)

    def _step(self) -> None:
        # `to`, `astype`, `freeze` and `unfreeze` all renew the edges.
        if [x._edge for x in self._parameters] != self._leaves:
            self._follow()
        present = with_gradients(self._parameters)
        call = self._calls.get(present)
        if call is None:
            if not any(present):
                return
            call = self._calls[present] = self._call(present)
        run_replacing(*call)
        now = next_position()
        for leaf in itertools.compress(self._leaves, present):
            leaf.updated = now

    def _call(self, present: Sequence[bool]) -> tuple[Function, list[Cell], int]:
        positions = tuple(i for i, is_present in enumerate(present) if is_present)
        written = [self._steps]
        for i in positions:
            written += [self._parameters[i], *(self._state[i][name] for name in self._names(i))]
        leaves = [self._leaves[i] for i in positions]
        specs = (
            *(x._spec.array for x in written),
            *(x.spec for x in leaves),
            self._lr._spec.array,
        )
        function = _step(self._name, self._formula, positions, specs)
        return function, [*written, *leaves, self._lr], len(written)

    def _tensors(self) -> dict[str, AnyTensor]:
        self._follow()
        tensors = {"lr": self._lr, "steps": self._steps}
        for position, state in enumerate(self._state):
            tensors.update((f"{name}.{position}", x) for name, x in list(state.items()))
        return tensors

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        slots = {name: getattr(self, name) for name in self.__slots__}
        return None, slots | {"_leaves": []}  # So that `_follow` starts the calls afresh.

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        slots = state[1]
        if "_unfrozen" not in slots:  # The first release kept state by position, and froze nothing.
            names = slots["_formula"].state
            slots["_state"] = [dict(zip(names, each, strict=True)) for each in slots["_state"]]
            slots["_unfrozen"] = list(range(len(slots["_state"])))
        for name, value in slots.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        settings = repr(self._formula).partition("(")[2]
        lr = "?" if is_dry(current(self._lr)) else self.lr
        return f"Group({len(self._parameters)} parameters, lr={lr}, {settings}"


def amount(call: str, name: str, value: object, below: float = math.inf) -> float:
    """`value` as a float that is zero or more, and under `below`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{call}: {name} is a {type(value).__name__}. Pass a Python number.")
    if not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"under {below}"
        raise ValueError(f"{call}: {name} is {value}, but must be zero or more, and {limit}.")
    return float(value)


def as_list(call: str, parameters: object) -> list[Any]:
    """The items of an ordered collection of parameters, which must have some."""
    if isinstance(parameters, Named | set | dict) or not isinstance(parameters, Iterable):
        raise TypeError(
            f"{call}: expected a list of parameters, but got a {type(parameters).__name__}. "
            "Pass model.parameters(), or [weight]."
        )
    items = list(parameters)
    if not items:
        raise ValueError(
            f"{call}: there are no parameters. Check that the model's weights were made "
            "with nn.parameter."
        )
    return items


def distinct_leaves(call: str, parameters: object) -> list[AnyTensor]:
    """Each parameter once, frozen or not. A tensor that could never get a gradient is refused."""
    tensors = as_list(call, parameters)
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Named):
            raise TypeError(
                f"{call}: parameter {position} is a {type(tensor).__name__}, not a tensor. "
                "Pass model.parameters()."
            )
        if not is_parameter(tensor):
            why = "was computed from others" if tensor.requires_grad else "requires no gradient"
            raise GradientError(
                f"{call}: parameter {position}, {tensor._spec.aval}, is not a leaf that "
                f"collects a gradient, as it {why}. Make it with nn.parameter(t)."
            )
    return list({id(tensor): tensor for tensor in tensors}.values())


def one_device(call: str, devices: Iterable[str], way_out: str) -> str:
    """The device that some parameters share."""
    first, *others = dict.fromkeys(devices)
    if others:
        raise DeviceError(f"{call}: the parameters are on {first!r} and {others[0]!r}. {way_out}")
    return first
