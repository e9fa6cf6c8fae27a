"""vmap, scan, Jacobians, custom gradients, and the doors to other libraries."""

from typing import Any, TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
import numpy as np
from namedtensor import Dim, Float32, Float64, Floating, NamedTensor, Twin, nn


class Batch(Dim): ...


class Time(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


T = TypeVar("T", bound=Floating)
B = TypeVarTuple("B")
Vector = NamedTensor[Float32, Embed]
State = NamedTensor[Float32, Hidden]

x = nt.randn(Embed(2), Batch(2), requires_grad=True)
v = nt.randn(Embed(2), requires_grad=True)
xs = nt.randn(Time(2), Embed(2))
h = nt.zeros(Hidden(2))
linear = nn.Linear(Embed(2), Hidden(2))


def inner(a: Vector, b: Vector) -> NamedTensor[Float32]:
    return (a * b).sum()


def both(a: NamedTensor[T, *B]) -> tuple[NamedTensor[T, *B], NamedTensor[T]]:
    return a, a.sum()


def leaky(a: Vector) -> NamedTensor[Float32, Embed, Batch]:
    return x * a


def mapped(a: Vector) -> State:
    return linear(a)


assert_type(nt.vmap(inner, x, v, over=Batch), NamedTensor[Float32, Batch])
assert_type(nt.vmap(linear, x, over=Batch), NamedTensor[Float32, Batch, Hidden])
assert_type(
    nt.vmap(both, x, over=Batch),
    tuple[NamedTensor[Float32, Batch, Embed], NamedTensor[Float32, Batch]],
)
nt.vmap(inner, x, v, over=Time)  # error: vmap(over=Time): the tensor has [Embed, Batch]
nt.vmap(leaky, x, over=Batch)  # error: vmap(over=Batch): the function returns [Embed, Batch]
nt.vmap(mapped, x, over=Embed)  # static error: Argument 1 to "mapped" has incompatible


@nt.by_name
def in_any_order(a: NamedTensor[T, Embed, Time]) -> NamedTensor[T, Embed, Time]:
    return a


assert_type(nt.vmap(in_any_order, xs.expand(Batch(2)), over=Batch), NamedTensor[Float32, Batch, Time, Embed])


def step(state: State, item: Vector) -> tuple[State, Vector]:
    return (state + linear(item)).tanh(), item


def forgetful(state: State, item: Vector) -> tuple[Vector, None]:
    return item, None


assert_type(nt.scan(step, h, xs, over=Time), tuple[State, NamedTensor[Float32, Time, Embed]])
nt.scan(forgetful, h, xs, over=Time)  # error: scan(over=Time): the first carry has [Hidden]
nt.scan(step, h, xs, over=Batch)  # error: scan(over=Batch): the tensor has [Time, Embed]

assert_type(nt.jacobian(linear(v), wrt=v), NamedTensor[Float32, Hidden, Embed])
assert_type(nt.jacobian(x * v, wrt=v), NamedTensor[Float32, Embed, Batch, Twin[Embed]])
nt.jacobian(v > 0, wrt=v)  # error: jacobian(): `y` is Bool


def passed(grad: Any, out: Any, a: Any) -> Any:
    return grad


@nt.custom_grad(passed)
def rounded(a: NamedTensor[T, *B]) -> NamedTensor[T, *B]:
    return a.round()


@nt.checked
def checked(a: Vector) -> State:
    return linear(a)


assert_type(rounded(x), NamedTensor[Float32, Embed, Batch])
assert_type(checked(v), State)

unknown: nt.AnyTensor = x
assert_type(unknown.expect(Embed, Batch, dtype=Float32), NamedTensor[Float32, Embed, Batch])
x.expect(Batch, Embed)  # error: expect(Batch, Embed): the tensor has [Embed, Batch]
unknown.expect(Batch)  # run-time error: expect(Batch): the tensor has [Embed, Batch]

assert_type(nt.from_dlpack(np.zeros(2), Batch), NamedTensor[Float64, Batch])
x.plot(x=Time)  # error: plot(x=Time): the tensor has [Embed, Batch]


def energy(state: tuple[Vector, State], scale: float) -> NamedTensor[Float32]:
    return state[0].sum() * state[1].sum() * scale


assert_type(nt.value_and_grad(energy)((v, h), 2.0), tuple[NamedTensor[Float32], tuple[Vector, State]])
assert_type(nt.grad(inner(v, v), wrt={"v": v})["v"], Vector)
assert_type(nt.grad(linear(v).sum(), wrt=linear).weight, NamedTensor[Float32, Hidden, Embed])
assert_type(nt.jvp(mapped, v, v), tuple[State, State])
assert_type(nt.jvp(lambda a: a.sum(Batch), x, x.T), tuple[Vector, Vector])
nt.jvp(mapped, v, h)  # error: jvp(): the tangent has [Hidden]
nt.jvp(lambda a: a * 2, nt.arange(Embed(2)), v)  # error: jvp(): `x` is Int64
nt.value_and_grad(mapped)  # static error: Value of type variable "Loss"
