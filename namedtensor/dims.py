"""Dimension names: the class `Batch` is a name, and `Batch(32)` is a name with a size."""

import copyreg
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, Self, SupportsIndex, TypeGuard, TypeVar, overload

from .errors import DimError, SizeError

_interned: dict[tuple[str, str], "DimMeta"] = {}


class DimMeta(type):
    """Makes one class for each module and qualified name, which is how mypy identifies a dim."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> "DimMeta":
        """Return the dim already defined under this name, if there is one."""
        module = namespace.setdefault("__module__", "__main__")
        for base in bases:
            if isinstance(base, DimMeta) and base is not Dim and module != __name__:
                raise DimError(
                    f"class {name}({base.__name__}): a dim cannot be subclassed, since it would "
                    f"pass for {base.__name__} in one place and not in another. "
                    f"Write `class {name}(Dim)`."
                )
        # A spawned worker imports the main script under a second name.
        key = (module.replace("__mp_main__", "__main__"), namespace.get("__qualname__", name))
        if key not in _interned:
            _interned[key] = super().__new__(cls, name, bases, {"__slots__": (), **namespace})
        return _interned[key]

    def __repr__(cls) -> str:
        return cls.__name__


class Dim(int, metaclass=DimMeta):
    """The base of every dimension name. An instance is the name with a size, and is an `int`.

    >>> class Batch(Dim): ...
    >>> Batch(32), Batch(32) == 32
    (Batch(32), True)
    """

    def __new__(cls, size: SupportsIndex) -> Self:
        """Give this name a size."""
        if cls is Dim or cls is Twin:
            raise DimError(
                f"{cls.__name__}({size!r}): {cls.__name__} alone names nothing. "
                "Declare a dim, as in `class Batch(Dim): ...`, and write Batch(32)."
            )
        try:
            count = -1 if isinstance(size, bool) else operator.index(size)
        except TypeError:
            count = -1
        if count < 0:
            raise SizeError(f"{cls.__name__}({size!r}): a size is a whole number, zero or more.")
        return super().__new__(cls, count)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self)})"

    def __str__(self) -> str:
        return str(int(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim) and type(other) is not type(self):
            return False
        return int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    __hash__ = int.__hash__

    if TYPE_CHECKING:
        # typeshed gives `int ** float` as Any, which would end the checking of `x * head**-0.5`.
        @overload  # type: ignore[override]
        def __pow__(self, exponent: int, /) -> int: ...
        @overload
        def __pow__(self, exponent: float, /) -> float: ...
        def __pow__(self, exponent: float, /) -> float: ...


D = TypeVar("D", bound=Dim)


class Twin(Dim, Generic[D]):
    """A second, distinct dim for square things: a tensor never holds one name twice.

    A square matrix over `Seq` is `[Seq, Twin[Seq]]`, on which `@` and `transpose()` work as in a
    textbook.

    >>> class Seq(Dim): ...
    >>> Twin[Seq](4)
    Twin[Seq](4)
    """

    of: type[D]

    if not TYPE_CHECKING:

        def __class_getitem__(cls, dim):
            is_name = isinstance(dim, DimMeta) and dim is not Dim
            return twin(dim) if is_name else super().__class_getitem__(dim)


@overload
def twin(dim: type[D], /) -> type[Twin[D]]: ...
@overload
def twin(dim: D, /) -> Twin[D]: ...
def twin(dim: object, /) -> object:
    """`Twin[D]` for a dim held in a variable. A sized dim gives a twin of the same size.

    >>> class Seq(Dim): ...
    >>> twin(Seq), twin(Seq(4))
    (Twin[Seq], Twin[Seq](4))
    """
    if isinstance(dim, Dim):
        return twin(type(dim))(dim)
    if not is_dim(dim):
        raise DimError(f"twin({dim!r}): expected a dim, such as Seq or Seq(4).")
    assert isinstance(dim, type)
    namespace = {"__module__": __name__, "__qualname__": f"Twin[{full_name(dim)}]", "of": dim}
    return DimMeta(f"Twin[{dim.__name__}]", (Twin,), namespace)


def is_dim(candidate: object) -> bool:
    """Whether `candidate` is a name, such as `Batch`, rather than a size or one of the bases."""
    return isinstance(candidate, DimMeta) and candidate is not Dim and candidate is not Twin


def is_twin(candidate: object) -> TypeGuard[type[Twin[Dim]]]:
    """Whether `candidate` is a name such as `Twin[Seq]`, whose attribute `of` is then `Seq`."""
    return isinstance(candidate, DimMeta) and Twin in candidate.__bases__


def lineage(dim: type[Dim]) -> tuple[type[Dim], ...]:
    """`dim`, what it is the twin of, and so on: `(Twin[Seq], Seq)`."""
    return (dim, *lineage(dim.of)) if is_twin(dim) else (dim,)


def root(dim: type[Dim]) -> type[Dim]:
    """The dim inside any number of `Twin`s."""
    return lineage(dim)[-1]


def full_name(dim: type) -> str:
    """The name with its module, which tells apart two dims that share a bare name."""
    if dim.__module__ == __name__:
        return dim.__qualname__
    return f"{dim.__module__}.{dim.__qualname__}"


def name_of(dim: type[Dim] | Dim) -> type[Dim]:
    """The name of a dim that may or may not have a size."""
    return type(dim) if isinstance(dim, Dim) else dim


def declare(module: str, qualname: str) -> type[Dim]:
    """The dim that `module` defines as `qualname`, made here if it has not been defined yet."""
    namespace = {"__module__": module, "__qualname__": qualname}
    return DimMeta(qualname.rpartition(".")[2], (Dim,), namespace)  # type: ignore[return-value]


def listed(dims: Iterable[object]) -> str:
    """Dims as messages show them: `[Batch, Seq]`."""
    return f"[{', '.join(map(repr, dims))}]"


def _reduce(dim: DimMeta) -> Any:
    if not is_dim(dim):
        return dim.__name__
    if is_twin(dim):
        return twin, (dim.of,)
    return declare, (dim.__module__, dim.__qualname__)


# By name, not by import: dims defined in a function or a notebook cell unpickle too.
copyreg.pickle(DimMeta, _reduce)
