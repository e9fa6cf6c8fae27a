"""`nn.Layer` and `dtype=` at run time. What mypy makes of them is in `typecheck/surgery.py`."""

import copy
import pickle

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import BFloat16, DimError, DTypeError, Float32, Float64, Int64, nn
from namedtensor.names import Batch, Embed, Head, Heads, Hidden, Seq


class Adapter(nn.Layer):
    def __init__(self, base):
        super().__init__(base.inputs, base.outputs)
        self.base, self.extra = base.freeze(), nn.Linear(base.inputs, base.outputs)

    def __call__(self, x):
        return (self.base(x) + self.extra(x)).permute(..., Batch)


def test_a_layer_of_your_own_has_the_promised_order_however_it_is_run():
    base = nn.Linear(Embed(3), (Heads(2), Head(4)))
    layer, x = Adapter(base), nt.randn(Batch(2), Embed(3), Seq(5))
    expected = base(x) + layer.extra(x)
    for each in (layer, nt.compile(layer), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert each(x).dims == (Batch, Heads, Head, Seq)
        assert nt.allclose(each(x), expected, atol=1e-5)
    assert nt.allclose(nt.vmap(layer, x, over=Seq), expected, atol=1e-5)
    layer(x=x).sum().backward()
    assert base.weight.grad is None
    assert layer.extra.weight.grad is not None


def test_a_body_that_breaks_the_promise_is_refused():
    class Idle(nn.Layer):
        def __call__(self, x):
            return x

    with pytest.raises(DimError, match=r"Idle.*the body returns \[Embed\].*promises \[Hidden\]"):
        Idle(Embed, Hidden)(nt.ones(Embed(2)))


def test_a_layer_must_say_what_it_replaces():
    class Forgetful(nn.Layer):
        def __init__(self): ...

        def __call__(self, x):
            return x

    with pytest.raises(TypeError, match=r"super\(\).__init__\(inputs, outputs\)"):
        Forgetful()(nt.ones(Embed(2)))


def test_a_subclass_of_linear_is_held_only_if_mypy_infers_its_result():
    class Free(nn.Linear):
        def __call__(self, x):
            return super().__call__(x).sum()

    class Held(nn.Linear):
        def __call__(self, x: nt.AnyTensor) -> nt.AnyTensor:
            return super().__call__(x).sum()

    assert Free(Embed(2), Hidden(3))(nt.ones(Embed(2))).dims == ()
    with pytest.raises(DimError, match="promises"):
        Held(Embed(2), Hidden(3))(nt.ones(Embed(2)))


def test_inputs_and_outputs_follow_the_weight():
    layer = nn.Linear((Embed(2), Seq(3)), Embed(4), bias=False)
    assert repr((layer.inputs, layer.outputs)) == "((Embed(2), Seq(3)), Embed(4))"
    layer.weight = nn.parameter(layer.weight[Embed, :1])
    assert repr(layer.outputs) == "Embed(1)"


BUILDERS = {
    "Linear": lambda **dtype: nn.Linear(Embed(4), Hidden(2), **dtype),
    "Embedding": lambda **dtype: nn.Embedding(Seq(3), Embed(4), **dtype),
    "Conv1d": lambda **dtype: nn.Conv1d(Embed(4), Hidden(2), Seq, **dtype),
    "Conv2d": lambda **dtype: nn.Conv2d(Embed(4), Hidden(2), (Seq, Head), **dtype),
    "LayerNorm": lambda **dtype: nn.LayerNorm(Embed(4), **dtype),
    "RMSNorm": lambda **dtype: nn.RMSNorm(Embed(4), **dtype),
    "BatchNorm": lambda **dtype: nn.BatchNorm(Embed(4), **dtype),
    "MultiHeadAttention": lambda **dtype: nn.MultiHeadAttention(Embed(4), Heads(2), Seq, **dtype),
    "GRU": lambda **dtype: nn.GRU(Embed(4), Hidden(2), Seq, **dtype),
    "LSTM": lambda **dtype: nn.LSTM(Embed(4), Hidden(2), Seq, **dtype),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_dtype_gives_what_astype_would(name):
    for dtype in (BFloat16, Float64):
        nt.seed(0)
        built = BUILDERS[name](dtype=dtype).state_dict()
        nt.seed(0)
        converted = BUILDERS[name]().astype(dtype).state_dict()
        assert built.keys() == converted.keys()
        for key, x in built.items():
            assert x.dtype is converted[key].dtype
            np.testing.assert_array_equal(*(y.astype(Float32).numpy() for y in (x, converted[key])))
    with pytest.raises(DTypeError, match=f"{name}.*Pass a floating one"):
        BUILDERS[name](dtype=Int64)
