"""Reductions, and the words in which a missing dim is reported."""

from typing import assert_type

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor


class Batch(Dim): ...


class Seq(Dim): ...


class Embed(Dim): ...


class Embd(Dim): ...


class Vocab(Dim): ...


x = nt.randn(Batch(2), Seq(2), Embed(2))
spatial = (Batch, Seq)

assert_type(x.sum(Seq), NamedTensor[Float32, Batch, Embed])
assert_type(x.mean(Embed, Batch), NamedTensor[Float32, Seq])
assert_type(x.max(spatial), NamedTensor[Float32, Embed])
assert_type(x.min(*spatial), NamedTensor[Float32, Embed])
assert_type(x.sum(), NamedTensor[Float32])
assert_type(x.sum(()), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(x.argmax(Embed), NamedTensor[Int64, Batch, Seq])
assert_type(x.argmin(dim=Seq), NamedTensor[Int64, Batch, Embed])
assert_type(x.softmax(Seq), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(NamedTensor.sum(x, Seq), NamedTensor[Float32, Batch, Embed])
assert_type(x.size(Seq), Seq)

x.sum(Vocab)  # error: sum(Vocab): the tensor has [Batch, Seq, Embed]. Reduce over one of those.
x.mean(Embd)  # error: mean(Embd): the tensor has [Batch, Seq, Embed]. Did you mean Embed?
x.sum(Seq).mean(Seq)  # error: mean(Seq): the tensor has [Batch, Embed]
x.sum().max(Seq)  # error: max(Seq): the tensor has no dims
x.sum(Seq, Seq)  # error: sum(Seq, Seq): Seq comes twice
x.softmax(Vocab)  # error: softmax(Vocab): the tensor has [Batch, Seq, Embed]
x.argmax(Vocab)  # error: argmax(Vocab): the tensor has [Batch, Seq, Embed]
x.size(Vocab)  # error: size(Vocab): the tensor has [Batch, Seq, Embed]


class Audio:
    class Seq(Dim): ...


x.sum(Audio.Seq)  # error: sum(reducing.Audio.Seq): the tensor has [Batch, reducing.Seq, Embed]

w = nt.randn(Batch(2), Embed(2), requires_grad=True)
assert_type(nt.grad((w * w).sum(), wrt=w), NamedTensor[Float32, Batch, Embed])
assert_type(w.grad, NamedTensor[Float32, Batch, Embed] | None)
w.sum(Embed).backward()  # error: backward(): the tensor has [Batch], but a loss has no dims
w.sum(Embed).backward(nt.ones(Embed(2)))  # error: backward(): the gradient has [Embed]
w.argmax(Embed).sum().backward()  # error: backward(): the tensor is Int64

assert_type(x.mean().item(), float)
assert_type((x > 0).sum().item(), int)
assert_type((x > 0).any().item(), bool)
assert_type(x.sum().tolist(), float)
assert_type(x.argmax(Seq).tolist(), list[list[int]])
