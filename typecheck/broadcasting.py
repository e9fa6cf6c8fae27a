"""Operands align by name. All the sizes are equal, so only names can catch a mistake."""

from typing import assert_type

import namedtensor as nt
from namedtensor import Bool, Dim, Float32, NamedTensor


class Batch(Dim): ...


class Seq(Dim): ...


class Embed(Dim): ...


x = nt.randn(Batch(2), Seq(2), Embed(2))
bias = nt.randn(Embed(2))
per_token = nt.randn(Batch(2), Seq(2))
pooled = nt.randn(Batch(2), Embed(2))
time_major = nt.randn(Seq(2), Batch(2))

assert_type(x + bias, NamedTensor[Float32, Batch, Seq, Embed])
assert_type(bias * x, NamedTensor[Float32, Batch, Seq, Embed])
assert_type(x / per_token, NamedTensor[Float32, Batch, Seq, Embed])
assert_type(per_token - time_major, NamedTensor[Float32, Batch, Seq])
assert_type(time_major - per_token, NamedTensor[Float32, Seq, Batch])
assert_type(x.sum() * bias, NamedTensor[Float32, Embed])
assert_type(1 - x**2, NamedTensor[Float32, Batch, Seq, Embed])
assert_type(x * x.size(Embed) ** -0.5, NamedTensor[Float32, Batch, Seq, Embed])
assert_type(x / x.size(Seq), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(-abs(bias), NamedTensor[Float32, Embed])
assert_type(x > bias, NamedTensor[Bool, Batch, Seq, Embed])
assert_type(per_token == time_major, NamedTensor[Bool, Batch, Seq])
assert_type((x > 0) & ~(bias > 0), NamedTensor[Bool, Batch, Seq, Embed])
assert_type([each + bias for each in [x, x]], list[NamedTensor[Float32, Batch, Seq, Embed]])

per_token + pooled  # error: a + b: cannot broadcast [Batch, Seq] with [Batch, Embed]
per_token * bias  # error: a * b: cannot broadcast [Batch, Seq] with [Embed]
bias / per_token  # error: a / b: cannot broadcast [Embed] with [Batch, Seq]
per_token < pooled  # error: a < b: cannot broadcast
per_token == pooled  # error: a == b: cannot broadcast
bias + nt.randn(Embed(1))  # run-time error: a + b:

assert_type(nt.pairwise(per_token, "-", pooled), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(nt.pairwise(bias, "<", per_token), NamedTensor[Bool, Embed, Batch, Seq])
assert_type(nt.maximum(*nt.broadcast(bias, per_token)), NamedTensor[Float32, Embed, Batch, Seq])
nt.pairwise(bias, "-", bias)  # error: pairwise(): both have [Embed], so there are no pairs to form
nt.pairwise(bias, "&", per_token)  # error: pairwise(): & | ^ and ~ need Bool or integers

total = nt.zeros(Batch(2), Seq(2))
total += time_major
assert_type(total, NamedTensor[Float32, Batch, Seq])
total += x  # error: a += b: the value has [Batch, Seq, Embed], but the tensor has [Batch, Seq]


def either(flag: bool) -> None:
    other = bias if flag else per_token
    assert_type(x + other, NamedTensor[Float32, Batch, Seq, Embed])
    assert_type(other * 2, NamedTensor[Float32, Embed] | NamedTensor[Float32, Batch, Seq])


either(True)
either(False)
