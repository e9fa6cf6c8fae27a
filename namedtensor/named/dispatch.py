"""The decorators that turn a rule and a body into an operation.

    @op
    def softmax(self, dim: DimLike) -> Annotated[AnyTensor, rules.floating_along]:
        return labelled(activations.softmax(floats(self), axis(self, dim)), self.dims)

The body runs once for each combination of specs and settings, on tensors that hold expressions
(see `tracing`), and what it built is then replayed as one function. So a body is pure: it sees no
values, and uses no tensor that was not passed to it, alone or in a tuple or list. It may call other
operations on its tensors. Every other argument is a hashable setting, except that a number passed
for a parameter annotated `Number` or `Operand` is an input, and arrives as a tensor with no dims.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ..cache import BoundedCache
from ..core.autograd.tape import apply, apply_binary, apply_many, apply_unary
from ..core.values import Leaf
from .base import INDEXED, AnyTensor, Named, Number, Operand, new_leaf
from .plan_cache import IsView, Plan, PlanCache
from .signature import OWN_KEYS, as_number
from .writes import goes_to_a_name, write_results, write_to_gradient

F = TypeVar("F", bound=Callable[..., Any])


def _results(plan: Plan, operands: list[Named]) -> Any:
    if plan.limits:
        plan.check_numbers(operands)
    if plan.several:
        results = [Named._concrete() for _ in plan.specs]
        apply(plan.function, operands, results)
        for i, spec in enumerate(plan.specs):
            results[i]._spec = spec
        return tuple(results)
    result = Named._concrete()
    result._spec = plan.spec
    apply_many(plan.function, operands, result)
    if plan.makes_leaf:
        result._edge = new_leaf(plan.spec)
    return result


def _general(operation: PlanCache) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        operands: list[Named] = []
        plan = operation.find(args, kwargs, operands)
        return _results(plan, operands) if plan else operation.nested(args, kwargs, operands)

    return function


def _method(operation: PlanCache) -> Callable[..., Any]:
    """A shortcut for one tensor and settings that are their own key, such as bare dims."""
    plans: dict[object, Plan] = BoundedCache()

    def method(self: Named, *args: Any, **kwargs: Any) -> Any:
        try:
            plan = plans.get((self._spec, args)) if plans and not kwargs else None
        except TypeError:
            plan = None
        if plan is None:
            operands: list[Named] = []
            plan = operation.find((self, *args), kwargs, operands)
            if plan is None:
                return operation.nested((self, *args), kwargs, operands)
            if kwargs or not (plan.unary and OWN_KEYS.issuperset(map(type, args))):
                return _results(plan, operands)
            plans[(self._spec, args)] = plan
        result = Named._concrete()
        result._spec = plan.spec
        apply_unary(plan.function, self, result)
        return result

    return method


def _binary(operation: PlanCache) -> Callable[..., Any]:
    """A shortcut for a tensor and one other operand."""
    plans: dict[object, Plan] = BoundedCache()

    def method(self: Named, other: Any) -> Any:
        operand: Any = other if isinstance(other, Named) else as_number(other)
        plan = None if operand is None else plans.get((self._spec, operand._spec))
        if plan is None:
            operands: list[Named] = []
            plan = operation.find((self, other), {}, operands)
            if plan is None:
                return operation.nested((self, other), {}, operands)
            if operand is None or plan.several:
                return _results(plan, operands)
            plans[(self._spec, operand._spec)] = plan
        if plan.limits:
            plan.check_numbers((self, operand))
        result = Named._concrete()
        result._spec = plan.spec
        apply_binary(plan.function, self, operand, result)
        return result

    return method


@overload
def op(body: F, /) -> F: ...
@overload
def op(*, name: str | None = None, view: IsView = False) -> Callable[[F], F]: ...
def op(body: Any = None, /, *, name: str | None = None, view: IsView = False) -> Any:
    """Make an operation. Errors call it `name`. A result that is a `view` refuses writes.

    A body returns a tensor or a tuple of them. A `requires_grad` keyword is honoured for it.
    """
    if body is None:
        return functools.partial(op, name=name, view=view)
    code = body.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    shortcut = _method if parameters[:1] == ("self",) else _general
    if parameters == ("self", "other") and body.__annotations__["other"] in _OPERANDS:
        shortcut = _binary
    return functools.update_wrapper(shortcut(PlanCache(body, name, view, writes=False)), body)


_OPERANDS: tuple[object, ...] = (AnyTensor, Number, Operand)


def in_place(*, name: str | None = None, augmented: bool = False) -> Callable[[F], F]:
    """Make an operation that writes to its first argument, a tensor or a list of them.

    The body returns their next values. Memory that nothing else can see is reused. A view is
    refused, unless this is the `augmented` operator in the middle of `x[key] += y`.
    """

    def decorate(body: Any) -> Any:
        operation = PlanCache(body, name, view=False, writes=True)

        anew = _general(operation)

        @functools.wraps(body)
        def update(target: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(target, Named) and target._spec.is_view:
                origin = getattr(target, "_origin", None)
                if origin is INDEXED and augmented and not goes_to_a_name(sys._getframe(1)):
                    return anew(target, *args, **kwargs)
                if type(origin) is Leaf and write_to_gradient(
                    target, origin, lambda gradient: update(gradient, *args, **kwargs)
                ):
                    return target
            operands: list[Named] = []
            plan = operation.find((target, *args), kwargs, operands)
            assert plan is not None, "a body cannot write to a tensor"
            write_results(plan, operands)
            return target

        return update

    return decorate
