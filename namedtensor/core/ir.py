"""The IR: positional, symbolic arrays built from primitives, and graphs of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from ..backends import Backend
from ..dtypes import Bool, Complex128, DType, Float64, Int64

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
    complex: ArraySpec((), Complex128, HOST),
}


class Cost(NamedTuple):
    """What a primitive costs, where an addition costs 1."""

    fused: int = 1
    """For each element, in generated code."""
    numpy: int = 1
    """For each element, in NumPy."""
    calls: int = 1
    """For a whole small array, in NumPy."""


class Operand(Protocol):
    """What a batching rule is given: an expression that is `stacked`, or shared by all examples."""

    expr: Expr
    stacked: bool

    def spread(self, n: int) -> Expr:
        """With a first axis of `n` examples, even if it is shared."""

    def aligned(self, rank: int) -> Expr:
        """Ready to broadcast against examples of this rank."""


BatchRule: TypeAlias = Callable[["Expr", Sequence[Operand], int], "Expr | list[Expr] | None"]
"""From a node, its new operands and the number of examples, to its values along a first axis."""

PruneRule: TypeAlias = Callable[["Expr", Collection[int]], "dict[int, Expr] | None"]
"""From a `Several` and the outputs in use, to cheaper expressions for them, if there are any."""


class Primitive:
    """One operation of the core, and all that is known of it.

    `kernel(backend, expr)` returns a function from the operands' arrays to the result's.
    `vjp(grad, out, *operands)` returns an expression for the first operand, or a tuple for
    the leading ones, with None where nothing flows. It may leave broadcast axes unsummed.
    Where `batch` is or returns None, `vmap` calls the kernel once for each example.
    """

    def __init__(
        self,
        name: str,
        kernel: Callable[[Backend, Expr], Kernel],
        vjp: Callable[..., Any] | None = None,
        batch: BatchRule | None = None,
        *,
        cost: Cost | None = None,
        exact: bool = False,
        view: bool = False,
        in_place: bool = False,
        has_effect: bool = False,
        is_marker: bool = False,
        takes_symbols: bool = False,
        prune: PruneRule | None = None,
        flops: Callable[[Expr], int] | None = None,
    ) -> None:
        self.name, self.kernel, self.vjp, self.batch = name, kernel, vjp, batch
        self.cost, self.prune = cost or Cost(), prune
        self.flops = flops
        """For a product or what holds some, their arithmetic, at two for a multiply-add."""
        self.exact = exact or view
        """NumPy and generated code agree to the bit: it rounds correctly, or only moves values."""
        self.view = view
        """The result may share the first operand's memory."""
        self.in_place = in_place
        """The kernel overwrites its first operand, so it must be given one that it may."""
        self.has_effect = has_effect
        """The kernel does more than compute, so running it twice would show."""
        self.is_marker = is_marker
        """It means something to differentiation only, and is dropped before running."""
        self.takes_symbols = takes_symbols
        """`kernel` is called once for a class of sizes, so it keeps one only through `deferred`."""

    def __repr__(self) -> str:
        return self.name


class Expr:
    """A primitive applied to operands. `==` is identity: use `equal` to compare elements."""

    __slots__ = ("device", "dtype", "operands", "params", "primitive", "shape", "turn", "unrounded")

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Expr, ...],
        params: Any,
        shape: Shape,
        dtype: type[DType],
        device: str,
    ) -> None:
        self.primitive = primitive
        self.operands = operands
        self.params = params
        """The record that the primitive documents, or `()`."""
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.unrounded: Expr | None = None
        """The Float32 value behind a half-precision one, so that a chain rounds only once."""
        self.turn = 0
        """In the graph of a recording, which of its steps this is a part of, counting from 1."""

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

    @property
    def identity(self) -> object:
        """What is equal for two nodes that need be computed only once."""
        spec = self.shape, self.dtype, self.device
        return self.primitive, self.operands, self.params, spec, self.turn

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        """The same operation on other operands of the same specs."""
        copy = Expr(self.primitive, operands, self.params, self.shape, self.dtype, self.device)
        copy.turn = self.turn
        return copy

    def batched(self, n: int, operands: Iterable[Expr], params: Any = None) -> Expr:
        """The same operation on operands that give the result a first axis of `n`."""
        spec = self.spec._replace(shape=(n, *self.shape))
        return Expr(self.primitive, tuple(operands), params or self.params, *spec)

    def __repr__(self) -> str:
        return f"{self.primitive}{tuple(self.params) or ''}: {self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value to branch on")

    # `primitives.pointwise` and `primitives.polar` give these their meaning.
    __neg__: ClassVar[Callable[[Expr], Expr]]
    __invert__: ClassVar[Callable[[Expr], Expr]]
    __abs__: ClassVar[Callable[[Expr], Expr]]
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __xor__: ClassVar[_Binary]
    __rshift__: ClassVar[_Binary]


_Binary: TypeAlias = Callable[[Expr, Expr | float], Expr]


class Several(Expr):
    """A primitive with several outputs, each of which is an `OUTPUT` of this one.

    Its kernel returns a tuple, and its VJP is given a tuple. A graph cannot return it whole.
    """

    __slots__ = ("specs",)

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Expr, ...],
        params: Any,
        specs: Sequence[ArraySpec],
    ) -> None:
        super().__init__(primitive, operands, params, (), specs[0].dtype, specs[0].device)
        self.specs = specs

    def with_operands(self, operands: tuple[Expr, ...]) -> Several:
        """The same operation on other operands of the same specs."""
        copy = Several(self.primitive, operands, self.params, self.specs)
        copy.turn = self.turn
        return copy

    @property
    def outputs(self) -> list[Expr]:
        """An expression for each."""
        return [Expr(OUTPUT, (self,), Which(i), *spec) for i, spec in enumerate(self.specs)]


class Which(NamedTuple):
    """One output among `Several`."""

    position: int


OUTPUT = Primitive(
    "output",
    lambda backend, expr: operator.itemgetter(expr.params.position),
    lambda grad, out, whole: grad,
)


def batch_pointwise(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    """The batching rule of a primitive whose operands broadcast to its result."""
    return node.batched(n, [x.aligned(node.rank) for x in operands])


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


def _give_turn(expr: Expr, turn: int) -> None:
    """The new nodes that stand in for an old one take its turn."""
    if not expr.turn and expr.primitive is not INPUT:
        expr.turn = turn
        for operand in expr.operands:
            _give_turn(operand, turn)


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
                if expr.turn and not copy.turn:
                    _give_turn(copy, expr.turn)
            if copy.primitive is not INPUT:
                copy = distinct.setdefault(copy.identity, copy)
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

    def flops(self) -> int:
        """The arithmetic of its products."""
        return sum(node.primitive.flops(node) for node in self.nodes if node.primitive.flops)

    def pruned(self) -> Graph:
        """The same values, where a `Several` that can computes only the outputs in use."""
        used: dict[Expr, set[int]] = {}
        for node in self.nodes:
            if node.primitive is OUTPUT and node.operands[0].primitive.prune:
                used.setdefault(node.operands[0], set()).add(node.params.position)
        if not used:
            return self
        copies = {x: x for x in self.inputs}
        parts: dict[Expr, dict[int, Expr]] = {}
        for node in self.nodes:
            copy = copies[node] = node.with_operands(tuple([copies[x] for x in node.operands]))
            if node.primitive.prune and (found := node.primitive.prune(copy, used[node])):
                parts[node] = found
                # Not the turn of an output, since another may be read before that one.
                for part in found.values():
                    for whole in part.operands:
                        _give_turn(whole, node.turn)
            elif node.primitive is OUTPUT and node.operands[0] in parts:
                copies[node] = parts[node.operands[0]][node.params.position]
                _give_turn(copies[node], node.turn)
        return Graph(self.inputs, [copies[x] for x in self.outputs]).pruned() if parts else self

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
