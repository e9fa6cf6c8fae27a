"""Add the way out to mypy's own errors, where one type does not fit another.

There is no hook for a `return` or an assignment, so this reads the two types from the message.
"""

import re

from mypy.errors import ErrorInfo, Errors, ErrorWatcher

from ..dtypes import EVERY_DTYPE
from ..rules.signatures import reordering

_MISFITS = {
    "arg-type",
    "assignment",
    "dict-item",
    "list-item",
    "misc",
    "return-value",
    "typeddict-item",
}
_DTYPES = {dtype.__name__ for dtype in EVERY_DTYPE}
_NO_LAYER = (
    "It is not sure to replace those dims, wherever they sit. A module of your own says that it "
    "does by deriving from nn.Layer, or with @nt.by_name on its __call__"
)


class _Amender:
    """mypy's filter for errors, which may edit one, and says whether to drop it."""

    def __init__(self) -> None:
        self._explained: tuple[str, int] | None = None

    def __call__(self, file: str, error: ErrorInfo) -> bool:
        if not (error.code and error.code.code in _MISFITS):
            return False
        if error.severity == "note":
            return self._explained == (file, error.line)  # It is about Layer's private member.
        quoted = re.findall(r'"([^"]*)"', error.message)
        wants_layer = len(quoted) > 1 and re.match(r"(\w+\.)*Layer\[", quoted[-1])
        self._explained = (file, error.line) if wants_layer else None
        hint = _NO_LAYER if wants_layer else _order(quoted) or _surgery(error.message)
        if hint and hint not in error.message:
            error.message += f". {hint}."
        return False


def watch_errors(errors: Errors) -> None:
    """See to it that every error is amended, after any trial that would discard it."""
    if not (errors._watchers and isinstance(errors._watchers[0]._filter, _Amender)):
        errors._watchers.insert(0, ErrorWatcher(errors, filter_errors=_Amender()))


def _order(quoted: list[str]) -> str | None:
    typed = [text for text in quoted if "NamedTensor[" in text]
    if len(typed) != 2 or any("Callable[" in text or "def " in text for text in typed):
        return None
    found, wanted = map(_arguments, typed)
    # One tensor may be held to a union of several.
    pairs = [(found[0], x) for x in wanted] if len(found) == 1 else zip(found, wanted, strict=False)
    for (dtype, *have), (annotated, *want) in pairs:
        if have != want and sorted(have) == sorted(want):
            is_all = dtype == annotated or not {dtype, annotated} <= _DTYPES
            return reordering(want, is_all)
    return None


def _surgery(message: str) -> str | None:
    """The way out where a layer of another class is assigned over a `Linear`."""
    found = re.search(r'type "(?!Linear)[A-Z].*variable has type "Linear\[(.*), \w+\]"', message)
    return f"To replace a layer, declare its variable as nn.Layer[{found[1]}]" if found else None


def _arguments(text: str) -> list[list[str]]:
    """The dtype and dims of each tensor in a type, as mypy prints it."""
    tensors = []
    for rest in text.split("NamedTensor[")[1:]:
        arguments, depth = [""], 0
        for character in rest:
            depth += {"[": 1, "]": -1}.get(character, 0)
            if depth < 0:
                break
            if character == "," and not depth:
                arguments.append("")
            else:
                arguments[-1] += character
        tensors.append([each.strip() for each in arguments])
    return tensors
