"""`@`, `dot` and `einsum`."""

from typing import assert_type

import namedtensor as nt
from namedtensor import Dim, Float32, Float64, NamedTensor, Twin


class Batch(Dim): ...


class Seq(Dim): ...


class Key(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


class Heads(Dim): ...


x = nt.randn(Batch(2), Seq(2), Embed(2))
w = nt.randn(Embed(2), Hidden(2))
v = nt.randn(Embed(2))
keys = nt.randn(Batch(2), Key(2), Embed(2))
square = nt.randn(Embed(2), Twin[Embed](2))

assert_type(x @ w, NamedTensor[Float32, Batch, Seq, Hidden])
assert_type(x @ v, NamedTensor[Float32, Batch, Seq])
assert_type(v @ w, NamedTensor[Float32, Hidden])
assert_type(v @ v, NamedTensor[Float32])
assert_type(x @ keys.swap_dims(Key, Embed), NamedTensor[Float32, Batch, Seq, Key])
assert_type(x @ square, NamedTensor[Float32, Batch, Seq, Twin[Embed]])
assert_type(x @ square @ square, NamedTensor[Float32, Batch, Seq, Twin[Embed]])
assert_type(x @ x.mT, NamedTensor[Float32, Batch, Seq, Twin[Seq]])
assert_type(x @ w.astype(Float64), NamedTensor[Float64, Batch, Seq, Hidden])

x @ w @ w  # error: a @ b: the left ends in Hidden, but the right contracts Embed
x @ keys  # error: a @ b: the left ends in Embed, but the right contracts Key
x @ nt.randn(Embed(2), Batch(2))  # error: a @ b: Batch comes twice in [Batch, Seq, Batch]
x @ nt.randn(Heads(2), Embed(2), Hidden(2))  # error: a @ b: the right leads with Heads
x @ v.sum()  # error: a @ b: cannot contract [Batch, Seq, Embed] with []

assert_type(nt.dot(x, keys, over=Embed), NamedTensor[Float32, Batch, Seq, Key])
assert_type(nt.dot(w, x, over=Embed), NamedTensor[Float32, Hidden, Batch, Seq])
assert_type(nt.dot(x, keys, over=(Batch, Embed)), NamedTensor[Float32, Seq, Key])
assert_type(nt.dot(b=w, a=x, over=Embed), NamedTensor[Float32, Batch, Seq, Hidden])
nt.dot(x, w, over=Seq)  # error: dot(over=Seq): the right has [Embed, Hidden]
nt.dot(x, w, over=Hidden)  # error: dot(over=Hidden): the left has [Batch, Seq, Embed]

assert_type(nt.einsum(x, keys, to=(Key, Batch, Seq)), NamedTensor[Float32, Key, Batch, Seq])
assert_type(nt.einsum(x, w, w, to=(Batch, Seq)), NamedTensor[Float32, Batch, Seq])
nt.einsum(x, w, to=(Batch, Hidden))  # error: einsum(to=(Batch, Hidden)): only one operand has Seq
nt.einsum(v, w, to=(Hidden, Key))  # error: einsum(to=(Hidden, Key)): no operand has Key
