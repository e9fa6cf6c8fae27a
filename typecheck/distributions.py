"""A distribution's type holds the dtype and dims of its parameters."""

from typing import Any, TypeVarTuple, assert_type

import namedtensor as nt
from namedtensor import Bool, Dim, Float32, Float64, Floating, Int64, NamedTensor
from namedtensor.distributions import (
    Bernoulli,
    Categorical,
    Dirichlet,
    Distribution,
    MultivariateNormal,
    Normal,
    Poisson,
)


class Batch(Dim): ...


class Topic(Dim): ...


class Draw(Dim): ...


B = TypeVarTuple("B")
row, table = nt.ones(Topic(3)), nt.ones(Batch(2), Topic(3), dtype=Float64)
draws = Draw(4)

standard: Normal = Normal()
counts: Distribution[Int64] = Poisson(rate=3)
assert_type(nt.random(standard, draws), NamedTensor[Float32, Draw])
assert_type(standard.log_prob(table), NamedTensor[Float64, Batch, Topic])
assert_type(standard.log_prob(0), NamedTensor[Float32])
assert_type(counts.log_prob(2), NamedTensor[Floating])

normal = Normal(mean=row, std=table)
assert_type(normal, Normal[Float64, Batch, Topic])
assert_type(nt.random(normal, draws), NamedTensor[Float64, Draw, Batch, Topic])
assert_type(nt.random(normal, Topic(3), dtype=Float32), NamedTensor[Float32, Topic, Batch])
assert_type(normal.log_prob(row), NamedTensor[Float64, Batch, Topic])
Normal(mean=row, std=nt.ones(draws))  # error: Normal(): cannot broadcast [Topic] with [Draw]
Normal(mean=row > 0)  # error: Normal(): mean is Bool, but must be Floating or Integer
normal.log_prob(nt.ones(draws))  # error: log_prob(): cannot broadcast [Draw] with [Batch, Topic]
nt.random_like(row, normal)  # error: random_like(): the distribution has [Batch, Topic]

coins = Bernoulli(logits=table)
assert_type(nt.random(coins), NamedTensor[Bool, Batch, Topic])
assert_type(coins.log_prob(row > 0), NamedTensor[Float64, Batch, Topic])

choice = Categorical(logits=table, over=Topic)
assert_type(choice, Categorical[Float64, Batch])
assert_type(choice.log_prob(nt.random(choice, draws)), NamedTensor[Float64, Draw, Batch])
Categorical(logits=table)  # error: Categorical(): the tensor has [Batch, Topic]. Pass over=
Categorical(p=row, over=Batch)  # error: Categorical(over=Batch): the tensor has [Topic]

shares = Dirichlet(concentration=table, over=Batch)
assert_type(shares, Dirichlet[Float64, Batch, Topic])
assert_type(nt.random(shares), NamedTensor[Float64, Topic, Batch])
assert_type(shares.log_prob(table / 2), NamedTensor[Float64, Topic])
shares.log_prob(row)  # error: log_prob(): the value has [Topic]. One draw is a vector over Batch

gaussian = MultivariateNormal(mean=table, cov=nt.identity(Topic(3)))
assert_type(gaussian, MultivariateNormal[Float64, Topic, Batch])
assert_type(gaussian.log_prob(row), NamedTensor[Float64, Batch])
MultivariateNormal(mean=row, cov=nt.identity(draws))  # error: MultivariateNormal(): the mean has
MultivariateNormal(cov=table)  # error: MultivariateNormal(): the tensor has [Batch, Topic], but


def policy(x: NamedTensor[Float32, *B, Topic]) -> Categorical[Float32, *B]:
    return Categorical(logits=x, over=Topic)


def surprise(law: Distribution[Float64, Batch, Topic]) -> NamedTensor[Float64, Batch]:
    return -law.log_prob(nt.random(law)).sum(Topic)


def untyped(x: Any, matrix: Any) -> None:
    assert_type(Normal(mean=x).log_prob(row), NamedTensor[Any, *tuple[Any, ...]])
    assert_type(nt.random(Dirichlet(concentration=x)), NamedTensor[Any, *tuple[Any, ...]])
    assert_type(nt.random(MultivariateNormal(cov=matrix)), NamedTensor[Any, *tuple[Any, ...]])


assert_type(nt.random(policy(table.astype(Float32))), NamedTensor[Int64, Batch])
surprise(normal)
untyped(row, nt.identity(draws))
nt.vmap(lambda one: one.log_prob(0), normal, over=Batch)
