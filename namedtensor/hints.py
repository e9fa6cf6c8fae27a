"""Evaluating annotations as their author meant them, alike on every release of Python.

Each is evaluated alone, so a name that only the type checker has spoils nothing but itself.
"""

from __future__ import annotations

import builtins
import contextlib
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def signature(function: Callable[..., Any]) -> inspect.Signature:
        """The parameters of `function`, even if an annotation cannot be evaluated."""
        try:
            return inspect.signature(function)
        except Exception:
            return inspect.signature(function, annotation_format=Format.STRING)

    def _written(definition: Any) -> dict[str, Any]:
        try:
            return get_annotations(definition)
        except Exception:
            return get_annotations(definition, format=Format.STRING)

else:
    signature, _written = inspect.signature, inspect.get_annotations


class Unresolved:
    """A part of an annotation that has no value at run time. It allows what a type would."""

    def __init__(self, spelling: str, error: Exception, subscript: tuple[Any, ...] = ()) -> None:
        self.spelling, self.subscript = spelling, subscript
        self._error = error.with_traceback(None)

    @property
    def problem(self) -> str:
        """What is wrong and the way out, to follow the words "an annotation"."""
        if isinstance(self._error, NameError):
            return (
                f"uses {self._error.name}, which does not exist at run time. Import it outside "
                "`if TYPE_CHECKING:`, or define it above the function."
            )
        return f"cannot be evaluated: `{self.spelling}` raises {self._error!r}. Correct it."

    def __repr__(self) -> str:
        return self.spelling

    def __getattr__(self, name: str) -> Unresolved:
        if name.startswith("_"):  # `typing` tells what an object is by such attributes.
            raise AttributeError(name)
        return Unresolved(f"{self.spelling}.{name}", self._error)

    def __getitem__(self, key: Any) -> Unresolved:
        return Unresolved(self.spelling, self._error, key if isinstance(key, tuple) else (key,))

    def __call__(self, *args: Any, **kwargs: Any) -> Unresolved:
        """As in `Annotated[int, Field(gt=0)]`."""
        return self

    def __iter__(self) -> Iterator[Unresolved]:
        yield self

    def __or__(self, other: Any) -> Any:
        return typing.Union[self, other]  # noqa: UP007

    __ror__ = __or__


class Scope:
    """The names that the annotations of a function or a class can use.

    Make it where the definition is decorated: the local variables around it will not last.
    One that is made later can borrow from the scopes `beside` it, those of a class's methods, and
    be given the class's type `variables`.
    """

    def __init__(
        self, definition: Any, variables: Iterable[object] = (), beside: Iterable[Scope] = ()
    ) -> None:
        self._definition = definition if isinstance(definition, type) else _unwrapped(definition)
        self._qualname: str = getattr(self._definition, "__qualname__", "")
        module = sys.modules.get(getattr(self._definition, "__module__", None) or "")
        self._globals = getattr(self._definition, "__globals__", vars(module or builtins))
        self._locals: dict[str, Any] = {}
        frames = [frame for frame in _frames() if self._is_inside(frame)]
        wanted = _words(self._definition, frames[0].f_locals) if frames else set()
        for frame in reversed(frames):
            found = frame.f_locals
            self._locals |= _by_name(found.get("__type_params__", ()))
            self._locals |= {name: found[name] for name in wanted if name in found}
        for scope in beside:
            self._locals |= scope._locals
        self._locals |= _by_name(variables)

    def _is_inside(self, frame: FrameType) -> bool:
        return self._qualname.startswith(f"{frame.f_code.co_qualname}.")

    def annotations(self) -> dict[str, Any]:
        """The definition's own annotations, evaluated."""
        return {name: self.evaluate(x) for name, x in _written(self._definition).items()}

    def evaluate(self, annotation: Any) -> Any:
        """The value of a quoted or postponed annotation. Any other is its own value."""
        if isinstance(annotation, typing.ForwardRef):
            annotation = annotation.__forward_arg__
        if not isinstance(annotation, str):
            return annotation
        try:
            value = eval(f"(\n{annotation}\n,)[0]", self._globals, self._names())
            # Under `from __future__ import annotations`, a quoted one is quoted twice.
            return self.evaluate(value)
        except Exception as error:
            return Unresolved(annotation, error)

    def _names(self) -> Mapping[str, Any]:
        definition, names = self._definition, _Names(self._globals)
        outer: Any = self._globals
        for name in self._qualname.split(".")[:-1]:
            around = _unwrapped(outer.get(name))
            names |= _by_name(getattr(around, "__type_params__", ()))
            outer = getattr(around, "__dict__", {})
        names |= self._locals
        # From Python 3.14, annotations are a closure over the variables that they use.
        annotate = getattr(definition, "__annotate__", None)
        if inspect.isfunction(annotate):
            cells = zip(annotate.__code__.co_freevars, annotate.__closure__ or (), strict=True)
            for name, cell in cells:
                with contextlib.suppress(ValueError):  # It has no value yet.
                    names[name] = cell.cell_contents
        if isinstance(definition, type):
            names |= {name: x for name, x in vars(definition).items() if _is_type(x)}
        names |= _by_name(getattr(definition, "__type_params__", ()))
        return names


class _Names(dict[str, Any]):
    """Local names, then global ones, and then a placeholder for any other."""

    def __init__(self, outer: Mapping[str, Any]) -> None:
        self._outer = outer

    def __missing__(self, name: str) -> Any:
        for names in (self._outer, vars(builtins)):
            if name in names:
                return names[name]
        return Unresolved(name, NameError(name=name))


def _words(definition: Any, body: Mapping[str, Any]) -> set[str]:
    """The names in its annotations, and in those of the class `body` that it may be part of."""
    written = [_written(definition), body.get("__annotations__")]
    if inspect.isfunction(initialize := body.get("__init__")):
        written.append(_written(initialize))
    return set(re.findall(r"\w+", repr(written)))


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(function) if callable(function) else function


def _is_type(attribute: Any) -> bool:
    """Whether a class's attribute is a type or an alias, and so not a field's default."""
    return isinstance(attribute, type) or hasattr(attribute, "__parameters__")


def _by_name(variables: Any) -> dict[str, Any]:
    return {variable.__name__: variable for variable in variables}


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
