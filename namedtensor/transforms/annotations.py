"""Reading a function's annotations as patterns, which say where its tensors and dims are."""

from __future__ import annotations

import collections.abc as abc
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar, TypeVarTuple

from .. import rules
from ..dims import Dim, Twin, is_dim, twin
from ..dtypes import DType, DTypeMeta
from ..named.base import Named
from ..rules import Dims, Name


class TensorPattern(NamedTuple):
    """`NamedTensor[dtype, *dims]`. The dtype is a class or a TypeVar."""

    dtype: Any
    dims: Dims


class NamePattern(NamedTuple):
    """`type[D]`, or a sized `D`."""

    dim: Name
    sized: bool


class Items(NamedTuple):
    """A container of `kind`: a tuple with a pattern for each item, or any with one for all."""

    kind: type
    patterns: tuple[Pattern, ...]
    repeats: bool


class Either(NamedTuple):
    """A union. `others` are the classes of its members that hold no tensor."""

    options: tuple[Pattern, ...]
    others: tuple[type, ...]


Pattern: TypeAlias = TensorPattern | NamePattern | Items | Either | None
"""None stands for an annotation that says nothing of tensors."""


class Reader:
    """Turns annotations into patterns, and collects the dim variables that they use."""

    def __init__(self) -> None:
        self.variables: dict[object, Name] = {}
        self.wildcards: set[Name] = set()
        """One for each `Any`: they match like variables, but bind nothing."""

    def pattern(self, annotation: Any) -> Pattern:
        """What `annotation` requires of the tensors and dims in a value."""
        annotation = _unaliased(annotation)
        origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType):
            return self._union(args)
        if origin is type and args and _names_a_dim(args[0]):
            return NamePattern(self._dim(args[0]), sized=False)
        if _names_a_dim(annotation):
            return NamePattern(self._dim(annotation), sized=True)
        if isinstance(annotation, TypeVar):
            return self._union(annotation.__constraints__ or (annotation.__bound__,))
        if not isinstance(origin, type):
            return None
        if issubclass(origin, Named):
            return self._tensor(args or (Any, typing.Unpack[tuple[Any, ...]]))
        if origin is tuple and args[-1:] != (...,) and not any(map(_is_unpacked, args)):
            items = Items(tuple, tuple(map(self.pattern, args)), repeats=False)
        elif issubclass(origin, abc.Iterable) and args:
            item = args[-1] if issubclass(origin, Mapping) else args[0]
            fixed = origin is tuple and args[-1] is not ...
            items = Items(origin, (None if fixed else self.pattern(item),), repeats=True)
        else:
            return None
        return items if any(items.patterns) else None

    def _union(self, members: tuple[Any, ...]) -> Pattern:
        patterns = [(member, self.pattern(member)) for member in members]
        options = tuple(pattern for _, pattern in patterns if pattern)
        others = tuple(kind for x, pattern in patterns if not pattern for kind in _classes(x))
        if len(options) == 1 and not others:
            return options[0]
        return Either(options, others) if options else None

    def _tensor(self, args: tuple[Any, ...]) -> TensorPattern:
        dtype, *dims = map(_unaliased, args)
        if not (dtype is Any or isinstance(dtype, DTypeMeta | TypeVar) or typing.get_args(dtype)):
            raise TypeError(
                f"{dtype!r} is not a dtype. That comes first, as in NamedTensor[Float32, Batch]."
            )
        return TensorPattern(DType if dtype is Any else dtype, tuple(map(self._dim, dims)))

    def _dim(self, annotation: Any) -> Name:
        inner = next(iter(typing.get_args(annotation)), None)
        if is_dim(annotation):
            return typing.cast(Name, annotation)
        if typing.get_origin(annotation) is Twin:
            return twin(self._dim(inner))
        if isinstance(annotation, TypeVar):
            return self._variable(annotation, annotation.__name__, "variable")
        if isinstance(inner, TypeVarTuple):
            return self._variable(inner, f"*{inner.__name__}", "segment")
        if annotation not in (Any, Dim) and not _is_unpacked(annotation):
            raise TypeError(f"{annotation!r} is not a dim. Declare one: `class Batch(Dim): ...`.")
        label, role = ("...", "segment") if _is_unpacked(annotation) else ("Any", "variable")
        wildcard = self._variable(object(), label, role)
        self.wildcards.add(wildcard)
        return wildcard

    def _variable(self, key: object, label: str, role: str) -> Name:
        return self.variables.setdefault(
            key, rules.dim_stand_in(label, str(len(self.variables)), role)
        )


def _unaliased(annotation: Any) -> Any:
    """What is under `Annotated`, `NewType` and a `type` statement."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _unaliased(args[0])
    if isinstance(annotation, typing.NewType):
        return _unaliased(annotation.__supertype__)
    alias = origin or annotation
    if type(alias).__name__ == "TypeAliasType":
        return _unaliased(alias.__value__[args] if origin else alias.__value__)
    return annotation


def _names_a_dim(annotation: Any) -> bool:
    if isinstance(annotation, TypeVar):
        return annotation.__bound__ is Dim
    return is_dim(annotation) or typing.get_origin(annotation) is Twin


def _is_unpacked(annotation: Any) -> bool:
    unpack = getattr(typing.get_origin(annotation), "_name", None) == "Unpack"
    return unpack or getattr(annotation, "__unpacked__", False)


def _classes(annotation: Any) -> tuple[type, ...]:
    kind = typing.get_origin(annotation) or annotation
    if kind is float:
        return float, int
    opaque = kind is Any or not isinstance(kind, type) or getattr(kind, "_is_protocol", False)
    return (object,) if opaque else (kind,)


def local_names(function: Callable[..., Any]) -> dict[str, Any]:
    """What postponed annotations need from the enclosing scopes, which will not last."""
    written = inspect.unwrap(function)
    annotations = getattr(written, "__annotations__", {}) if sys.version_info < (3, 14) else {}
    wanted = set(re.findall(r"\w+", repr(annotations)))
    qualname = getattr(written, "__qualname__", "")
    # A class that is still being defined holds no tensor pattern.
    names: dict[str, Any] = dict.fromkeys(wanted.intersection(qualname.split(".")[:-1]), object)
    for frame in reversed(list(_frames())):
        if qualname.startswith(f"{frame.f_code.co_qualname}."):
            names |= {name: value for name, value in frame.f_locals.items() if name in wanted}
    return names | {each.__name__: each for each in getattr(written, "__type_params__", ())}


def _frames() -> Iterator[types.FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def hints(function: Callable[..., Any], names: Mapping[str, Any]) -> dict[str, Any]:
    """The annotations of `function`, evaluated."""
    try:
        return typing.get_type_hints(function, localns=dict(names), include_extras=True)
    except NameError as error:
        raise TypeError(
            f"an annotation uses {error.name}, which does not exist at run time. "
            "Import it outside `if TYPE_CHECKING:`."
        ) from None


def class_dims(instance: object) -> dict[object, Name | None]:
    """The dim that each type variable of a generic class stands for, or None if nothing says.

    A subscript says so, as does an attribute named after an `__init__` parameter of that type.
    """
    found: dict[object, Name | None] = {}
    for cls in reversed(type(instance).__mro__):
        found |= dict.fromkeys(vars(cls).get("__parameters__", ()))
        for name, annotation in getattr(vars(cls).get("__init__"), "__annotations__", {}).items():
            held = getattr(instance, name, None)
            held = type(held) if isinstance(held, Dim) else held
            for variable in found if is_dim(held) else ():
                if re.fullmatch(rf"(type\[)?~?{variable.__name__}\]?", str(annotation)):  # type: ignore[attr-defined]
                    found[variable] = held
    bases = [x for cls in type(instance).__mro__ for x in vars(cls).get("__orig_bases__", ())]
    for alias in (*bases, getattr(instance, "__orig_class__", None)):
        parameters = getattr(typing.get_origin(alias), "__parameters__", ())
        pairs = zip(parameters, typing.get_args(alias), strict=False)
        found |= {variable: dim for variable, dim in pairs if is_dim(dim)}
    return found
