"""Reading a function's annotations as patterns, which say where its tensors and dims are."""

from __future__ import annotations

import collections.abc as abc
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, TypeVarTuple

from ... import rules
from ...dims import Dim, Twin, is_dim, twin
from ...dtypes import DType, DTypeMeta
from ...hints import Scope, Unresolved
from ...named.base import Named
from ...rules import Dims, Name


class TensorPattern(NamedTuple):
    """`NamedTensor[dtype, *dims]`. The dtype is a class, a union or a TypeVar."""

    dtype: Any
    allowed: tuple[type[DType], ...]
    dims: Dims


class NamePattern(NamedTuple):
    """`type[D]`, or a sized `D`."""

    dim: Name
    sized: bool


class ItemsPattern(NamedTuple):
    """A container of `kind`: a tuple with a pattern for each item, or any with one for all."""

    kind: type
    patterns: tuple[TypePattern, ...]
    repeats: bool


class Either(NamedTuple):
    """A union. `others` are the classes of its members that hold no tensor."""

    options: tuple[TypePattern, ...]
    others: tuple[type, ...]


class Recursive:
    """Where an alias refers to itself. `pattern` is that of the whole alias, once it is read."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.pattern: TypePattern = None


TypePattern: TypeAlias = (
    TensorPattern | NamePattern | ItemsPattern | Either | Recursive | Unresolved | None
)
"""None says nothing of tensors. `Unresolved` might, so it takes any value that holds none."""

_ANY_DIMS = typing.Unpack[tuple[Any, ...]]


def leaves(pattern: TypePattern, alternatives: bool = True) -> Iterator[TypePattern]:
    """The innermost patterns, and without `alternatives`, none that a union chooses from."""
    if isinstance(pattern, ItemsPattern):
        for item in pattern.patterns:
            yield from leaves(item, alternatives)
    elif isinstance(pattern, Either):
        known = [option for option in pattern.options if not isinstance(option, Unresolved)]
        for option in pattern.options if alternatives or len(known) == 1 else ():
            yield from leaves(option, alternatives)
    elif pattern is not None:
        yield pattern


def is_unresolved(pattern: TypePattern) -> bool:
    """Whether nothing but unresolved names could make it a pattern of tensors."""
    return set(map(type, leaves(pattern))) == {Unresolved}


class AnnotationReader:
    """Turns annotations into patterns, and collects the dim variables that they use."""

    def __init__(self, scope: Scope, given: Mapping[object, Dims] | None = None) -> None:
        self.scope = scope
        """Where quoted names are looked up."""
        self.given = given or {}
        """The variables whose dims are settled already."""
        self.variables: dict[object, Name] = {}
        self.wildcards: set[Name] = set()
        """One for each `Any`: they match like variables, but bind nothing."""
        self._open: list[Recursive] = []

    def pattern(self, annotation: Any) -> TypePattern:
        """What `annotation` requires of the tensors and dims in a value."""
        for outer in self._open:
            if outer.annotation == annotation:
                return outer
        self._open.append(whole := Recursive(annotation))
        try:
            whole.pattern = self._read(self.unaliased(annotation))
        finally:
            self._open.pop()
        says_something = any(
            not isinstance(leaf, Recursive) or leaf in self._open for leaf in leaves(whole.pattern)
        )
        return whole.pattern if says_something else None

    def _read(self, annotation: Any) -> TypePattern:
        if isinstance(annotation, Unresolved):
            self._refuse_if_tensor(annotation)
            return annotation
        origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType):
            return self._union(args)
        if origin is type and args and self._names_a_dim(args[0]):
            return NamePattern(self.dims(args)[0], sized=False)
        if self._names_a_dim(annotation):
            return NamePattern(self.dims([annotation])[0], sized=True)
        if isinstance(annotation, TypeVar):
            return self._union(self._limits(annotation))
        if not isinstance(origin, type):
            return None
        if issubclass(origin, Named):
            return self._tensor(args or (Any, _ANY_DIMS))
        if origin is tuple and args[-1:] != (...,) and not any(map(_is_unpacked, args)):
            items = ItemsPattern(tuple, tuple(map(self.pattern, args)), repeats=False)
        elif issubclass(origin, abc.Iterable) and args:
            item = args[-1] if issubclass(origin, Mapping) else args[0]
            fixed = origin is tuple and args[-1] is not ...
            items = ItemsPattern(origin, (None if fixed else self.pattern(item),), repeats=True)
        else:
            return None
        # `list[Options]` may have nothing to do with tensors, and then need not be a list.
        return Either((items, next(leaves(items))), ()) if is_unresolved(items) else items

    def _refuse_if_tensor(self, annotation: Unresolved) -> None:
        """Refuse what is plainly a tensor's annotation now, whatever may be passed for it."""
        first = self.unaliased(annotation.subscript[0]) if annotation.subscript else None
        is_ours = annotation.spelling.rpartition(".")[2] in ("NamedTensor", "AnyTensor")
        if is_ours or isinstance(first, DTypeMeta):
            _resolved(annotation)

    def _union(self, members: Sequence[Any]) -> TypePattern:
        patterns = [(member, self.pattern(member)) for member in members]
        options = tuple(pattern for _, pattern in patterns if pattern)
        plain = [self.unaliased(member) for member, pattern in patterns if not pattern]
        others = tuple(kind for member in plain for kind in _classes(member))
        return options[0] if len(options) == 1 and not others else Either(options, others)

    def _tensor(self, args: tuple[Any, ...]) -> TensorPattern:
        dtype = _resolved(self.unaliased(args[0]))
        if not (dtype is Any or isinstance(dtype, DTypeMeta | TypeVar) or typing.get_args(dtype)):
            raise TypeError(
                f"{dtype!r} is not a dtype. That comes first, as in NamedTensor[Float32, Batch]."
            )
        return TensorPattern(
            DType if dtype is Any else dtype, self._dtypes(dtype), self.dims(args[1:])
        )

    def _dtypes(self, annotation: Any) -> tuple[type[DType], ...]:
        dtype = _resolved(self.unaliased(annotation))
        members = self._limits(dtype) if isinstance(dtype, TypeVar) else typing.get_args(dtype)
        if members:
            return tuple(allowed for member in members for allowed in self._dtypes(member))
        return (DType if dtype is Any else dtype,)

    def dims(self, annotations: Sequence[Any]) -> Dims:
        """The dims and variables that some type arguments stand for."""
        return tuple(dim for each in annotations for dim in self._dims(self.unaliased(each)))

    def _dims(self, annotation: Any) -> Dims:
        args = typing.get_args(_resolved(annotation))
        if is_dim(annotation):
            return (annotation,)
        if typing.get_origin(annotation) is Twin:
            return tuple(map(twin, self.dims(args)))
        if isinstance(annotation, TypeVar | TypeVarTuple):
            if annotation in self.given:
                return self.given[annotation]
            return (self._variable(annotation, annotation.__name__, annotation),)
        if _is_unpacked(annotation):
            run = annotation if typing.get_origin(annotation) is tuple else self.unaliased(args[0])
            if isinstance(_resolved(run), TypeVarTuple):
                return self._dims(run)
            if run is not tuple and typing.get_args(run)[-1:] != (...,):
                return self.dims(typing.get_args(run))
        elif annotation not in (Any, Dim):
            raise TypeError(f"{annotation!r} is not a dim. Declare one: `class Batch(Dim): ...`.")
        wildcard = self._variable(object(), "Any", annotation)
        self.wildcards.add(wildcard)
        return (wildcard,)

    def _variable(self, key: object, label: str, annotation: Any) -> Name:
        role = "variable"
        if isinstance(annotation, TypeVarTuple) or _is_unpacked(annotation):
            label, role = "..." if _is_unpacked(annotation) else f"*{label}", "variadic"
        return self.variables.setdefault(
            key, rules.dim_variable(label, str(len(self.variables)), role)
        )

    def unaliased(self, annotation: Any) -> Any:
        """What is under quotes, `Annotated`, `Final`, `InitVar`, `NewType` and `type X = ...`."""
        annotation = self.scope.evaluate(annotation)
        origin, args = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated or origin is typing.Final:
            return self.unaliased(args[0])
        if isinstance(annotation, typing.NewType):
            return self.unaliased(annotation.__supertype__)
        alias = origin or annotation
        if type(alias).__name__ == "InitVar":
            return self.unaliased(alias.type)
        if type(alias).__name__ != "TypeAliasType":
            return annotation
        try:
            value = self.scope.evaluate(alias.__value__)
        except NameError as error:
            return Unresolved(alias.__name__, error, args)
        value = _substituted(value, type_arguments(alias.__type_params__, args, alias.__name__))
        return typing.Unpack[value] if _is_unpacked(annotation) else self.unaliased(value)

    def _limits(self, variable: TypeVar) -> Sequence[Any]:
        """The types that a variable may stand for."""
        try:
            limits = variable.__constraints__ or (variable.__bound__ or Any,)
        except NameError as error:  # From Python 3.12, they are evaluated on first use.
            return [Unresolved(variable.__name__, error)]
        return list(map(self.unaliased, limits))

    def _names_a_dim(self, annotation: Any) -> bool:
        annotation = self.unaliased(annotation)
        if isinstance(annotation, TypeVar):
            return self._limits(annotation) == [Dim]
        return is_dim(annotation) or typing.get_origin(annotation) is Twin


def type_arguments(
    parameters: Sequence[Any], args: Sequence[Any], name: str
) -> dict[Any, tuple[Any, ...]]:
    """What each of `parameters` is given, in the order declared. One left out is its default."""
    spare = len(args) - sum(not isinstance(each, TypeVarTuple) for each in parameters)
    found: dict[Any, tuple[Any, ...]] = {}
    rest = tuple(args)
    for parameter in parameters:
        is_variadic = isinstance(parameter, TypeVarTuple)
        count = max(spare, 0) if is_variadic else 1
        found[parameter], rest = rest[:count], rest[count:]
        if not found[parameter] and not (is_variadic and args):
            has_default = getattr(parameter, "has_default", bool)()
            default = parameter.__default__ if has_default else _ANY_DIMS if is_variadic else Any
            found[parameter] = (_substituted(default, found),)
    if rest:
        raise TypeError(
            f"{name} takes {len(parameters)} type argument(s), but is given {len(args)}. "
            "Correct the annotation."
        )
    return found


def _substituted(value: Any, given: Mapping[Any, tuple[Any, ...]]) -> Any:
    if isinstance(value, TypeVar):
        return given.get(value, (value,))[0]
    if typing.get_origin(value) is None or not getattr(value, "__parameters__", ()):
        return value
    # A subscript goes by the order in which the variables first appear.
    own = {x: (*x,) if isinstance(x, TypeVarTuple) else (x,) for x in value.__parameters__}
    return value[tuple(arg for variable in own for arg in given.get(variable, own[variable]))]


def _resolved(annotation: Any) -> Any:
    if isinstance(annotation, Unresolved):
        raise TypeError(f"a tensor's annotation {annotation.problem}")
    return annotation


def _is_unpacked(annotation: Any) -> bool:
    unpack = getattr(typing.get_origin(annotation), "_name", None) == "Unpack"
    return unpack or getattr(annotation, "__unpacked__", False)


def _classes(annotation: Any) -> tuple[type, ...]:
    kind = type(None) if annotation is None else typing.get_origin(annotation) or annotation
    if kind is float:
        return float, int
    if kind is complex:
        return complex, float, int
    if kind in (typing.Union, types.UnionType):
        return tuple(each for member in typing.get_args(annotation) for each in _classes(member))
    opaque = kind is Any or not isinstance(kind, type) or getattr(kind, "_is_protocol", False)
    if typing.is_typeddict(kind):
        return (dict,)
    return (object,) if opaque else (kind,)
