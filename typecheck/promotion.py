"""Dtypes follow PyTorch's table, and numbers never widen a tensor."""

from typing import Any, assert_type

import namedtensor as nt
import numpy as np
from namedtensor import BFloat16, Dim, Float16, Float32, Float64, Floating, Int8, Int16, Int32, Int64, NamedTensor, UInt8, UInt16


class Batch(Dim): ...


x = nt.randn(Batch(2))
half, brain, double = x.astype(Float16), x.astype(BFloat16), x.astype(Float64)
ids = nt.tensor([1, 2], Batch)
mask = x > 0

assert_type(x + double, NamedTensor[Float64, Batch])
assert_type(x + double.sum(), NamedTensor[Float64, Batch])
assert_type(half * brain, NamedTensor[Float32, Batch])
assert_type(half * ids, NamedTensor[Float16, Batch])
assert_type(half * 2.5, NamedTensor[Float16, Batch])
assert_type(x * np.float64(2), NamedTensor[Float32, Batch])
assert_type(ids * 2, NamedTensor[Int64, Batch])
assert_type(ids * -0.5, NamedTensor[Float32, Batch])
assert_type(0.5 * ids, NamedTensor[Float32, Batch])
assert_type(ids / 2, NamedTensor[Float32, Batch])
assert_type(ids // 2, NamedTensor[Int64, Batch])
assert_type(ids.astype(UInt8) + ids.astype(Int8), NamedTensor[Int16, Batch])
assert_type(ids.astype(Int8).sum(), NamedTensor[Int64])
assert_type(ids.mean(), NamedTensor[Float64])
assert_type(ids - ids.mean(), NamedTensor[Float64, Batch])
assert_type(ids.astype(Int32).std(Batch), NamedTensor[Float64])
assert_type(ids.astype(Int16).var(), NamedTensor[Float32])
assert_type(mask.sum(), NamedTensor[Int64])
assert_type(mask.mean(), NamedTensor[Float32])
assert_type(mask * half, NamedTensor[Float16, Batch])
assert_type(x.astype(half.dtype), NamedTensor[Float16, Batch])
assert_type(pow(ids, 0.5), NamedTensor[Float32, Batch])

mask + x  # error: a + b: Bool has no arithmetic
1 - mask  # error: a - b: Bool has no arithmetic
~x  # error: ~x: & | ^ and ~ need Bool or integers, but got Float32
mask & x  # error: a & b: & | ^ and ~ need Bool or integers
ids + ids.astype(UInt16)  # error: a + b: Int64 and UInt16 have no common dtype
ids += 0.5  # error: a += b: the tensor is Int64, and cannot hold Float32 values
ids /= 2  # error: a /= b: the tensor is Int64, and cannot hold Float32 values
x.astype(Floating)  # error: astype(): expected a dtype, but got Floating


def scaled(scale: float) -> None:
    assert_type(x * scale, NamedTensor[Float32, Batch])
    # A `float` may be the int 2, so the dtype is unknown rather than guessed.
    assert_type(ids * scale, NamedTensor[Any, Batch])


scaled(2)
scaled(2.0)
