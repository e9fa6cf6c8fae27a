"""The IR: positional, symbolic arrays built from primitives, and graphs of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from ..backends import Backend
from ..dtypes import Bool, DType, Float64, Int64

Kernel: TypeAlias = Callable[..., Any]
Shape: TypeAlias = tuple[int, ...]

HOST = "python"
"""The device of a Python number, which is an input like any other so that it can change."""


class ArraySpec(NamedTuple):
    """All that is known of an array before it is computed."""

    shape: Shape
    dtype: type[DType]
    device: str


SCALAR_SPECS: dict[type, ArraySpec] = {
    bool: ArraySpec((), Bool, HOST),
    int: ArraySpec((), Int64, HOST),
    float: ArraySpec((), Float64, HOST),
}


class Primitive:
    """One operation of the core: its kernel and its gradient.

    `kernel(backend, expr)` returns a function from the operands' arrays to the result's.
    `vjp(grad, out, *operands)` returns an expression for the first operand, or a tuple for
    the leading ones, with None where nothing flows. It may leave broadcast axes unsummed.
    """

    by_name: ClassVar[dict[str, Primitive]] = {}

    def __init__(
        self,
        name: str,
        kernel: Callable[[Backend, Expr], Kernel],
        vjp: Callable[..., Any] | None = None,
        *,
        view: bool = False,
        in_place: bool = False,
        has_effect: bool = False,
        is_marker: bool = False,
    ) -> None:
        self.name = name
        self.kernel = kernel
        self.vjp = vjp
        self.view = view
        """The result may share the first operand's memory."""
        self.in_place = in_place
        """The kernel overwrites its first operand, so it must be given one that it may."""
        self.has_effect = has_effect
        """The kernel does more than compute, so running it twice would show."""
        self.is_marker = is_marker
        """It means something to differentiation only, and is dropped before running."""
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
    def spec(self) -> ArraySpec:
        """The shape, dtype and device."""
        return ArraySpec(self.shape, self.dtype, self.device)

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


def placeholder(spec: ArraySpec) -> Expr:
    """An input of a graph."""
    return Expr(INPUT, (), (), *spec)


def in_order(outputs: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """All that `outputs` depend on, operands first, looking no further back than `known`."""
    ordered: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(output, False) for output in reversed(list(outputs))]
    while stack:
        expr, operands_done = stack.pop()
        if operands_done:
            ordered.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            if expr not in known:
                stack.extend([(operand, False) for operand in reversed(expr.operands)])
    return ordered


def _writes_last(outputs: Iterable[Expr]) -> list[Expr]:
    """An order in which a write finds that what it overwrites has been read already."""
    return sorted(outputs, key=lambda output: output.primitive.in_place)


class Graph:
    """A pure function from arrays to arrays, with nothing computed twice or in vain.

    Any expressions may be the inputs: the graph is a fresh copy of what lies between them and the
    outputs. `rewrite` may replace each node, whose operands have been rewritten already, by
    itself, by an earlier node, or by a new one on earlier nodes.
    """

    __slots__ = ("inputs", "nodes", "outputs")

    def __init__(
        self,
        inputs: Sequence[Expr],
        outputs: Sequence[Expr],
        rewrite: Callable[[Expr], Expr] | None = None,
    ) -> None:
        self.inputs = tuple([placeholder(expr.spec) for expr in inputs])
        given = dict(zip(inputs, self.inputs, strict=True))
        copies = given.copy()
        distinct: dict[object, Expr] = {}
        for expr in in_order(_writes_last(outputs), given):
            if expr in given:
                continue
            assert expr.primitive is not INPUT, "the outputs depend on more than the inputs"
            copy = expr.with_operands(tuple([copies[operand] for operand in expr.operands]))
            if rewrite is not None:
                copy = rewrite(copy)
            if copy.primitive is not INPUT:
                key = (
                    copy.primitive,
                    copy.operands,
                    copy.params,
                    copy.shape,
                    copy.dtype,
                    copy.device,
                )
                copy = distinct.setdefault(key, copy)
            copies[expr] = copy
        self.outputs = tuple([copies[output] for output in outputs])
        nodes = distinct.values() if rewrite is None else in_order(_writes_last(self.outputs))
        self.nodes = [node for node in nodes if node.primitive is not INPUT]

    def inline(self, operands: Sequence[Expr]) -> list[Expr]:
        """The outputs, as expressions of `operands` in place of the inputs."""
        copies = dict(zip(self.inputs, operands, strict=True))
        for node in self.nodes:
            copies[node] = node.with_operands(tuple([copies[x] for x in node.operands]))
        return [copies[output] for output in self.outputs]

    def runnable(self) -> Graph:
        """The same values, without the markers that only differentiation needs."""
        if not any(node.primitive.is_marker for node in self.nodes):
            return self
        return Graph(self.inputs, self.outputs, drop_marker)

    def __repr__(self) -> str:
        names = {expr: f"v{i}" for i, expr in enumerate([*self.inputs, *self.nodes])}
        lines = [
            f"{name} = {expr} ({', '.join(names[x] for x in expr.operands)})"
            for expr, name in names.items()
        ]
        return "\n".join([*lines, f"return {', '.join(names[x] for x in self.outputs)}"])


def drop_marker(expr: Expr) -> Expr:
    """The value under a gradient marker."""
    return expr.operands[0] if expr.primitive.is_marker else expr
