"""Dims that are type variables, leading dims of any number, and types that are unknown."""

from typing import Any, TypeAlias, TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
from namedtensor import Bool, Dim, Float32, Float64, Floating, Int64, NamedTensor, Twin


class Batch(Dim): ...


class Seq(Dim): ...


class Key(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


T = TypeVar("T", bound=Floating)
D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
B = TypeVarTuple("B")
Unknown: TypeAlias = NamedTensor[Any, *tuple[Any, ...]]

x = nt.randn(Batch(2), Seq(2), Embed(2))
w = nt.randn(Embed(2), Hidden(2))


def centred(a: NamedTensor[T, *B, D], dim: type[D]) -> NamedTensor[T, *B, D]:
    assert_type(a.mean(dim), NamedTensor[T, *B])
    assert_type(a.argmax(dim), NamedTensor[Int64, *B])
    assert_type(a * 0.5 > 0, NamedTensor[Bool, *B, D])
    assert_type(a.permute(dim, ...), NamedTensor[T, D, *B])
    assert_type(a.rename(dim, nt.twin(dim)), NamedTensor[T, *B, Twin[D]])
    assert_type(nt.zeros(*a.shape, dtype=a.dtype), NamedTensor[T, *B, D])
    assert_type(a + a.astype(Float32), NamedTensor[Floating, *B, D])
    assert_type(a + a.astype(Float64), NamedTensor[Float64, *B, D])
    a.sum(Seq)  # static error: sum(Seq): the tensor has [*B, D]. *B may not hold Seq
    a @ w  # static error: a @ b: the left ends in D, but the right contracts Embed
    return a - a.mean(dim)


assert_type(centred(x, Embed), NamedTensor[Float32, Batch, Seq, Embed])


def project(a: NamedTensor[T, *B, Embed], weight: NamedTensor[T, Embed, E]) -> NamedTensor[T, *B, E]:
    a.sum(Embed) @ weight  # static error: a @ b: cannot tell which dim the left contracts
    return (a @ weight).relu()


assert_type(project(x, w), NamedTensor[Float32, Batch, Seq, Hidden])
assert_type(project(x, nt.randn(Embed(2), Seq(2)).rename(Seq, Key)), NamedTensor[Float32, Batch, Seq, Key])


def attend(q: NamedTensor[T, *B, D, Embed], k: NamedTensor[T, *B, E, Embed], key: type[E]) -> NamedTensor[T, *B, D, Embed]:
    scores = nt.dot(q, k, over=Embed)
    assert_type(scores, NamedTensor[T, *B, D, E])
    return scores.softmax(key) @ k


assert_type(attend(x, x.rename(Seq, Key), Key), NamedTensor[Float32, Batch, Seq, Embed])
attend(x, x, Seq)  # static error: attend(): D and E would both stand for Seq


def no_single_order(a: NamedTensor[T, Seq, Embed], b: NamedTensor[T, *B, Embed, Seq]) -> None:
    # With no leading dims the two tie, and the left one's order wins.
    assert_type(a + b, NamedTensor[T, *tuple[Any, ...]])
    assert_type(b + a, NamedTensor[T, *B, Embed, Seq])


no_single_order(x.sum(Batch), x.swap_dims(Seq, Embed))


def unknown(a: Unknown, dim: type[Dim], dims: list[type[Dim]]) -> None:
    assert_type(a @ w, Unknown)
    assert_type(a.sum(Key) if Key in a.dims else a, Unknown)
    assert_type(a.argmax(dim), NamedTensor[Int64, *tuple[Any, ...]])
    assert_type((a > 0).sum(), NamedTensor[Int64])
    assert_type(x.sum(dim), NamedTensor[Float32, *tuple[Any, ...]])
    assert_type(x.sum(*dims), NamedTensor[Float32, *tuple[Any, ...]])
    assert_type(a.permute(Embed, Seq, Batch), NamedTensor[Any, Embed, Seq, Batch])
    a.sum(Hidden)  # run-time error: sum(Hidden): the tensor has [Batch, Seq, Embed]


unknown(x, Seq, [Batch, Seq])


def local_dims() -> None:
    class Row(Dim): ...

    def twice(a: NamedTensor[T, D], b: NamedTensor[T, E]) -> NamedTensor[T, D]:
        return a * b.sum()

    row = nt.ones(Row(2))
    assert_type(row + 1, NamedTensor[Float32, Row])
    row.sum(Seq)  # error: sum(Seq): the tensor has [Row]
    twice(row, row)  # static error: twice(): D and E would both stand for Row


local_dims()


def doubled(a: NamedTensor[T, *B, Embed]) -> NamedTensor[T, *B, Embed]:
    return 2 * a


def either(a: NamedTensor[Float32, Batch, Seq, Embed] | Unknown, width: int, rate: float) -> None:
    assert doubled(a).dims == a.dims
    assert_type(x * width**-0.5 / rate**rate, NamedTensor[Float32, Batch, Seq, Embed])


either(x, 4, 0.5)
assert_type(x.size(x.size(Seq)), Seq)

# mypy would solve these calls from the parameter that they are passed to, which takes any tensor.
assert_type(x + doubled(x), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(x * (doubled(x) if x.ndim else 2), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(nt.stack([doubled(a) for a in (x, x)], Key), NamedTensor[Float32, Key, Batch, Seq, Embed])
nt.concat(list(map(doubled, [x, x])), Key)  # error: concat(Key): each tensor has [Batch, Seq, Embed]
