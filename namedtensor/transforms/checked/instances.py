"""Which dims the type variables of a generic class stand for in one of its instances."""

from __future__ import annotations

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVarTuple

from ... import rules
from ...cache import BoundedCache
from ...dims import Dim, is_dim, name_of
from ...dtypes import Floating
from ...hints import Scope
from ...named.base import Named
from ...rules import Dims, Name
from ...rules.abstract import is_generic
from .annotations import AnnotationReader, Either, NamePattern, TensorPattern, type_arguments

_Solution: TypeAlias = dict[type, dict[object, Dims | None]]


class _Clue(NamedTuple):
    """An attribute, and its annotated dims. Those of a generic object are one of its variables."""

    attribute: str
    dims: Dims
    kind: type
    variable: object = None


def owner_of(cls: type, method: Any) -> type:
    """The class among `cls` and its bases whose type variables `method` is written in."""
    place = method.__module__, method.__qualname__.rpartition(".")[0]
    defining = (base for base in cls.__mro__ if (base.__module__, base.__qualname__) == place)
    return next(defining, None) or next(filter(_parameters, cls.__mro__), cls)


def class_dims(instance: object, owner: type) -> Mapping[object, Dims | None]:
    """The dims that each type variable of `owner` stands for, or None if nothing says.

    A subscript says so. So does an attribute that is annotated in the class, or is named after a
    parameter of `__init__`, if it holds a dim, a tensor or another generic object.
    """
    return _hierarchy(type(instance)).solve(instance)[owner]


def class_key(instance: object) -> object:
    """All that `class_dims` depends on."""
    return _hierarchy(type(instance)).key(instance)


class _Hierarchy:
    """The type variables of a class and of its bases, in terms of one set of dim variables."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.variables: set[Name] = set()
        self.terms: dict[type, dict[object, Dims]] = {base: {} for base in cls.__mro__}
        annotated: list[_Clue] = []
        passed: list[_Clue] = []
        for base in cls.__mro__:
            terms = self.terms[base]
            for variable in _parameters(base):
                terms.setdefault(variable, self._stand_in(variable))
            for alias in vars(base).get("__orig_bases__", ()):
                if typing.get_origin(alias) in self.terms:
                    self.terms[typing.get_origin(alias)] |= _arguments(alias, Scope(base), terms)
            if terms and not _is_built_in(base):
                annotated += self._clues(base, base)
                passed += self._clues(vars(base).get("__init__"), base)
        # A built-in layer keeps the type arguments of its first generic class.
        for base in [x for x in cls.__mro__ if self.terms[x] and _is_built_in(x)][-1:]:
            named = [x for x in _parameters(base) if getattr(x, "__bound__", None) is not Floating]
            own = (dim for variable in named for dim in self.terms[base][variable])
            annotated.insert(0, _Clue("_names", tuple(own), rules.Layer))
        # Dims come first, so that tensors are matched by name. A parameter is the weakest clue.
        clues = dict.fromkeys(annotated + passed)
        self.clues = sorted(clues, key=lambda clue: clue.kind is not Dim)
        self._solutions: dict[object, _Solution] = BoundedCache()

    def _stand_in(self, variable: Any) -> Dims:
        role = "variadic" if isinstance(variable, TypeVarTuple) else "variable"
        stand_in = rules.dim_variable(variable.__name__, f"class {len(self.variables)}", role)
        self.variables.add(stand_in)
        return (stand_in,)

    def _clues(self, definition: Any, cls: type) -> Iterator[_Clue]:
        if definition is None:
            return
        methods = filter(inspect.isfunction, vars(cls).values())
        scopes = [vars(method)["_scope"] for method in methods if "_scope" in vars(method)]
        reader = AnnotationReader(Scope(definition, self.terms[cls], scopes), self.terms[cls])
        for attribute, annotation in reader.scope.annotations().items():
            with contextlib.suppress(TypeError):  # An annotation that is not understood is no clue.
                yield from _clues_in(reader, attribute, annotation)
        self.variables.update(reader.variables.values())

    def key(self, instance: object, holders: tuple[int, ...] = ()) -> tuple[object, ...]:
        """The class as it was subscripted, and the dims that each clue finds in `instance`."""
        holders += (id(instance),)
        found = [_held(x, getattr(instance, x.attribute, None), holders) for x in self.clues]
        return getattr(instance, "__orig_class__", self.cls), *found

    def solve(self, instance: object, holders: tuple[int, ...] = ()) -> _Solution:
        """For each class, what its variables stand for."""
        key = self.key(instance, holders)
        solution = self._solutions.get(key)
        if solution is None:
            solution = self._solutions[key] = self._solved(*key)
        return solution

    def _solved(self, alias: Any, *found: Any) -> _Solution:
        own = self.terms[self.cls]
        known = {own[x][0]: dims for x, dims in _arguments(alias, Scope(self.cls), {}).items()}
        shared = {dim for terms in self.terms.values() for dims in terms.values() for dim in dims}
        for clue, dims in zip(self.clues, found, strict=True):
            match = rules.Match("", self.variables, any_order=True)
            match.bindings |= known
            if dims is not None and match.fits(clue.dims, dims):
                known = {x: dims for x, dims in match.bindings.items() if x in shared}
        match = rules.Match("", self.variables, any_order=True)
        match.bindings |= known
        return {
            base: {x: _if_settled(match.substitute(terms[x])) for x in _parameters(base)}
            for base, terms in self.terms.items()
        }


_hierarchy: Callable[[type], _Hierarchy] = functools.lru_cache(1024)(_Hierarchy)


def _parameters(cls: type) -> tuple[Any, ...]:
    return tuple(vars(cls).get("__parameters__", ()))


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("namedtensor.")


def _if_settled(dims: Dims) -> Dims | None:
    return None if any(map(is_generic, dims)) else dims


def _arguments(alias: Any, scope: Scope, terms: Mapping[object, Dims]) -> dict[object, Dims]:
    """The dims that `Layer[Embed, D]` gives to the variables of `Layer`."""
    origin = typing.get_origin(alias)
    found: dict[object, Dims] = {}
    if isinstance(origin, type) and _parameters(origin):
        given = type_arguments(_parameters(origin), typing.get_args(alias), origin.__name__)
        for variable, args in given.items():
            reader = AnnotationReader(scope, terms)
            with contextlib.suppress(TypeError):  # It is a dtype, or some other type.
                dims = reader.dims(args)
                found |= {} if reader.variables else {variable: dims}
    return found


def _clues_in(reader: AnnotationReader, attribute: str, annotation: Any) -> Iterator[_Clue]:
    pattern = reader.pattern(annotation)
    if isinstance(pattern, Either) and len(pattern.options) == 1:
        pattern = pattern.options[0]
    clues = []
    if isinstance(pattern, TensorPattern):
        clues = [_Clue(attribute, pattern.dims, Named)]
    elif isinstance(pattern, NamePattern):
        clues = [_Clue(attribute, (pattern.dim,), Dim)]
    elif pattern is None:
        alias = reader.unaliased(annotation)
        if isinstance(alias, typing.TypeVar) and alias in reader.given:  # Its bound is wider.
            clues = [_Clue(attribute, reader.given[alias], Dim)]
        for variable, dims in _arguments(alias, reader.scope, reader.given).items():
            clues.append(_Clue(attribute, dims, typing.get_origin(alias), variable))
    return (clue for clue in clues if any(map(is_generic, clue.dims)))


def _held(clue: _Clue, value: Any, holders: tuple[int, ...]) -> Dims | None:
    if clue.kind is Dim:
        return (name_of(value),) if isinstance(value, Dim) or is_dim(value) else None
    if not isinstance(value, clue.kind) or id(value) in holders:  # Objects may hold each other.
        return None
    if isinstance(value, rules.Layer):
        return tuple(dim for each in value.args for dim in rules.as_dims(each))
    if isinstance(value, Named):
        return value.dims
    return _hierarchy(type(value)).solve(value, holders).get(clue.kind, {}).get(clue.variable)
