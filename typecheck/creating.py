"""The doors between tensors and everything else."""

from typing import Any, assert_type

import namedtensor as nt
import numpy as np
from namedtensor import Bool, Dim, Float16, Float32, Float64, Int32, Int64, NamedTensor, Twin, UInt8


class Batch(Dim): ...


class Seq(Dim): ...


batch, seq = Batch(2), Seq(2)
x = nt.zeros(batch, seq)

assert_type(x, NamedTensor[Float32, Batch, Seq])
assert_type(x.shape, tuple[Batch, Seq])
assert_type(nt.ones(seq, dtype=Int32), NamedTensor[Int32, Seq])
assert_type(nt.zeros(), NamedTensor[Float32])
assert_type(nt.randn(*x.shape), NamedTensor[Float32, Batch, Seq])
assert_type(nt.zeros(seq, nt.twin(seq)), NamedTensor[Float32, Seq, Twin[Seq]])
nt.zeros(batch, batch)  # error: zeros(Batch, Batch): Batch comes twice in [Batch, Batch]

assert_type(nt.tensor([1, 2], Batch), NamedTensor[Int64, Batch])
assert_type(nt.tensor([[1, 2.5], [3, 4]], Batch, Seq), NamedTensor[Float32, Batch, Seq])
assert_type(nt.tensor([True, False], Batch), NamedTensor[Bool, Batch])
assert_type(nt.tensor(1.5), NamedTensor[Float32])
assert_type(nt.tensor([1, 2], Batch, dtype=Float16), NamedTensor[Float16, Batch])
assert_type(nt.tensor(np.zeros(2), Batch), NamedTensor[Float64, Batch])
assert_type(nt.tensor(np.zeros(2, dtype=np.uint8), Batch), NamedTensor[UInt8, Batch])
assert_type(nt.tensor(x.numpy(), Batch, Seq), NamedTensor[Float32, Batch, Seq])
assert_type(nt.tensor(x.astype(nt.BFloat16).numpy(), Batch, Seq), NamedTensor[Any, Batch, Seq])
nt.tensor([[1]], Seq, Seq)  # error: tensor(Seq, Seq): Seq comes twice
nt.tensor([1, 2], Batch, Seq)  # run-time error: tensor(Batch, Seq):

assert_type(NamedTensor.from_tensor(x.unnamed(), Seq, Batch), NamedTensor[Float32, Seq, Batch])
x.numpy(Seq)  # error: numpy(Seq): the tensor has [Batch, Seq], and the order leaves out Batch
nt.zeros(x.size(Seq) + 1)  # error: zeros(): expected a dim, but got an int. A size needs a name
