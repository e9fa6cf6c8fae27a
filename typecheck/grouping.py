"""Statistics, windows, bins and groups."""

from typing import assert_type

import namedtensor as nt
from namedtensor import Float32, Float64, Int64, NamedTensor
from namedtensor.names import Batch, Col, Kept, Key, Row, Time

x = nt.randn(Batch(2), Time(4))
ids = nt.tensor([0, 1, 1, 0], Time, dtype=Int64)
edges = nt.linspace(0, 1, Key(3))
table = nt.zeros(Key(3), Col(2))

assert_type(x.std(Time, skipna=True), NamedTensor[Float32, Batch])
assert_type(ids.median(), NamedTensor[Float64])
assert_type(x.quantile(Batch, edges), NamedTensor[Float32, Key, Time])
assert_type(x.argmax(Batch, Time), tuple[NamedTensor[Int64], NamedTensor[Int64]])
assert_type(x.argmin((Time,)), tuple[NamedTensor[Int64, Batch]])
assert_type(x.log_softmax((Time, Batch)), NamedTensor[Float32, Batch, Time])
assert_type(x.softmax(dim=Time), NamedTensor[Float32, Batch, Time])
assert_type(x.windows(Batch, Kept(2)), NamedTensor[Float32, Batch, Time, Kept])
assert_type(nt.searchsorted(table, x, over=Key), NamedTensor[Int64, Batch, Time, Col])
assert_type(nt.interp(0.5, edges, table), NamedTensor[Float32, Col])
assert_type(x.histogram(edges, over=Time, weights=x), NamedTensor[Float32, Batch, Key])
assert_type(x.segment_mean(ids, Row(2), skipna=True), NamedTensor[Float32, Batch, Row])
values, counts = x.unique(into=Kept, return_counts=True)
assert_type(values, NamedTensor[Float32, Kept])
assert_type(counts, NamedTensor[Int64, Kept])

x.softmax(Time, Key)  # error: softmax(Time, Key): the tensor has [Batch, Time]
x.argmax(Time, Time)  # error: argmax(Time, Time): Time comes twice
x.quantile(Key, 0.5)  # error: quantile(Key): the tensor has [Batch, Time]
x.windows(Time, Batch(2))  # error: windows(Time, Batch): Batch comes twice
nt.searchsorted(table, x)  # error: searchsorted(): `edges` has [Key, Col], and not one dim alone
nt.interp(x, edges, x)  # error: interp(): `fp` has [Batch, Time]
x.histogram(edges, weights=edges)  # error: histogram(): `weights` has [Key], but the tensor has
x.unique(Time, into=Kept)  # error: unique(Time, into=Kept): the tensor has [Batch, Time], and
x.segment_sum(x, Row(2))  # error: segment_sum(Row): `ids` is Float32, but must be Integer
edges.segment_max(ids, Row(2))  # error: segment_max(Row): `ids` has [Time], but the tensor has [Key]
x.segment_sum(ids, Batch(2))  # error: segment_sum(Batch): Batch comes twice
x.repeat_interleave(Batch, ids)  # error: repeat_interleave(Batch): the counts have [Time]
