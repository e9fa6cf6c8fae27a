"""Parameters, checkpoints and collectives keep their types."""

import tempfile
from typing import assert_type

import namedtensor as nt
from namedtensor import BFloat16, Dim, Float32, Int64, NamedTensor, distributed, nn, optim


class Batch(Dim): ...


class Seq(Dim): ...


class Embed(Dim): ...


x = nt.randn(Batch(2), Embed(2))
weight = nn.parameter(x)
assert_type(weight, NamedTensor[Float32, Batch, Embed])
assert_type(optim.clip_grad_norm([weight], 1.0), NamedTensor[Float32])
optim.AdamW([{"params": [weight], "weight_decay": 0.0}], lr=0.1).lr = 0.2
groups = [{"params": [weight]}, {"params": [nn.parameter(x)], "lr": 0.5}]
optim.SGD(groups, 0.1, 0.9).step()
optim.Adam(params=groups, betas=(0.9, 0.99)).step()

with tempfile.TemporaryDirectory() as folder:
    nt.save(f"{folder}/x", {"x": x})
    file = nt.Checkpoint(f"{folder}/x")
    assert_type(file.tensor("x", Embed, Batch(2), dtype=BFloat16), NamedTensor[BFloat16, Embed, Batch])
    file.tensor("x", Embed, Embed)  # error: tensor(Embed, Embed): Embed comes twice

world = distributed.init("cpu")
assert_type(world.shard(x, Batch), NamedTensor[Float32, Batch, Embed])
assert_type(world.gather(x, Embed), NamedTensor[Float32, Batch, Embed])
assert_type(world.mean(x), NamedTensor[Float32, Batch, Embed])
assert_type(world.sum(x > 0), NamedTensor[Int64, Batch, Embed])
assert_type(world.mean(x > 0), NamedTensor[Float32, Batch, Embed])
world.shard(x, Seq)  # error: shard(Seq): the tensor has [Batch, Embed]
world.gather(x, Seq)  # error: gather(Seq): the tensor has [Batch, Embed]
