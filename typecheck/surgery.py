"""`nn.Layer`, the dtype of weights, and a reduction of one's own. All sizes are 2."""

from typing import Annotated, TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
from namedtensor import BFloat16, Dim, Float32, Float64, Floating, NamedTensor, nn


class Batch(Dim): ...


class Seq(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


class Heads(Dim): ...


class Rank(Dim): ...


B = TypeVarTuple("B")
T = TypeVar("T", bound=Floating)
In = TypeVar("In", bound=Dim | tuple[Dim, ...])
Out = TypeVar("Out", bound=Dim | tuple[Dim, ...])
embed, hidden, heads, rank = Embed(2), Hidden(2), Heads(2), Rank(2)
Stream = NamedTensor[Float32, Batch, Embed, Seq]
x = nt.randn(Batch(2), embed, Seq(2))


class LoRA(nn.Layer[In, Out]):
    def __init__(self, base: nn.Linear[In, Out, Floating], rank: Rank) -> None:
        super().__init__(base.inputs, base.outputs)
        self.base = base.freeze()
        self.down, self.up = nn.Linear(base.inputs, rank), nn.Linear(rank, base.outputs)

    def __call__(self, x: nt.AnyTensor) -> nt.AnyTensor:
        return self.base(x) + self.up(self.down(x))


class Doubled(nn.Linear[In, Out]):
    def __call__(self, x: nt.AnyTensor) -> nt.AnyTensor:
        return 2 * super().__call__(x)


class Model(nn.Module):
    def __init__(self) -> None:
        self.query: nn.Layer[Embed, tuple[Heads, Hidden]] = nn.Linear(embed, (heads, hidden))
        self.key = nn.Linear(embed, hidden)


model = Model()
assert isinstance(model.query, nn.Linear)
model.query = LoRA(model.query, rank)
model.key = Doubled(model.key.inputs, model.key.outputs)
assert_type(model.query(x), NamedTensor[Float32, Batch, Heads, Hidden, Seq])
assert_type(Doubled((embed, Seq(2)), hidden)(x), NamedTensor[Float32, Batch, Hidden])
assert_type(LoRA(nn.Linear(embed, hidden), rank)(x.astype(BFloat16)), NamedTensor[BFloat16, Batch, Hidden, Seq])
LoRA(nn.Linear(hidden, embed), rank)(x)  # error: LoRA(): the input has [Batch, Embed, Seq]. It needs Hidden
assert_type(nt.compile(LoRA(model.key, rank))(x), NamedTensor[Float32, Batch, Hidden, Seq])
Model().key = LoRA(model.key, rank)  # static error: Incompatible types in assignment
Model().query = LoRA(model.key, rank)  # static error: Argument 1 to "LoRA" has incompatible type


class Anywhere(nn.Module):
    @nt.by_name
    def __call__(self, x: NamedTensor[T, *B, Embed]) -> NamedTensor[T, *B, Embed]:
        return x


class Block(nn.Module):
    @nt.by_name
    def __call__(self, x: NamedTensor[Float32, Batch, Seq, Embed]) -> NamedTensor[Float32, Batch, Seq, Embed]:
        return x


class OnlyLast(nn.Module):
    def __call__(self, x: NamedTensor[T, *B, Embed]) -> NamedTensor[T, *B, Embed]:
        return x


layers: list[nn.Layer[Embed, Embed]] = [
    nn.Linear(embed, embed),
    nn.ReLU(),
    nn.Dropout(),
    nn.LayerNorm(embed),
    nn.BatchNorm(embed),
    nn.MaxPool2d(over=(Batch, Seq)),
    nn.Conv1d(embed, embed, Seq, 1),
    nn.MultiHeadAttention(embed, heads, Seq),
    nn.Sequential(nn.Linear(embed, hidden), lambda h: h.silu(), nn.Linear(hidden, embed)),
    nn.Sequential(NamedTensor.silu),
    nn.Sequential(nt.compile(nn.Linear(embed, embed))),
    Anywhere(),
    Block(),
    LoRA(nn.Linear(embed, embed), rank),
]
for layer in layers:
    assert_type(layer.eval()(x), Stream)
layers[0](x.sum(Embed))  # static error: Layer(): the input has [Batch, Seq]. It needs Embed
layers.append(
    OnlyLast()
)  # static error: Argument 1 to "append" of "list" has incompatible type "OnlyLast"; expected "Layer[Embed, Embed]". It is not sure
layers.append(nn.LayerNorm(hidden))  # static error: Argument 1 to "append"
layers.append(nn.Linear(embed, hidden))  # static error: Argument 2 to "Linear"
layers.append(nn.Conv1d(embed, hidden, Seq))  # static error: Argument 1 to "append"
layers.append(nn.Embedding(Seq(2), embed))  # static error: Argument 1 to "append"
layers.append(nn.Sequential(lambda h: h.permute(Embed, ...), nn.RMSNorm(embed)))  # static error: Argument 1 to "append"
widening: list[nn.Layer[Embed, Hidden]] = [nn.Conv1d(embed, hidden, Seq, 1), nn.Sequential(nn.Linear(embed, hidden), nn.ReLU())]
for each in widening:
    assert_type(each(x), NamedTensor[Float32, Batch, Hidden, Seq])
widening.append(nn.ReLU())  # static error: Argument 1 to "append"

ids = nt.arange(Batch(2))
table = nn.Embedding(Seq(2), embed, dtype=BFloat16)
assert_type(table(ids), NamedTensor[BFloat16, Batch, Embed])
assert_type(table.weight, NamedTensor[BFloat16, Seq, Embed])
assert_type(nn.Linear(embed, hidden, dtype=Float64).weight, NamedTensor[Float64, Hidden, Embed])
assert_type(nn.Conv1d(embed, hidden, Seq, dtype=Float64).weight, NamedTensor[Float64, Hidden, Embed, Seq])
assert_type(nn.RMSNorm(embed, dtype=BFloat16).weight, NamedTensor[BFloat16, Embed])
assert_type(nn.BatchNorm(embed, dtype=BFloat16).running_var, NamedTensor[Float32, Embed])
assert_type(nn.BatchNorm(embed, dtype=Float64).running_mean, NamedTensor[Float64, Embed])
assert_type(nn.MultiHeadAttention(embed, heads, Seq, dtype=Float64).out_proj.weight, NamedTensor[Float64, Embed, nt.Twin[Embed]])
assert_type(nn.Sequential(nn.Embedding(Seq(2), embed), nn.ReLU()).astype(Float64)(ids), NamedTensor[Float64, Batch, Embed])
assert_type(nn.GRU(embed, hidden, Seq, dtype=Float64)(x.astype(Float64))[0], NamedTensor[Float64, Batch, Hidden, Seq])
wide: nn.Linear[Embed, Hidden, Float64] = nn.Linear(embed, hidden)  # static error: Incompatible types in assignment


@nt.operation
def rms(x: nt.AnyTensor, *dims: nt.DimsLike) -> Annotated[nt.AnyTensor, nt.rules.average]:
    return (x * x).mean(*dims).sqrt()


assert_type(rms(x, (Batch, Seq)), NamedTensor[Float32, Embed])
assert_type(rms(x, Seq(2), Batch), NamedTensor[Float32, Embed])
assert_type(rms(x), NamedTensor[Float32])
rms(x, (Batch, Hidden))  # error: rms((Batch, Hidden)): the tensor has [Batch, Embed, Seq]
rms(x, Seq(3))  # run-time error: mean(Seq): the tensor has
