"""What a rule sees in place of real arguments. The run time and the plugin both make these."""

import functools
import numbers
from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias, cast

from ..dims import Dim, DimMeta, listed, root
from ..dtypes import Bool, DType, DTypeMeta, Float32, Int64

Name: TypeAlias = type[Dim]
Dims: TypeAlias = tuple[Name, ...]


class Undecidable(Exception):
    """Raised by a rule that lacks a fact which only the run time has. The result is unknown."""


class _Token:
    """Compares by its attributes. Eight dataclasses would be a tenth of the time to import."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash(tuple(self.__dict__.values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.__dict__.values()))})"


class TensorType(_Token):
    """All that a rule knows of a tensor."""

    def __init__(self, dtype: type[DType], dims: Dims) -> None:
        self.dtype: Final = dtype
        self.dims: Final = dims

    def __repr__(self) -> str:
        return listed(self.dims)


class Scalar(_Token):
    """A number, with the dtype that it would have on its own. `numpy` marks a NumPy scalar."""

    def __init__(self, dtype: type[DType], numpy: bool = False) -> None:
        self.dtype: Final = dtype
        self.numpy: Final = numpy


class Sized(_Token):
    """A dim that was given a size, such as `Batch(32)`. It is also an integer."""

    def __init__(self, name: Name) -> None:
        self.name: Final = name


class Array(_Token):
    """An array without names."""

    def __init__(self, dtype: type[DType]) -> None:
        self.dtype: Final = dtype


class Many(_Token):
    """A sequence of any length whose items are alike."""

    def __init__(self, item: Any) -> None:
        self.item: Final = item


class Layer(_Token):
    """A receiver that is not a tensor, given as the type arguments of its class."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.args: Final = args


class Function(_Token):
    """A callable, as the plugin sees it: calling it on tokens gives the token of its result."""

    def __init__(self, apply: Callable[..., Any]) -> None:
        self.apply: Final = apply

    def __call__(self, *arguments: object) -> Any:
        """The token of the result for these arguments."""
        return self.apply(*arguments)


class Other(_Token):
    """A value that rules know only by a description."""

    def __init__(self, description: str) -> None:
        self.description: Final = description


def dim_stand_in(label: str, key: str, role: str, twinned_by: str = "") -> Name:
    """A dim that prints as `label`. Its role is "variable", "segment" or "alias".

    A variable is `twinned_by` the function that declares it, if its annotations name the twin.
    """
    namespace = {"__module__": __name__, "__qualname__": f"{role} {label} {key} {twinned_by}"}
    return cast(Name, DimMeta(label, (Dim,), namespace | {"role": role, "twinned_by": twinned_by}))


@functools.cache
def dtype_stand_in(label: str, bound: type[DType], key: str = "") -> type[DType]:
    """One dtype under `bound`, though nobody knows which: a TypeVar, for instance."""
    return cast(type[DType], DTypeMeta(label, (bound,), {}))


OMITTED: Any = Other("nothing")
UNKNOWN: Any = Other("a value of unknown type")
SLICE = Other("a slice")
ANY_DIMS = dim_stand_in("...", "", "segment")
ANY_DTYPE = dtype_stand_in("Any", DType)
BOOL, INT, FLOAT = Scalar(Bool), Scalar(Int64), Scalar(Float32)
# A value annotated `float` may well be an int.
INT_OR_FLOAT = Scalar(dtype_stand_in("float", DType))


def is_segment(dim: Name) -> bool:
    """Whether `dim` stands for any number of dims, as `*B` does in generic code."""
    return getattr(dim, "role", None) == "segment"


def is_generic(dim: Name) -> bool:
    """Whether `dim` is a segment or a type variable, or the twin of one."""
    return getattr(root(dim), "role", None) in ("segment", "variable")


def may_be_related(first: Name, second: Name) -> bool:
    """Whether two dims of generic code may stand for a dim and its twin in some call.

    `Match` refuses such a call of a function whose annotations name the twins of both.
    """
    one, other = (getattr(root(dim), "twinned_by", "") for dim in (first, second))
    return (is_generic(first) or is_generic(second)) and not (one and one == other)


def tokenize(value: Any) -> Any:
    """The token for a run-time value. A token is returned as it is."""
    if value is None or value is ... or isinstance(value, bool | str | DimMeta | DTypeMeta):
        return value
    if isinstance(value, TensorType | Scalar | Sized | Array | Many | Function | Other):
        return value
    if isinstance(value, Layer):
        return Layer(_without_sizes(tokenize(value.args)))
    if isinstance(value, Dim):
        return Sized(type(value))
    if isinstance(value, tuple | list):
        return tuple(map(tokenize, value))
    if isinstance(value, slice):
        return SLICE
    if isinstance(value, numbers.Real):
        return INT if isinstance(value, numbers.Integral) else FLOAT
    if isinstance(value, type):
        return Other(f"the class {value.__name__}")
    dtype = getattr(value, "dtype", None)
    if dtype is not None and hasattr(value, "shape"):
        if isinstance(dtype, DTypeMeta):
            return Array(cast(type[DType], dtype))
        if hasattr(value, "__len__"):
            return Array(ANY_DTYPE)
        # NumPy's bool and bfloat16 scalars are not registered as numbers.
        if str(dtype) in ("bool", "bfloat16"):
            return BOOL if str(dtype) == "bool" else FLOAT
    return Other(f"a value of type {type(value).__name__}")


def _without_sizes(token: Any) -> Any:
    if isinstance(token, tuple):
        return tuple(map(_without_sizes, token))
    return token.name if isinstance(token, Sized) else token


def leaves(token: object) -> Iterator[Any]:
    """Every dim, dtype and plain token inside `token`."""
    if isinstance(token, tuple):
        for item in token:
            yield from leaves(item)
    elif isinstance(token, TensorType):
        yield token.dtype
        yield from token.dims
    elif isinstance(token, Sized):
        yield token.name
    elif isinstance(token, Many):
        yield from leaves(token.item)
    elif isinstance(token, Layer):
        yield from leaves(token.args)
    else:
        yield token


def map_dims(change: Callable[[Name], Name], token: Any) -> Any:
    """`token` with `change` applied to every dim inside it."""
    if isinstance(token, tuple):
        return tuple(map_dims(change, item) for item in token)
    if isinstance(token, TensorType):
        return TensorType(token.dtype, map_dims(change, token.dims))
    if isinstance(token, Sized):
        return Sized(change(token.name))
    if isinstance(token, Many):
        return Many(map_dims(change, token.item))
    if isinstance(token, Layer):
        return Layer(map_dims(change, token.args))
    return change(cast(Name, token)) if isinstance(token, DimMeta) else token


def describe(value: object) -> str:
    """An argument as messages show it. Numbers show their kind, as mypy cannot see a value."""
    token = tokenize(value)
    if isinstance(token, TensorType):
        return f"a tensor with {token}"
    if isinstance(token, Scalar):
        return {Bool: "a bool", Int64: "an int"}.get(token.dtype, "a float")
    if isinstance(token, Sized):
        return f"a sized {token.name}"
    if isinstance(token, Array):
        return "an array without names"
    if isinstance(token, tuple | Many):
        return "a sequence"
    if isinstance(token, Other):
        return token.description
    if isinstance(token, Function | Layer):
        return "a callable"
    if isinstance(token, str):
        return f"the string {token!r}"
    return "..." if token is ... else repr(token)
