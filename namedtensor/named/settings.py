"""The plain numbers that an operation takes beside its tensors."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..core.expr import Expr, Spec
from ..core.primitives.casts import convert
from ..core.primitives.sources import full
from ..dtypes import REALS
from .arguments import as_number
from .base import Named
from .symbolic import expr

F = TypeVar("F", bound=Callable[..., Any])


def scalar(value: object, like: Expr | Spec) -> Expr:
    """A `Number` in the dtype and on the device of `like`. A default becomes a constant."""
    if isinstance(value, Named):
        return expr(value, like.dtype, like.device)
    number = as_number(value)
    assert number is not None, value
    return convert(full(number._value.data, number._layout.spec), like.dtype, like.device)


def requiring(parameter: str, holds: Callable[[Any], bool], wanted: str) -> Callable[[F], F]:
    """Check an operation's `Number` on every call, since its body never sees the value."""

    def decorate(function: Any) -> Any:
        position = function.__wrapped__.__code__.co_varnames.index(parameter)

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            value = args[position] if position < len(args) else kwargs.get(parameter)
            if value is not None and isinstance(value, REALS) and not holds(value):
                raise ValueError(
                    f"{function.__name__}(): {parameter} is {value}. Pass a number {wanted}."
                )
            return function(*args, **kwargs)

        return checked

    return decorate
