"""What a parameter may be. Each condition is written once, for numbers and for tensors."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..composites.densities import is_whole
from ..core.ir import Expr
from ..dtypes import Floating

_INT64 = range(-(2**63), 2**63)


class Range(NamedTuple):
    """A condition on some parameters, which are all numbers or all expressions."""

    wanted: str
    names: tuple[str, ...]
    holds: Callable[..., Any]

    def met_by(self, parameters: Mapping[str, Any]) -> Any:
        """Whether it holds, for each element."""
        return self.holds(*[parameters[name] for name in self.names])


def needs(wanted: str, holds: Callable[..., Any]) -> Range:
    """A condition on the parameters that `holds` names."""
    return Range(wanted, holds.__code__.co_varnames[: holds.__code__.co_argcount], holds)


def positive(*names: str) -> tuple[Range, ...]:
    """Each is above 0."""
    return tuple(Range(f"{name} > 0", (name,), lambda x: x > 0) for name in names)


def _is_finite(x: Any) -> Any:
    if isinstance(x, Expr) and not issubclass(x.dtype, Floating):
        return x <= x
    return abs(x) < math.inf


def finite(name: str) -> Range:
    """It is neither NaN nor infinite."""
    return Range(f"a finite number for {name}", (name,), _is_finite)


def _is_int64(x: Any) -> Any:
    if not isinstance(x, Expr):
        return isinstance(x, int) and x in _INT64
    return is_whole(x) & (abs(x) < 2.0**63) if issubclass(x.dtype, Floating) else x <= x


def whole(*names: str) -> tuple[Range, ...]:
    """Each is an int, or a tensor of whole numbers."""
    return tuple(Range(f"an integer that Int64 holds for {x}", (x,), _is_int64) for x in names)


def all_met(ranges: Iterable[Range], parameters: Mapping[str, Expr]) -> Expr:
    """Where all of at least one range hold."""
    met: Expr = functools.reduce(operator.and_, [each.met_by(parameters) for each in ranges])
    return met
