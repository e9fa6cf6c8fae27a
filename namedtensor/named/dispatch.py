"""The decorators that turn a rule and a body into an operation.

    @operation
    def softmax(self, dim: DimLike) -> Annotated[AnyTensor, rules.floating_along]:
        return labelled(composites.softmax(floats(self), axis(self, dim)), self.dims)

The body runs once for each combination of layouts and settings, on tensors that hold expressions
(see `symbolic`), and what it built is then replayed as one function. So a body is pure: it sees no
values, and uses no tensor that was not passed to it, alone or in a tuple or list. It may call other
operations on its tensors. Every other argument is a hashable setting, except that a number passed
for a parameter annotated `Number` or `Operand` is an input, and arrives as a tensor with no dims.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from ..core.expr import Expr
from ..core.mode import thread
from ..core.tape import apply, apply_binary, apply_unary, next_position
from ..core.values import Leaf, Variable, rebind
from ..errors import WriteError
from .arguments import OWN_KEYS, as_number, split
from .base import AnyTensor, Named, Number, Operand, new_leaf, tensor_of
from .layout import layout_of
from .plans import Plan, Planner

F = TypeVar("F", bound=Callable[..., Any])

_MOST_PLANS = 1024


def _remember(plans: dict[object, Plan], key: object, plan: Plan) -> None:
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = plan


class _Operation(Planner):
    """A planner that remembers its plans."""

    def __init__(self, body: Callable[..., Any], name: str | None, cut: bool, writes: bool) -> None:
        super().__init__(body, name or body.__name__, cut, writes)
        self.plans: dict[object, Plan] = {}

    def find(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], operands: list[Named]
    ) -> Plan | None:
        """The plan for a call, whose operands go in `operands`. Inside a body there is none."""
        tensor = Named._concrete
        parts: list[object] = []
        for argument in (*args, *kwargs.values()) if kwargs else args:
            kind = type(argument)
            if kind is tensor:
                operands.append(argument)
                parts.append(argument._layout)
            elif kind in OWN_KEYS:
                parts.append(argument)
            else:
                takes_numbers = self.signature.take_numbers(len(args), *kwargs)[len(parts)]
                parts.append(split(argument, takes_numbers, operands))
        key = (len(args), *parts, *kwargs)
        try:
            plan = self.plans.get(key)
        except TypeError as error:
            self.plan(args, kwargs, operands)  # The rule or the body has a better message.
            raise TypeError(f"{self.name}() takes tensors, dims and numbers: {error}") from None
        if plan is None:
            if any(isinstance(x._value, Expr) for x in operands):
                return None
            plan = self.plan(args, kwargs, operands)
            _remember(self.plans, key, plan)
        return plan

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Plan | None]:
        """The result of a call, and the plan that gave it."""
        operands: list[Named] = []
        plan = self.find(args, kwargs, operands)
        if plan is None:
            return self.nested(args, kwargs, operands), None
        if plan.plain:
            result = Named._concrete()
            result._layout = plan.layout
            if len(operands) == 2:
                apply_binary(plan.function, operands[0], operands[1], result)
            elif len(operands) == 1:
                apply_unary(plan.function, operands[0], result)
            else:
                apply(plan.function, operands, (result,))
            return result, plan
        plan.check_integers(operands)
        results = [Named._concrete() for _ in plan.layouts]
        apply(plan.function, operands, results)
        for result, layout in zip(results, plan.layouts, strict=True):
            result._layout = layout
            if plan.makes_leaf:
                result._edge = new_leaf(layout)
        return plan.shape_of_result(results), plan


def _general(operation: _Operation) -> Callable[..., Any]:
    call = operation.call
    return lambda *args, **kwargs: call(args, kwargs)[0]


def _method(operation: _Operation) -> Callable[..., Any]:
    """A shortcut for one tensor and settings that are their own key, such as bare dims."""
    plans: dict[object, Plan] = {}

    def method(self: Named, *args: Any, **kwargs: Any) -> Any:
        try:
            plan = None if kwargs else plans.get((self._layout, args))
        except TypeError:
            plan = None
        if plan is None:
            result, plan = operation.call((self, *args), kwargs)
            if plan and plan.plain and not kwargs and OWN_KEYS.issuperset(map(type, args)):
                _remember(plans, (self._layout, args), plan)
            return result
        result = Named._concrete()
        result._layout = plan.layout
        apply_unary(plan.function, self, result)
        return result

    return method


def _binary(operation: _Operation) -> Callable[..., Any]:
    """A shortcut for a tensor and one other operand."""
    plans: dict[object, Plan] = {}

    def method(self: Named, other: Any) -> Any:
        operand = other if isinstance(other, Named) else as_number(other)
        plan = None if operand is None else plans.get((self._layout, operand._layout))
        if plan is None or operand is None:
            result, plan = operation.call((self, other), {})
            if plan and plan.plain and operand is not None:
                _remember(plans, (self._layout, operand._layout), plan)
            return result
        result = Named._concrete()
        result._layout = plan.layout
        apply_binary(plan.function, self, operand, result)
        return result

    return method


@overload
def operation(body: F, /) -> F: ...
@overload
def operation(*, name: str | None = None, cut: bool = False) -> Callable[[F], F]: ...
def operation(body: Any = None, /, *, name: str | None = None, cut: bool = False) -> Any:
    """Make an operation. Errors call it `name`. A result that is `cut` refuses writes.

    A body returns a tensor or a tuple of them. A `requires_grad` keyword is honoured for it.
    """
    if body is None:
        return functools.partial(operation, name=name, cut=cut)
    code = body.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    shortcut = _method if parameters[:1] == ("self",) else _general
    if parameters == ("self", "other") and body.__annotations__["other"] in _OPERANDS:
        shortcut = _binary
    return functools.update_wrapper(shortcut(_Operation(body, name, cut, writes=False)), body)


_OPERANDS: tuple[object, ...] = (AnyTensor, Number, Operand)


def in_place(*, name: str | None = None, or_new: bool = False) -> Callable[[F], F]:
    """Make an operation that rebinds its first argument, a tensor or a list of them.

    The body returns their next values. Memory that nothing else can see is reused. A tensor cut
    from another is refused, or with `or_new` is left alone and a new tensor is returned.
    """

    def decorate(body: Any) -> Any:
        operation = _Operation(body, name, cut=False, writes=True)

        @functools.wraps(body)
        def write(target: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(target, Named) and target._layout.cut:
                leaf = getattr(target, "_gradient_of", None)
                if leaf is not None and leaf._value is target._value:
                    gradient = tensor_of(layout_of(target.dims, leaf.spec), leaf._value)
                    write(gradient, *args, **kwargs)
                    rebind(leaf, gradient._value)
                    rebind(target, gradient._value)
                    return target
                if or_new:
                    return operation.call((target, *args), kwargs)[0]
            operands: list[Named] = []
            plan = operation.find((target, *args), kwargs, operands)
            assert plan is not None, "a body cannot write to a tensor"
            targets = operands[: len(plan.layouts)]
            _require_writable(plan.function.name, targets)
            plan.check_integers(operands)
            results = [Variable() for _ in targets]
            apply(plan.function, operands, results, len(targets))
            for tensor, result in zip(targets, results, strict=True):
                rebind(tensor, result._value)
                if type(tensor._edge) is Leaf:
                    tensor._edge.updated = next_position()
                else:
                    tensor._edge = result._edge
            return target

        return write

    return decorate


def _require_writable(call: str, targets: Sequence[Named]) -> None:
    keeps_gradients = thread.mode.keeps_gradients
    for target in targets:
        if target._layout.cut:
            raise WriteError(
                f"{call}: this tensor was cut from another, which the write would never reach. "
                "Write to that one in a single step, as in cache[Layer, i, Key, t] = k, or "
                "clone() this one first."
            )
        if keeps_gradients and type(target._edge) is Leaf:
            raise WriteError(
                f"{call}: this tensor collects its own gradient, so a write cannot be "
                "differentiated. Write inside `with nt.no_grad():`, or clone() it first."
            )
