"""`nt.grad` over containers and modules, `nt.value_and_grad` and `nt.jvp`."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import nn
from tests.dims import Batch, Embed, Hidden, Seq

MODES = {"eager": lambda f: f, "compiled": nt.compile, "frozen": nt.compile(frozen=True)}
modes = pytest.mark.parametrize("wrap", MODES.values(), ids=MODES)


class Pair(NamedTuple):
    a: object
    b: object


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: object
    inner: object
    name: str = "kept"


def leaf(value):
    return nt.tensor(value, requires_grad=True)


def vector(*values, device="cpu"):
    return nt.tensor(values, Embed, dtype=nt.Float64, device=device)


def test_a_gradient_is_laid_out_as_wrt_is():
    a, b, c = leaf(2.0), leaf(3.0), leaf(5.0)
    found = nt.grad(a * b * c, wrt={"all": Settings(a, Pair(b, [c]))})["all"]
    assert (found.scale.item(), found.inner.a.item(), found.inner.b[0].item()) == (15, 10, 6)
    assert found.name == "kept"


@pytest.mark.parametrize(
    ("wrt", "message"),
    [
        (lambda a: {"k": Settings(a, Pair(a, leaf(1.0)))}, "not computed from wrt['k'].inner.b"),
        (lambda a: Settings(a, 0.5), "wrt.inner is a float, and only tensors"),
        (lambda a: [a, np.ones(2)], "wrt[1] is an array without names"),
        (lambda a: 3, "wrt is an int, which holds no tensor"),
        (lambda a: nn.Linear(Embed(2), Hidden(2)), "not computed from wrt.weight"),
    ],
)
def test_an_error_names_the_part_of_wrt(wrt, message):
    a = leaf(2.0)
    with pytest.raises(nt.GradientError, match=re.escape(message)):
        nt.grad(a * a, wrt=wrt(a))


@modes
def test_a_modules_gradient_is_a_module(wrap, device):
    layers = nn.Linear(Embed(3), Hidden(4)), nn.BatchNorm(Hidden(4)), nn.Linear(Hidden(4), Embed(3))
    model, x = nn.Sequential(*layers).to(device), nt.randn(Batch(5), Embed(3), device=device)
    layers[1].freeze()

    def loss(model, x):
        return model(x).tanh().sum()

    @wrap
    def step(x):
        grads = nt.value_and_grad(loss)(model, x)[1]
        assert type(grads) is nn.Sequential and grads[1].running_mean is layers[1].running_mean
        return {key: grad.detach() for key, grad in grads.named_parameters()}

    grads = step(x)
    assert all(weight.grad is None for weight in model.parameters())
    loss(model, x).backward()
    assert [*grads] == [key for key, _ in model.named_parameters()]
    for key, weight in model.named_parameters():
        expected = nt.zeros_like(weight) if weight.grad is None else weight.grad
        np.testing.assert_allclose(grads[key].numpy(), expected.numpy(), atol=1e-5)


@modes
def test_descent_keeps_no_tape(wrap, device):
    step = wrap(nt.value_and_grad(lambda x, goal: (((x - goal) ** 2).sum(), {"at": x * 1})))
    x, goal = vector(0, 0, device=device), vector(1, 2, device=device)
    for _ in range(3):
        (loss, extra), slope = step(x, goal=goal)
        assert extra["at"].tolist() == x.tolist()
        x = x - 0.25 * slope
        assert not (x.requires_grad or loss.requires_grad or extra["at"].requires_grad)
    assert x.tolist() == [0.875, 1.75]


def test_they_work_inside_no_grad():
    x = leaf(3.0)
    with nt.no_grad():
        found = [*nt.value_and_grad(lambda x: x * x)(x), *nt.jvp(lambda x: x * x, x, x)]
        assert not (x * x).requires_grad
    assert [(y.item(), y.requires_grad) for y in found] == [(n, False) for n in (9, 6, 9, 18)]


def test_an_argument_is_told_apart_from_itself_in_a_closure():
    def slope(function, at):
        return nt.value_and_grad(function)(at)[1]

    def forward(function, at):
        return nt.jvp(function, at, nt.ones())[1]

    for outer in (slope, forward):
        for inner in (slope, forward):
            nested = outer(lambda x: x * inner(lambda y: x * y * y, x), nt.tensor(3.0))  # noqa: B023
            assert nested.item() == 54


def test_a_gradient_flows_on_to_the_argument_the_tangent_and_a_closure():
    x, tangent, scale = leaf(2.0), leaf(3.0), leaf(5.0)
    slope = nt.jvp(lambda x: scale * x**3, x, tangent)[1]
    assert [y.item() for y in nt.grad(slope, wrt=[x, tangent, scale])] == [180, 60, 36]
    nt.value_and_grad(lambda x: scale * x**3)(nt.tensor(2.0))[1].backward()
    assert scale.grad.item() == 12


@modes
def test_a_hessian_times_each_of_a_batch_of_vectors(wrap, device):
    def slope(x):
        return nt.value_and_grad(lambda x: (x**3).sum() + x.prod())(x)[1]

    products = wrap(lambda x, vs: nt.vmap(lambda v: nt.jvp(slope, x, v)[1], vs, over=Batch))
    vs = nt.eye(Batch(2), Embed(2), dtype=nt.Float64, device=device)
    for n in (1, 2):
        assert products(vector(n, 3, device=device), vs).tolist() == [[6 * n, 1], [1, 18]]


@pytest.mark.parametrize("frozen", [False, True])
def test_forward_mode_through_a_scan_and_inside_one(frozen, device):
    def grown(rate):
        return nt.scan(lambda x, _: (x * rate, x), rate, nt.zeros(Seq(40)), over=Seq, frozen=frozen)

    one = nt.ones(device=device)
    last, every = nt.jvp(grown, one, one)[1]
    assert (last.item(), every.tolist()) == (41, [*range(1, 41)])

    def newton(x):
        y, slope = nt.jvp(lambda x: x * x - 2, x, one)
        return x - y / slope, None

    assert nt.scan(newton, one, over=Seq(40), frozen=frozen)[0].item() == pytest.approx(2**0.5)


def test_a_tangent_is_aligned_by_name_and_every_result_has_one():
    x, tangent = nt.ones(Batch(2), Embed(2)), nt.tensor([[1.0, 2.0], [3.0, 4.0]], Embed, Batch)

    def function(x):
        return {"twice": (x, x), "fixed": x.detach(), "flags": x > 0, "name": "kept"}

    slopes = nt.jvp(function, x, tangent)[1]
    assert [y.tolist() for y in slopes["twice"]] == [[[1, 3], [2, 4]]] * 2
    assert not (slopes["fixed"].any() or slopes["flags"].any()) and slopes["name"] == "kept"


def test_what_where_discards_does_not_reach_a_tangent():
    slope = nt.jvp(lambda x: nt.where(x > 0, x.sqrt(), x), vector(-1, 4), vector(1, 1))[1]
    assert slope.tolist() == [1, 0.25]


def test_forward_mode_along_a_modules_parameters():
    model, x = nn.Linear(Embed(2), Hidden(3)), nt.randn(Embed(2))
    tangent = nn.Linear(Embed(2), Hidden(3))
    slope = nt.jvp(lambda model: model(x), model, tangent)[1]
    np.testing.assert_allclose(slope.detach().numpy(), tangent(x).detach().numpy(), atol=1e-6)


@nt.custom_grad(lambda grad, out, x: nt.tensor(grad.numpy() * 2, *x.dims))
def doubled_outside(x):
    return x * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nt.jvp(abs, x, nt.ones(Seq(2))), nt.DimError, "the tangent has [Seq]"),
        (lambda x: nt.jvp(abs, x, nt.ones(Embed(3))), nt.SizeError, "jvp(): Embed has two"),
        (lambda x: nt.jvp(sum, [x, x], [x]), nt.GradientError, "only one of them has x[1]"),
        (lambda x: nt.jvp(abs, nt.arange(Seq(2)), x), nt.DTypeError, "`x` is Int64"),
        (lambda x: nt.jvp(doubled_outside, x, x), nt.GradientError, "reads values"),
        (lambda x: nt.jvp(x, x, x), TypeError, "expected a function"),
        (lambda x: nt.jvp(lambda x: x.add_(1), x, x), nt.WriteError, "view"),
        (lambda x: nt.value_and_grad(abs)(x), nt.DimError, "the function returns [Embed]"),
        (lambda x: nt.value_and_grad(abs)(2.0), nt.GradientError, "x is a float"),
        (lambda x: nt.value_and_grad(lambda x: 1.0)(x), nt.DimError, "expected a named tensor"),
    ],
)
def test_bad_input(call, error, message):
    x = vector(1, 2)
    with pytest.raises(error, match=re.escape(message)):
        call(x)
    assert x.tolist() == [1, 2]


class Gain(nn.Module):
    def __init__(self, value):
        self.gain = nn.parameter(nt.tensor(value))

    def __call__(self, x):
        return self.gain * x


def test_what_a_module_computed_before_the_call_is_a_constant():
    model = Gain(2.0)
    state = model(3.0)
    slope = nt.value_and_grad(lambda m, x: m(x))(model, state)[1].gain
    assert slope.item() == nt.jvp(lambda m: m(state), model, Gain(1.0))[1].item() == 6
    assert (
        nt.grad(slope, wrt=model).gain.item() == 3
    )  # From outside, the state still depends on it.


@modes
def test_a_hessian_of_a_module_times_a_vector(wrap):
    model, direction = Gain(2.0), Gain(5.0)

    @wrap
    def product():
        slopes = nt.value_and_grad(lambda m: m(1.0) ** 3)
        with nt.no_grad():
            return [x.gain for x in nt.jvp(lambda m: slopes(m)[1], model, direction)]

    assert [(x.item(), x.requires_grad) for x in product()] == [(12, False), (60, False)]


def test_nothing_passes_for_its_own_derivative():
    model, x = Gain(2.0), leaf(3.0)
    with pytest.raises(nt.GradientError, match="the result is a float"):
        nt.jvp(lambda x: x.item(), x, x)
    with pytest.raises(nt.GradientError, match=re.escape("wrt[0] only wraps a module")):
        nt.grad(model(x), wrt=(nt.compile(model), x))
    with pytest.raises(nt.GradientError, match="every parameter of x is frozen"):
        nt.jvp(lambda m: m(x), model.freeze(), Gain(1.0))
