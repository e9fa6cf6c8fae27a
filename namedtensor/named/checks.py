"""Applying a rule to a call, and naming the call in any other error."""

from __future__ import annotations

from typing import Any

from .. import rules
from ..cache import BoundedCache
from ..dims import DimMeta
from ..errors import NamedTensorError
from .base import Named
from .signature import OWN_KEYS
from .tracing import aval_of

_result_types: dict[object, Any] = BoundedCache(4096)


def check(rule: rules.Rule, name: str, *args: object, **kwargs: object) -> Any:
    """Apply a rule to real arguments, for an operation that has no plan to remember it in."""
    # Abstract values are slow to make and to hash, so the commonest have something stand for them.
    parts: list[object] = [rule, name, len(args), *kwargs]
    for argument in (*args, *kwargs.values()) if kwargs else args:
        kind = type(argument)
        if kind in OWN_KEYS:
            parts.append(argument)
        elif isinstance(argument, Named):
            parts.append(argument._spec.aval_key)
        elif kind is int or kind is float or type(kind) is DimMeta:
            parts.append((type, kind))
        else:
            parts.append(rules.abstract.abstractify(aval_of(argument)))
    key = tuple(parts)
    result_type = _result_types.get(key, _result_types)
    if result_type is _result_types:
        result_type = rules.evaluate(
            rule, name, aval_of(args), {k: aval_of(x) for k, x in kwargs.items()}
        )
        # A function is new on every call, and remembering it would keep its tensors alive.
        if rules.Callee not in map(type, args):
            _result_types[key] = result_type
    return result_type


class naming_the_call:
    """Begin the message of any error inside with the call, as a rule's error does."""

    def __init__(self, name: str, *args: object, **kwargs: object) -> None:
        self._call = name, args, kwargs

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, NamedTensorError | ValueError | IndexError):
            name, args, kwargs = self._call
            call = rules.describe_call(
                name, aval_of(args), {k: aval_of(v) for k, v in kwargs.items()}
            )
            error.args = (f"{call}: {error}",)
