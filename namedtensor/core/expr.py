"""Expressions: positional, symbolic arrays, built from primitives and holding no data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

from ..backends import Backend
from ..dtypes import Bool, DType, Float64, Int64

Kernel: TypeAlias = Callable[..., Any]
Shape: TypeAlias = tuple[int, ...]

HOST = "python"
"""The device of a Python number, which is an input like any other so that it can change."""


class Spec(NamedTuple):
    """All that is known of an array before it is computed."""

    shape: Shape
    dtype: type[DType]
    device: str


SCALAR_SPECS: dict[type, Spec] = {
    bool: Spec((), Bool, HOST),
    int: Spec((), Int64, HOST),
    float: Spec((), Float64, HOST),
}


class Primitive:
    """One operation of the core: its kernel and its gradient.

    `kernel(backend, expr)` returns a function from the operands' arrays to the result's.
    `gradient(grad, out, *operands)` returns an expression for the first operand, or a tuple for
    the leading ones, with None where nothing flows. It may leave broadcast axes unsummed.
    """

    by_name: ClassVar[dict[str, Primitive]] = {}

    def __init__(
        self,
        name: str,
        kernel: Callable[[Backend, Expr], Kernel],
        gradient: Callable[..., Any] | None = None,
        *,
        view: bool = False,
        in_place: bool = False,
        has_effect: bool = False,
    ) -> None:
        self.name = name
        self.kernel = kernel
        self.gradient = gradient
        self.view = view
        """The result may share the first operand's memory."""
        self.in_place = in_place
        """The kernel overwrites its first operand, so it must be given one that it may."""
        self.has_effect = has_effect
        """The kernel does more than compute, so running it twice would show."""
        self.by_name[name] = self

    def __repr__(self) -> str:
        return self.name


def _operator(name: str, *, reflected: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(a: Expr, b: Expr | float) -> Expr:
        primitive: Any = Primitive.by_name[name]
        result: Expr = primitive(b, a) if reflected else primitive(a, b)
        return result

    return method


class Expr:
    """A primitive applied to operands. `==` is identity: use `equal` to compare elements."""

    __slots__ = ("device", "dtype", "operands", "params", "primitive", "shape", "unrounded")

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Expr, ...],
        params: tuple[Any, ...],
        shape: Shape,
        dtype: type[DType],
        device: str,
    ) -> None:
        self.primitive = primitive
        self.operands = operands
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.unrounded: Expr | None = None
        """The Float32 value behind a half-precision one, so that a chain rounds only once."""

    @property
    def spec(self) -> Spec:
        """The shape, dtype and device."""
        return Spec(self.shape, self.dtype, self.device)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        """The same operation on other operands of the same specs."""
        return Expr(self.primitive, operands, self.params, self.shape, self.dtype, self.device)

    def __repr__(self) -> str:
        return f"{self.primitive}{self.params or ''}: {self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value to branch on")

    def __neg__(self) -> Expr:
        return self._unary("neg")

    def __invert__(self) -> Expr:
        return self._unary("invert")

    def __abs__(self) -> Expr:
        return self._unary("abs")

    def _unary(self, name: str) -> Expr:
        primitive: Any = Primitive.by_name[name]
        result: Expr = primitive(self)
        return result

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __rshift__ = _operator("shift_right")


def _no_kernel(backend: Backend, expr: Expr) -> Kernel:
    raise AssertionError("a graph uses a placeholder that is not among its inputs")


INPUT = Primitive("input", _no_kernel)


def placeholder(spec: Spec) -> Expr:
    """An input of a graph."""
    return Expr(INPUT, (), (), *spec)
