"""Lambdas, records and untyped numbers keep the checking going, and errors give the way out."""

import functools
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
import numpy as np
from namedtensor import Dim, Float32, Float64, Int64, NamedTensor, nn


class Batch(Dim): ...


class Seq(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


B = TypeVarTuple("B")
D = TypeVar("D", bound=Dim)
Vector = NamedTensor[Float32, Embed]
Rows = NamedTensor[Float32, Batch, Embed]
x = nt.randn(Batch(2), Seq(2), Embed(2))
w = nt.randn(Embed(2), Hidden(2))
rows, ids = x.sum(Seq), nt.arange(Seq(2))

assert_type(nt.vmap(lambda r: r.sum(Seq) @ w, x, over=Batch), NamedTensor[Float32, Batch, Hidden])
assert_type(nt.vmap(lambda r, k=w: nt.vmap(lambda s: s @ k, r, over=Seq), x, over=Batch), NamedTensor[Float32, Batch, Seq, Hidden])
assert_type(nt.vmap(nt.maximum, rows, 1.0, over=Batch), Rows)
assert_type(nt.vmap(functools.partial(nt.dot, w, over=Embed), rows, over=Batch), NamedTensor[Float32, Batch, Hidden])
assert_type(nt.scan(lambda c, i: (c + i, None), rows, x, over=Seq), tuple[Rows, None])
assert_type(nt.vmap(NamedTensor.sum, x, over=Batch), NamedTensor[Float32, Batch])
assert_type(nt.vmap(lambda a, b, c: a * b * c, rows, *[rows * 1 for _ in range(2)], over=Batch), Any)
assert_type(nt.scan(lambda c, i: (c + i, c.sum()), rows, x, over=Seq), tuple[Rows, NamedTensor[Float32, Seq]])
nt.vmap(lambda r: r.sum(Batch), x, over=Batch)  # error: sum(Batch): the tensor has [Seq, Embed]
nt.scan(lambda c, i: (c + i, None), rows.sum(Batch), x, over=Seq)  # error: scan(over=Seq): the first carry has [Embed]

up = nn.Linear(Embed(2), Hidden(2))
chain = nn.Sequential(up, NamedTensor.silu, lambda h: nt.dot(h.mean(Seq) * 0.5, w, over=Hidden)[Batch, 1:], nn.ReLU())
assert_type(chain(x), Rows)
assert_type(chain[0].weight, NamedTensor[Float32, Hidden, Embed])
assert_type(chain[-1], nn.ReLU)
assert_type(chain[:2](x), NamedTensor[Float32, Batch, Seq, Hidden])
assert_type(chain[len(chain) - 1], Any)
assert_type(nn.Sequential(nn.GRU(Embed(2), Hidden(2), over=Seq), lambda out: out[0][Seq, -1])(x), NamedTensor[Float32, Batch, Hidden])
assert_type(
    nn.Sequential(nn.Sequential(lambda h: -abs(h) if h.ndim else h), lambda h: nt.stack([h, h], Hidden))(rows),
    NamedTensor[Float32, Hidden, Batch, Embed],
)
assert_type(nn.Sequential(up, functools.partial(nt.dot, w, over=Hidden))(rows), NamedTensor[Float32, Embed, Batch])
assert_type(nn.Sequential(lambda h: h.unbind(Batch))(rows), tuple[Vector, ...])
alike = nn.Sequential(*[nn.LayerNorm(Embed(2)) for _ in range(3)])
assert_type(alike[1:](rows), Rows)
for norm in alike:
    assert_type(norm(rows), Rows)
chain(rows)  # error: mean(Seq): the tensor has [Batch, Hidden]


class Pool(nn.Module, Generic[D]):
    def __init__(self, over: type[D]) -> None:
        self.body = nn.Sequential(up, lambda h: h.mean(over))


assert_type(Pool(Seq).body(x), NamedTensor[Float32, Batch, Hidden])


@dataclass
class Result:
    value: Vector
    label: str


class State(NamedTuple):
    value: Vector
    total: NamedTensor[Float32]


@dataclass
class Example(Generic[*B]):
    value: NamedTensor[Float32, *B, Embed]


class Entry(TypedDict):
    value: Vector


class Settings(NamedTuple):
    rate: float


def step(state: State, item: Vector, settings: Settings) -> tuple[State, Result]:
    return State(state.value + item, state.total * settings.rate), Result(item, "a")


def entry(example: Example[()]) -> Entry:
    return {"value": example.value}


def listed(items: list[Vector]) -> list[Vector]:
    return items


def value_of(result: Result) -> Vector:
    return result.value


last, results = nt.scan(step, State(rows.sum(Batch), nt.zeros()), rows, Settings(0.5), over=Batch)
assert_type(last, State)
assert_type(results.value, Rows)
assert_type(results.label, str)
assert_type(nt.vmap(value_of, results, over=Batch), Rows)
results.values  # static error: "Result" has no attribute "values"
value_of(results)  # static error: Argument 1 to "value_of" has incompatible type "Mapped[Result
states = nt.vmap(lambda r: State(r, r.sum()), rows, over=Batch)
assert_type(states.total, NamedTensor[Float32, Batch])
assert_type(states[0], Rows)
states.value.sum(Seq)  # error: sum(Seq): the tensor has [Batch, Embed]
assert_type(nt.vmap(lambda r: Example(r), rows, over=Batch), Example[Batch])
assert_type(nt.vmap(entry, Example(rows), over=Batch)["value"], Rows)
assert_type(nt.vmap(listed, [rows, rows], over=Batch), list[Rows])
assert_type(nt.vmap(lambda d: {"sum": d["a"].sum()}, {"a": rows}, over=Batch)["sum"], NamedTensor[Float32, Batch])


def numbers(n: int, rate: float, array: np.ndarray[Any, Any]) -> None:
    assert_type(rows * 2**n + array[0], Rows)
    assert_type(-array.max() * 2 * rows, Rows)
    assert_type(nt.maximum(rows, array.min()), Rows)
    assert_type(ids * array[0], NamedTensor[Any, Seq])
    assert_type(ids / rate, NamedTensor[Float32, Seq])
    assert_type(ids - rate, NamedTensor[Any, Seq])
    steps, mean, spread = 2**n, array.mean(), np.std(array) + 1e-6
    assert_type((rows - mean) / spread * steps * pow(2, n), Rows)
    assert_type(rows.clip(-spread, spread), Rows)
    assert len(range(2**n)) == len(range(steps * 1)) == 2
    span = array.max() - array.min() + mean
    assert_type(array.max() * array.min() * (array[0] * rows + array[1]) / span, Rows)
    assert_type(np.exp(array - mean) / np.sqrt(n) + array[0] + array[1] * np.sqrt(array[0] + array[1]), Any)
    either = array.max()
    if n:
        either = w
    assert_type(rows.sum() * either, Any)
    (rows * np.ones(3)[0]).sum(Seq)  # error: sum(Seq): the tensor has [Batch, Embed]
    (ids / rate).one_hot(Embed(2))  # error: one_hot(Embed): the tensor is Float32


numbers(1, 0.5, np.ones(2))
assert_type(nt.tensor(rows.astype(Float64).numpy(), Batch, Embed), NamedTensor[Float64, Batch, Embed])
assert_type(nt.tensor(ids.numpy(), Seq), NamedTensor[Int64, Seq])

np.from_dlpack(rows)
np.exp(rows)  # static error: np.exp(): the tensor has [Batch, Embed], and an array would lose those names
np.linalg.solve(rows, rows)  # static error: np.linalg.solve(): the tensor has
np.mean([x.sum(), x.sum()])  # static error: np.mean(): the tensor has []
np.ones(2).dot(rows)  # static error: dot(): the tensor has [Batch, Embed]
np.ones(2).fill(rows.sum())
list(rows)  # static error: No overload variant of "list"
leaf = nt.ones(Seq(2), requires_grad=True)
nt.grad(leaf.sum(), wrt=ids)  # error: grad(): `wrt` is Int64, but must be Floating
nt.grad(leaf.sum(), wrt=[leaf, ids])  # error: grad(): `wrt` is Int64
nn.parameter(ids)  # error: parameter(): the tensor is Int64, which has no gradient
nt.tensor([1, 2], Seq, requires_grad=True)  # error: tensor(Seq): requires_grad=True needs a floating dtype
nt.zeros_like(ids, requires_grad=True)  # error: zeros_like(): requires_grad=True needs a floating dtype


@nt.checked
def last_is_embed(a: NamedTensor[Float32, *B, Embed]) -> None: ...


last_is_embed(rows.T)  # error: last_is_embed(): a has [Embed, Batch], but is annotated [Batch, Embed]. Only the order
