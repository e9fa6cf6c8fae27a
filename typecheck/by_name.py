"""Functions that take their dims wherever they sit, and variables that must stay distinct."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
from namedtensor import Dim, Float16, Float32, Floating, Int64, NamedTensor, Twin


class Batch(Dim): ...


class Seq(Dim): ...


class Key(Dim): ...


class Heads(Dim): ...


class Head(Dim): ...


T = TypeVar("T", bound=Floating)
D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
B = TypeVarTuple("B")

q = nt.randn(Batch(2), Seq(2), Heads(2), Head(2))
k = nt.randn(Head(2), Key(2), Batch(2), dtype=Float16)


def before_the_definition() -> None:
    assert_type(shifted(q, Seq), NamedTensor[Float32, Batch, Seq, Heads, Head])


@nt.by_name
def shifted(x: NamedTensor[T, *B, D, Head], position: type[D]) -> NamedTensor[T, *B, D, Head]:
    return x - x[position, 0]


before_the_definition()
assert_type(shifted(k, position=Key), NamedTensor[Float16, Head, Key, Batch])
shifted(q, Key)  # error: shifted(): x has [Batch, Seq, Heads, Head], but is annotated [*B, Key, Head]
shifted(q.sum(Head), Seq)  # error: shifted(): x has [Batch, Seq, Heads], but is annotated [*B, Seq, Head]
shifted(q.astype(Int64), Seq)  # static error: Value of type variable "T"


def from_generic_code(x: NamedTensor[T, Head, *B, E], dim: type[E]) -> NamedTensor[T, Head, *B, E]:
    return shifted(x, dim)


assert_type(from_generic_code(k, Batch), NamedTensor[Float16, Head, Key, Batch])


@nt.checked
@nt.by_name
def extremes(x: NamedTensor[T, *B, Seq], mask: NamedTensor[T, *B] | None = None) -> tuple[NamedTensor[T, *B], NamedTensor[Int64, *B]]:
    return x.max(Seq) if mask is None else x.max(Seq) * mask, x.argmax(Seq)


assert_type(extremes(q)[1], NamedTensor[Int64, Batch, Heads, Head])
assert_type(extremes(q, q.sum(Seq).permute(Head, ...))[0], NamedTensor[Float32, Batch, Heads, Head])
extremes(q, q.sum(Heads))  # error: extremes(): mask has [Batch, Seq, Head], but is annotated [Batch, Heads, Head]


class Centre(Generic[D]):
    def __init__(self, over: D) -> None:
        self.over = over

    @nt.by_name
    def __call__(self, x: NamedTensor[T, *B, D]) -> NamedTensor[T, *B, D]:
        return x - x.mean(self.over)


assert_type(Centre(Seq(2))(q), NamedTensor[Float32, Batch, Seq, Heads, Head])
Centre(Key(2))(q)  # error: __call__(): x has [Batch, Seq, Heads, Head], but is annotated [*B, Key]


@nt.checked
def similarity(a: NamedTensor[T, D, Head], b: NamedTensor[T, E, Head]) -> NamedTensor[T, D, E]:
    return nt.dot(a, b, over=Head)


rows = nt.randn(Seq(2), Head(2))
assert_type(similarity(rows, rows.rename(Seq, Twin[Seq])), NamedTensor[Float32, Seq, Twin[Seq]])
similarity(rows, rows)  # error: similarity(): D and E would both stand for Seq

assert_type(nt.compile(shifted)(k, Key), NamedTensor[Float16, Head, Key, Batch])
nt.compile(shifted)(q, Key)  # error: shifted(): x has [Batch, Seq, Heads, Head], but is annotated


@nt.by_name
def attend(query: NamedTensor[T, *B, Head], key: NamedTensor[T, Seq, Head]) -> NamedTensor[T, *B, Head]:
    return nt.dot(nt.dot(query, key, over=Head).softmax(Seq), key, over=Seq)


attend(rows, rows)  # error: attend(): *B would hold Seq, which the signature also names
nt.compile(attend)(q, rows)  # error: attend(): *B would hold Seq
assert_type(attend(rows.rename(Seq, Twin[Seq]), rows), NamedTensor[Float32, Twin[Seq], Head])


@nt.checked
def scored(query: NamedTensor[T, D, Head], keys: list[NamedTensor[T, Seq, Head]] | None = None) -> NamedTensor[T, D]:
    return nt.dot(query, keys[0], over=Head).sum(Seq) if keys else query.sum(Head)


scored(rows, [rows])  # error: scored(): D would stand for Seq
scored(rows)  # error: scored(): D would stand for Seq
assert_type(scored(rows.rename(Seq, Key), [rows]), NamedTensor[Float32, Key])


def undecorated(pair: tuple[NamedTensor[T, *B, Head], NamedTensor[T, Seq, Head]]) -> NamedTensor[T, *B]:
    return nt.dot(pair[0], pair[1], over=Head).sum(Seq)


def spread(x: NamedTensor[T, *B]) -> NamedTensor[T, *B, Key]:
    return nt.outer(x, nt.ones(Key(2), dtype=x.dtype))


undecorated((rows, rows))  # static error: undecorated(): *B would hold Seq
nt.compile(undecorated)((rows, rows))  # static error: undecorated(): *B would hold Seq
spread(k)  # static error: spread(): *B would hold Key
assert_type(undecorated((rows.rename(Seq, Key), rows)), NamedTensor[Float32, Key])
assert_type(nt.compile(spread)(rows), NamedTensor[Float32, Seq, Head, Key])


@nt.checked
def relabelled(x: NamedTensor[T, *B, Head], to: type[D]) -> NamedTensor[T, *B, D]:
    return x.rename(Head, to)


assert_type(relabelled(rows, Head), NamedTensor[Float32, Seq, Head])


@nt.by_name
def gram(x: NamedTensor[T, *B, Seq, Head], to: type[D]) -> NamedTensor[T, *B, Head, D]:
    return nt.dot(x, x.rename(Head, to), over=Seq)


@nt.by_name
def row_sums(x: NamedTensor[T, *B, D, Twin[D]]) -> NamedTensor[T, *B, D]:
    return x.sum(x.shape[-1])


square = gram(q, Twin[Head])
assert_type(square, NamedTensor[Float32, Batch, Heads, Head, Twin[Head]])
assert_type(gram(q, Key), NamedTensor[Float32, Batch, Key, Heads, Head])
assert_type(row_sums(square.permute(Twin[Head], ...)), NamedTensor[Float32, Batch, Heads, Head])


def maybe_a_twin(x: NamedTensor[T, Seq, Batch, Head], to: type[E]) -> None:
    assert_type(gram(x, to), NamedTensor[T, *tuple[Any, ...]])


maybe_a_twin(nt.randn(Seq(2), Batch(2), Head(2)), Twin[Head])


@nt.checked
@dataclass
class Scaler(Generic[D]):
    mean: NamedTensor[Float32, D]

    @nt.by_name
    def __call__(self, x: NamedTensor[Float32, *B, D]) -> NamedTensor[Float32, *B, D]:
        return x - self.mean


assert_type(Scaler(nt.zeros(Seq(2)))(q), NamedTensor[Float32, Batch, Seq, Heads, Head])
Scaler(nt.zeros(Key(2)))(q)  # error: __call__(): x has [Batch, Seq, Heads, Head], but is annotated [*B, Key]


Unbounded = TypeVar("Unbounded")


@nt.by_name
def either(x: NamedTensor[Float32, Key] | NamedTensor[Float32, Head, Unbounded], y: NamedTensor[Float32, Batch]) -> float:
    return x.sum().item() + y.sum().item()


assert_type(either(rows, nt.ones(Batch(2))), float)
assert_type(either(nt.ones(Key(2)), nt.ones(Batch(2))), float)
either(rows.rename(Seq, Batch), nt.ones(Batch(2)))  # error: either(): Unbounded would stand for Batch
