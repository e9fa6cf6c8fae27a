# mypy: enable-error-code="named-unknown,named-precision,named-scalar"
"""What `check --strict` adds. A line without a mark shows that a loss is reported only once."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVarTuple, cast

import namedtensor as nt
import numpy as np
from namedtensor import BFloat16, Bool, Dim, Float32, Float64, Int64, NamedTensor, nn, optim


class Batch(Dim): ...


class Seq(Dim): ...


class Embed(Dim): ...


B = TypeVarTuple("B")
Stream = NamedTensor[Float32, Batch, Seq, Embed]
x = nt.ones(Batch(1), Seq(1), Embed(1))
ids = nt.arange(Seq(1))


def load() -> nt.AnyTensor:
    return x.sum(Batch, Embed)


def same(a: NamedTensor[Float32, *B]) -> NamedTensor[Float32, *B]:
    return a


def untyped(a: Any) -> Any:
    return a


def generic(a: nt.AnyTensor, dim: type[Dim]) -> None:
    print(a * load() + nt.zeros(dim(1)))


def losses(dim: type[Dim], dims: list[type[Dim]], rate: float, other: Any, data: Any) -> Stream:
    pooled = x.sum(dim)  # static error: the dims are unknown from here on. An argument could be any dim
    (pooled + x).relu()
    x.sum(*dims).relu().mean()  # static error: the dims are unknown from here on. An argument could be any dim
    x.unbind(dim)  # static error: the dims are unknown
    ids * rate  # static error: the dtype is unknown from here on. A value typed `float` may be an int
    ids * float(rate) / rate
    ids * np.ones(1)[0]  # static error: the dtype is unknown from here on. An argument is untyped
    x + other  # static error: the dims and dtype are unknown from here on. An argument is untyped
    scaled = other * x  # static error: the dims and dtype are unknown from here on. An argument is untyped
    scaled + x
    load()  # static error: the dims and dtype are unknown from here on. The function's annotation
    result = untyped(x)  # static error: the dims and dtype are unknown from here on. The function's annotation
    x + result.sum(Seq)
    untyped(x)
    nt.tensor(data, Seq)  # static error: the dtype is unknown from here on. The type of the data does not say
    mixed = [x, x.sum(Seq)]  # static error: the dims are unknown from here on. A list or a dict has one type
    mixed[0] + x
    total = x.sum
    total(Seq)  # static error: the dims and dtype are unknown from here on. No rule runs
    functools.partial(nt.dot, over=Seq)(x, x)  # static error: the dims and dtype are unknown
    nn.mse_loss(x.sum(dim), x.sum(Seq))  # static error: the dims are unknown
    x.sum(dim).expand_as(x).permute(dim, ...).permute(Batch, ...).relu()  # static error: the dims are unknown
    return x


class Point(NamedTuple):
    at: NamedTensor[Float32, Seq, Embed]

    def norm(self) -> NamedTensor[Float32]:
        return self.at.norm()


def transforms(step: Any, layers: list[Any]) -> None:
    points = nt.vmap(Point, x, over=Batch)
    print(points.at, points.norm())  # static error: the dims and dtype are unknown from here on. Point is annotated for one slice
    _, outputs = nt.scan(step, x, x, over=Seq)  # static error: the dims and dtype are unknown
    print(outputs + x, nt.scan(lambda c, i: (c, None), x, x, over=Seq))
    y = x * 1
    for layer in layers:
        y = layer(y)  # static error: the dims and dtype are unknown from here on. What is called has no type
    print(y.sum(Seq) + x)


def ways_out(dim: type[Dim], data: Any) -> nt.AnyTensor:
    load().expect(Seq, dtype=Float32).sum(Seq)
    load().expect(Seq)  # static error: the dtype is unknown
    nt.tensor(data, Seq).astype(Float32)
    cast(Stream, load())
    loose: nt.AnyTensor = x.sum(dim) * 2
    loose + x
    several: list[nt.AnyTensor] = [x, ids]
    several[0] + x
    x.sum(dim)  # type: ignore[named-unknown]
    return x.sum(dim)


def nothing_is_lost() -> None:
    generic(same(same(x)), Seq)
    nt.stack([x, x.permute(Embed, ...)], nt.Twin[Seq]) + copy.deepcopy(x) + sum([x, x], x)
    for each in (x, x.sum(Seq)):
        print(each.sum(), each.tolist(), each.numpy())
    x * np.ones(2)[0] * 2 ** len(x.dims)
    x.sum(nt.Twin[Seq]) + x  # error: sum(Twin[Seq]): the tensor has


def keep(w: NamedTensor[Float32, Embed]) -> None: ...


def shifted(other: Any) -> Stream:
    return x + other  # type: ignore[no-any-return]  # static error: the dims and dtype are unknown


def through(function: Callable[[Stream], nt.AnyTensor]) -> None:
    function(x)  # static error: the dims and dtype are unknown from here on. The function's annotation
    nt.zeros(*[Seq(1)])  # static error: the dims are unknown from here on. A list or a dict has one type


def weights(model: nn.Module) -> None:
    optim.SGD(model.parameters(), lr=0.1)
    for w in model.parameters():
        print(nt.zeros(*(w.size(dim) for dim in w.dims)) + 0.1 * w.sum())
        x * w.sum()  # static error: the dtype is unknown from here on. An operand's type is unknown
    trusted: Stream = model.state_dict()["weight"]  # static error: the dims and dtype are unknown from here on. Nothing checks
    print(trusted)
    for w in model.parameters():
        keep(w)  # static error: the dims and dtype are unknown from here on. Nothing checks it against


class Late(nn.Module):
    """mypy checks `__call__` a second time, once it knows the attributes."""

    def __call__(self) -> Stream:
        x.sum(*self.dims)  # static error: the dims are unknown
        return x + self.offset

    def __init__(self) -> None:
        self.dims = x.dims
        self.offset = load()  # static error: the dims and dtype are unknown


def precision(wide: NamedTensor[Float64, Seq]) -> None:
    wide * (ids * 0.1)  # static error: a * b: Float32 values go into a Float64 result
    wide * nt.where(wide > 0, 0.1, 0.2)  # static error: a * b: Float32 values go into a Float64 result
    wide + (ids - 0.5)  # static error: a + b: Float32 values
    wide + x.astype(BFloat16)  # static error: a + b: BFloat16 values
    nt.concat([wide, ids / 2], Seq)  # static error: concat(Seq): Float32 values
    wide.mask_fill(wide > 0, x.sum())  # static error: mask_fill(): Float32 values
    wide += x.sum()  # static error: a += b: Float32 values
    wide[Seq, 0] = x.sum()  # static error: x[Seq, _] = value: Float32 values
    nn.Linear(Seq(1), Embed(1))(wide)  # error: Linear(): the input is Float64, which is wider than the Float32 weights
    nn.Sequential(nn.LayerNorm(Embed(1))).astype(BFloat16)(x)  # error: LayerNorm(): the input is Float32, which is wider
    nn.Linear(Seq(1), Embed(1), dtype=Float64)(wide)
    wide * x.astype(Float64) * ids * 0.1
    print(wide.expand_as(x), wide < x, nt.broadcast(wide, x), nt.allclose(wide, ids / 2))


def scalars(mask: NamedTensor[Bool, Seq] | None, batch: NamedTensor[Int64, *B]) -> None:
    print(1 if x else 0)  # static error: a condition: the tensor has [Batch, Seq, Embed], so this works only if
    print(not mask)  # static error: a condition: the tensor has [Seq]
    print((x > 0) and True)  # static error: a condition
    assert x.sum() > 0 and x == x  # static error: a condition
    x.item()  # static error: item(): the tensor has [Batch, Seq, Embed]
    float(x)  # static error: float(x): the tensor has
    int(batch)  # static error: int(x): the tensor has [*B]
    math.sqrt(x)  # static error: math.sqrt(x)
    print(f"{x:.3f}")  # static error: {x:.3f}: the tensor has
    print("%s %.3f" % (x, x))  # noqa: UP031  # static error: %.3f: the tensor has
    max(x.sum(), x.sum()), min(x, x)  # static error: min(x, y): the tensor has
    if mask is not None and mask.any():
        print(f"{x.sum():.3f} {x}", x.sum().item(), float(x.mean()))


class Rotary(nn.Module):
    def __init__(self) -> None:
        self._speeds = nt.ones(Embed(1))


def converted(table: nn.Embedding[Seq, Embed]) -> None:
    nn.Embedding(Seq(1), Embed(1)).astype(BFloat16)
    table.astype(Float32)
    table.astype(BFloat16)  # static error: astype(BFloat16): module is still typed Float32
    Rotary().astype(BFloat16)
    Rotary().astype(Float64)  # static error: astype(Float64): module._speeds is still typed Float32


losses(Seq, [Seq], 0.5, 2, [1.0])
loose: nt.AnyTensor = ways_out(Seq, [1.0])
transforms(lambda c, i: (c, i), [abs])
nothing_is_lost()
weights(nn.LayerNorm(Embed(1)))
Late()()
shifted(1)
through(abs)
precision(nt.ones(Seq(1), dtype=Float64))
scalars(ids == 0, ids.rename(Seq, Batch))
converted(nn.Embedding(Seq(1), Embed(1)))
