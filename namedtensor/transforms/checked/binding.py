"""Holding the values of one call to their patterns. `rules.Match` decides, as it does for mypy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from ... import rules
from ...dims import Dim, is_dim, listed, name_of
from ...dtypes import DType
from ...errors import DimError, DTypeError, NamedTensorError, SizeError
from ...hints import Unresolved
from ...named.base import Named
from ...named.pytree import KeyPath, entries, holds_tensor
from ...named.tracing import aval_of
from ...rules import Dims, Name
from .annotations import (
    AnnotationReader,
    Either,
    ItemsPattern,
    NamePattern,
    Recursive,
    TensorPattern,
    TypePattern,
    leaves,
)


class Occurrence(NamedTuple):
    """A tensor or a dim in a call, beside its pattern."""

    label: str
    path: KeyPath
    pattern: Any
    value: Any


class Binding:
    """What a function's variables stand for in one call, and the size of each dim."""

    def __init__(self, name: str, reader: AnnotationReader, any_order: bool, strict: bool) -> None:
        self.name, self.reader, self.strict = name, reader, strict
        self.match = rules.Match(name, set(reader.variables.values()), any_order=any_order)
        self.dtypes: dict[TypeVar, tuple[type[DType], str]] = {}
        self.sizes: dict[Name, tuple[Dim, str]] = {}

    def find(
        self, pattern: TypePattern, value: Any, label: str, path: KeyPath
    ) -> Iterator[Occurrence]:
        """The tensors and dims in `value`, which must have the structure of `pattern`."""
        if isinstance(pattern, Recursive):
            yield from self.find(pattern.pattern, value, label, path)
        elif isinstance(pattern, Either):
            yield from self._either(pattern, value, label, path)
        elif pattern is not None and not _is_kind(pattern, value):
            self._refuse(label, value, pattern)
        elif isinstance(pattern, TensorPattern | NamePattern):
            yield Occurrence(label, path, pattern, value)
        elif isinstance(pattern, ItemsPattern):
            for key, item in entries(value) or ():
                inner = pattern.patterns[0 if pattern.repeats else key]
                yield from self.find(inner, item, f"{label}[{key!r}]", (*path, key))

    def _either(
        self, pattern: Either, value: Any, label: str, path: KeyPath
    ) -> Iterator[Occurrence]:
        options = [option for option in pattern.options if _is_kind(option, value)]
        if len(options) > 1:
            options = [option for option in options if self._fits(option, value)]
        if options:
            yield from self.find(options[0], value, label, path)
        elif not isinstance(value, pattern.others):
            self._refuse(label, value, pattern)

    def _fits(self, pattern: TypePattern, value: Any) -> bool:
        trial = Binding(self.name, self.reader, self.match.any_order, self.strict)
        try:
            trial.take(trial.find(pattern, value, "", ()))
        except NamedTensorError:
            return False
        return True

    def _refuse(self, label: str, value: object, pattern: TypePattern) -> None:
        unresolved = [leaf for leaf in leaves(pattern) if isinstance(leaf, Unresolved)]
        if unresolved and not _is_kind(unresolved[0], value):
            raise TypeError(
                f"{self.name}(): {label} {'is' if isinstance(value, Named) else 'holds'} a tensor, "
                f"but its annotation {unresolved[0].problem}"
            )
        found = rules.describe(aval_of(value))
        if isinstance(value, list | tuple):
            found = f"a {type(value).__name__} of {len(value)}"
        way_out = "Name its dims with nt.tensor(data, *dims)."
        if not isinstance(rules.abstract.abstractify(aval_of(value)), rules.Array):
            way_out = "Correct the value or the annotation."
        raise DimError(
            f"{self.name}(): {label} is {found}, but is annotated {_shown(pattern)}. {way_out}"
        )

    def take(self, found: Iterable[Occurrence]) -> list[tuple[KeyPath, Dims]]:
        """Bind the arguments, and list the tensors that must be put in another order."""
        # In the plugin's order: dims, then tensors, then the tensors inside containers.
        ordered = sorted(found, key=lambda x: (isinstance(x.value, Named), len(x.path) > 2))
        moves = []
        for each in ordered:
            if isinstance(each.pattern, NamePattern):
                self._dim(each)
                continue
            dims = self.match.tensor(each.label, each.pattern.dims, each.value.dims)
            if dims != each.value.dims:
                moves.append((each.path, dims))
            self._finish(each)
            if self.strict:
                self._sizes(each)
        return moves

    def give(self, found: Iterable[Occurrence]) -> None:
        """Hold the result to its annotation. Its sizes are free, as slicing changes them."""
        self.match.any_order = not self.strict
        for each in found:
            if isinstance(each.pattern, NamePattern):
                self._dim(each)
                continue
            if not self.match.fits(each.pattern.dims, each.value.dims):
                expected = listed(self.match.substitute(each.pattern.dims))
                raise DimError(
                    f"{self.name}(): {each.label} has {listed(each.value.dims)}, but is annotated "
                    f"{expected}. Correct the function or its annotation."
                )
            self._finish(each)

    def _dim(self, found: Occurrence) -> None:
        passed = name_of(found.value)
        self.match.dim(found.pattern.dim, passed)
        (expected,) = self.match.substitute((found.pattern.dim,))
        if expected is not passed and not self.match.is_free(found.pattern.dim):
            raise DimError(
                f"{self.name}(): {found.label} is {found.value!r}, but is annotated {expected}. "
                "Pass that dim."
            )

    def _finish(self, found: Occurrence) -> None:
        for wildcard in self.reader.wildcards:
            self.match.bindings.pop(wildcard, None)
        if self.strict:
            self._dtype(found)

    def _dtype(self, found: Occurrence) -> None:
        annotated, dtype = found.pattern.dtype, found.value.dtype
        allowed, problem = found.pattern.allowed, ""
        if isinstance(annotated, TypeVar):
            first, holder = self.dtypes.setdefault(annotated, (dtype, found.label))
            if first is not dtype:
                problem = f"{annotated.__name__}, which {holder} makes {first}"
        if not issubclass(dtype, allowed):
            problem = " | ".join(map(repr, allowed))
        if problem:
            raise DTypeError(
                f"{self.name}(): {found.label} is {dtype}, but is annotated {problem}. "
                "Convert it with astype()."
            )

    def _sizes(self, found: Occurrence) -> None:
        for dim, size in found.value._spec.sizes.items():
            first, holder = self.sizes.setdefault(dim, (size, found.label))
            if first != size:
                raise SizeError(
                    f"{self.name}(): {holder} has {first!r}, but {found.label} has {size!r}. "
                    "Slice or pad one side, or rename it if the two mean different things."
                )


def _is_kind(pattern: TypePattern, value: Any) -> bool:
    if isinstance(pattern, TensorPattern):
        return isinstance(value, Named)
    if isinstance(pattern, NamePattern):
        return isinstance(value, Dim) if pattern.sized else is_dim(value)
    if isinstance(pattern, ItemsPattern):
        fits = isinstance(value, pattern.kind) and not hasattr(value, "shape")
        return fits and (pattern.repeats or len(value) == len(pattern.patterns))
    if isinstance(pattern, Unresolved):
        # An instance of a class by that name shows that it is no alias of a container of tensors.
        is_class = pattern.spelling.rpartition(".")[2] == type(value).__name__
        return not isinstance(value, Named) if is_class else not holds_tensor(value)
    if isinstance(pattern, Recursive):
        return _is_kind(pattern.pattern, value)
    if isinstance(pattern, Either):
        options = (_is_kind(option, value) for option in pattern.options)
        return isinstance(value, pattern.others) or any(options)
    return True


def _shown(pattern: TypePattern) -> str:
    if isinstance(pattern, TensorPattern):
        dtype = getattr(pattern.dtype, "__name__", pattern.dtype)
        return f"NamedTensor[{', '.join(map(str, (dtype, *pattern.dims)))}]"
    if isinstance(pattern, NamePattern):
        return f"{pattern.dim}" if pattern.sized else f"type[{pattern.dim}]"
    if isinstance(pattern, ItemsPattern):
        return f"{pattern.kind.__name__}[{', '.join(map(_shown, pattern.patterns))}]"
    if isinstance(pattern, Either):
        others = ["None" if kind is type(None) else kind.__name__ for kind in pattern.others]
        return " | ".join([*map(_shown, pattern.options), *others])
    return repr(pattern) if isinstance(pattern, Unresolved) else "..."
