"""Splitting a call's arguments into operands, which vary, and a key, which selects the plan."""

import functools
import inspect
import numbers
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import rules
from ..core.expr import SCALAR_SPECS
from ..core.values import Value
from ..dims import Dim, DimMeta
from ..dtypes import DTypeMeta
from .base import Named, Number, Operand
from .layout import Layout

_NUMBERS = {
    kind: Layout((), SCALAR_SPECS[kind], token=token)
    for kind, token in ((bool, rules.BOOL), (int, rules.INT), (float, rules.FLOAT))
}
_HUGE_INT = Layout((), SCALAR_SPECS[float], token=rules.INT)

OWN_KEYS = frozenset({DimMeta, DTypeMeta, type(None), type(...), str, rules.Layer})
"""The types of the settings that equal nothing of another type, and so are keys as they are."""


def as_number(value: Any) -> Named | None:
    """A Python or NumPy number as an operand, or None for anything else."""
    kind = type(value)
    if kind not in _NUMBERS:
        if isinstance(value, numbers.Integral):
            kind = int
        elif isinstance(value, np.bool_):
            kind = bool
        elif rules.tokens.tokenize(value) is rules.FLOAT and isinstance(
            value, numbers.Real | np.generic
        ):
            kind = float
        else:
            return None
        value = kind(value)
    number = Named()
    number._layout, number._edge = _NUMBERS[kind], None
    if kind is int and not -(1 << 63) <= value < 1 << 63:
        number._layout, value = _HUGE_INT, float(value)
    number._value = held = Value()
    held.data = value
    return number


def split(argument: Any, takes_numbers: bool, operands: list[Named]) -> object:
    """The part of the key for one argument. Its operands are appended to `operands`."""
    if type(argument) in OWN_KEYS:
        return argument
    if isinstance(argument, Named):
        operands.append(argument)
        return argument._layout
    if isinstance(argument, (tuple, list)):
        return tuple([split(item, takes_numbers, operands) for item in argument])
    if takes_numbers:
        if type(argument) is slice:
            return slice, split(argument.start, True, operands), argument.stop, argument.step
        if (number := as_number(argument)) is not None:
            operands.append(number)
            return number._layout
    # With the type, since 1, 1.0, True and Batch(1) are all equal.
    return type(argument), int(argument) if isinstance(argument, Dim) else argument


def substitute(argument: Any, takes_numbers: bool, stand_ins: Iterator[Named]) -> Any:
    """The argument with each operand that `split` finds replaced by the next stand-in."""
    if isinstance(argument, Named) or (takes_numbers and as_number(argument) is not None):
        return next(stand_ins)
    if type(argument) in (tuple, list):
        return tuple([substitute(item, takes_numbers, stand_ins) for item in argument])
    if takes_numbers and type(argument) is slice:
        return slice(substitute(argument.start, True, stand_ins), argument.stop, argument.step)
    return argument


def rule_of(function: Callable[..., Any]) -> rules.Rule | None:
    """The rule that a function names in its return annotation."""
    returns = inspect.get_annotations(function, eval_str=True).get("return")
    return next(filter(callable, getattr(returns, "__metadata__", ())), None)


def _takes_numbers(annotation: object) -> bool:
    marks: tuple[object, ...] = (Number, Operand)
    return annotation in marks or any(map(_takes_numbers, typing.get_args(annotation)))


class Signature:
    """An operation's parameters, as plans and rules need them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature = inspect.signature(function, eval_str=True)
        self._parameters = list(self._signature.parameters.values())
        self.is_method = next(iter(self._signature.parameters), "") == "self"
        self.take_numbers = functools.cache(self._take_numbers)

    def _take_numbers(self, count: int, *keywords: str) -> list[bool]:
        """Whether numbers are operands, for `count` positional arguments and then `keywords`."""
        by_name = {p.name: _takes_numbers(p.annotation) for p in self._parameters}
        flags = []
        for parameter in self._parameters:
            repeats = count if parameter.kind is parameter.VAR_POSITIONAL else 1
            flags += [by_name[parameter.name]] * repeats
        return (flags + [False] * count)[:count] + [by_name.get(name, False) for name in keywords]

    def for_rule(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional parameters in order, however they were spelt, and the keyword-only."""
        given = self._signature.bind(*args, **kwargs).arguments
        positional: list[Any] = []
        keywords = {}
        for parameter in self._parameters:
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += given.get(parameter.name, ())
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                positional.append(given.get(parameter.name, rules.OMITTED))
            elif parameter.name in given:
                keywords[parameter.name] = given[parameter.name]
        return positional, keywords
