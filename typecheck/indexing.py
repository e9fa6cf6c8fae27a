"""Reading and writing by name."""

from typing import assert_type

import namedtensor as nt
import numpy as np
from namedtensor import Dim, Float32, NamedTensor


class Batch(Dim): ...


class Seq(Dim): ...


class Vocab(Dim): ...


class Embed(Dim): ...


x = nt.randn(Batch(2), Seq(2), Embed(2))
table = nt.randn(Vocab(2), Embed(2))
logits = nt.randn(Batch(2), Vocab(2))
ids = nt.tensor([[0, 1], [1, 0]], Batch, Seq)
labels = nt.tensor([0, 1], Batch)
last = (Seq, -1)

assert_type(x[Seq, 0], NamedTensor[Float32, Batch, Embed])
assert_type(x[Seq, 1:], NamedTensor[Float32, Batch, Seq, Embed])
assert_type(x[Seq, -1, Batch, :1], NamedTensor[Float32, Batch, Embed])
assert_type(x[last], NamedTensor[Float32, Batch, Embed])
assert_type(x[Seq, np.int64(0)], NamedTensor[Float32, Batch, Embed])
assert_type(table[Vocab, ids], NamedTensor[Float32, Batch, Seq, Embed])
assert_type(logits[Vocab, labels], NamedTensor[Float32, Batch])
assert_type(x[Batch, labels], NamedTensor[Float32, Batch, Seq, Embed])
assert_type(table[Vocab, ids, Embed, labels], NamedTensor[Float32, Batch, Seq])

x[0]  # error: x[_]: a tensor is indexed by name
x[:, 0]  # error: x[_, _]: a tensor is indexed by name
x[x > 0]  # error: x[_]: a tensor is indexed by name, in pairs of a dim and an index. For a mask
x[Vocab, 0]  # error: x[Vocab, _]: the tensor has [Batch, Seq, Embed]
x[Seq, 0, Seq, 1]  # error: x[Seq, _, Seq, _]: Seq comes twice
x[Seq, 0.0]  # error: x[Seq, _]: the index for Seq is a float
x[Seq, [0, 1]]  # error: x[Seq, _]: the index for Seq is a sequence
table[Vocab, x]  # error: x[Vocab, _]: the index for Vocab is Float32

x[Seq, 0] = nt.zeros(Embed(2), Batch(2))
x[Seq, 0] = x  # error: x[Seq, _] = value: the value has [Batch, Seq, Embed], but the indexed part has [Batch, Embed]
ids[Seq, 0] = 0.5  # error: x[Seq, _] = value: the tensor is Int64, and cannot hold Float32

scores = nt.randn(Batch(2), Seq(3))
kept = nt.tensor([True, False, True], Seq)
assert_type(scores[Seq, kept], NamedTensor[Float32, Batch, Seq])
assert_type(scores.select(scores > 0, into=Embed), NamedTensor[Float32, Embed])
scores[Batch, kept]  # error: x[Batch, _]: the mask for Batch has [Seq], but must have [Batch] alone
scores.select(kept, into=Batch)  # error: select(into=Batch): Batch comes twice
scores.select(scores, into=Embed)  # error: select(into=Embed): the mask is Float32
scores[Seq, kept[Seq, :2]]  # run-time error: x[Seq, _]: Seq has two sizes
scores.select(kept, into=Embed(3))  # run-time error: select(into=Embed): the mask keeps 2 elements
