"""Applying a rule to a call, and naming the call in any other error."""

from __future__ import annotations

from typing import Any

from .. import rules
from ..dims import DimMeta
from ..errors import NamedTensorError
from .base import Named
from .signature import OWN_KEYS
from .tracing import token

_MOST_VERDICTS = 4096
_verdicts: dict[object, Any] = {}


def check(rule: rules.Rule, name: str, *args: object, **kwargs: object) -> Any:
    """Apply a rule to real arguments, for an operation that has no plan to remember it in."""
    # Tokens are slow to make and to hash, so the commonest have something stand for them.
    parts: list[object] = [rule, name, len(args), *kwargs]
    for argument in (*args, *kwargs.values()) if kwargs else args:
        kind = type(argument)
        if kind in OWN_KEYS:
            parts.append(argument)
        elif isinstance(argument, Named):
            parts.append(argument._layout.token_key)
        elif kind is int or kind is float or type(kind) is DimMeta:
            parts.append((type, kind))
        else:
            parts.append(rules.abstract.tokenize(token(argument)))
    key = tuple(parts)
    verdict = _verdicts.get(key, _verdicts)
    if verdict is _verdicts:
        verdict = rules.evaluate(rule, name, token(args), {k: token(x) for k, x in kwargs.items()})
        if len(_verdicts) >= _MOST_VERDICTS:
            _verdicts.clear()
        # A function is new on every call, and remembering it would keep its tensors alive.
        if rules.Function not in map(type, args):
            _verdicts[key] = verdict
    return verdict


class naming_the_call:
    """Begin the message of any error inside with the call, as a rule's error does."""

    def __init__(self, name: str, *args: object, **kwargs: object) -> None:
        self._call = name, args, kwargs

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, NamedTensorError | ValueError | IndexError):
            name, args, kwargs = self._call
            call = rules.describe_call(name, token(args), {k: token(v) for k, v in kwargs.items()})
            error.args = (f"{call}: {error}",)
