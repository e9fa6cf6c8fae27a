"""Users' own operations and gradients, Jacobians, and finding the source of a NaN."""

from typing import Annotated

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Float32, Float64, Twin, rules
from tests.dims import Batch, Embed, Hidden, Seq

WRAPS = [lambda f: f, nt.compile]


def vector(*values, device="cpu"):
    return nt.tensor(values, Embed, dtype=Float64, device=device, requires_grad=True)


def test_an_operation_is_checked_before_its_body_and_held_to_its_rule_after():
    calls = []

    @nt.operation
    def reduce(x, dim, *, body) -> Annotated[nt.AnyTensor, rules.extreme]:
        calls.append(dim)
        return body(x)

    x = nt.randn(Batch(2), Seq(3), Embed(4), requires_grad=True)
    y = reduce(dim=Seq, x=x, body=lambda x: x.sum(Seq).T)
    assert y.dims == (Batch, Embed) and y.tolist() == x.sum(Seq).tolist() and y.requires_grad
    with pytest.raises(nt.DimError, match=r"^reduce\(Hidden\): the tensor has"):
        reduce(x, Hidden, body=None)
    assert calls == [Seq]
    with pytest.raises(nt.DimError, match=r"returns \[Batch, Seq\], but the rule extreme promises"):
        reduce(x, Seq, body=lambda x: x.sum(Embed))
    with pytest.raises(nt.DTypeError, match=r"returns Int64.*promises Float32"):
        reduce(x, Seq, body=lambda x: x.argmax(Seq))
    with pytest.raises(nt.DimError, match="returns an array without names"):
        reduce(x, Seq, body=lambda x: x.numpy())
    with pytest.raises(TypeError, match="names no rule"):
        nt.operation(lambda x: x)(x)


@nt.custom_grad(lambda grad, out, x, rate=None: grad * out * rate)
def opaque_exp(x, rate=2.0):
    return nt.tensor(np.exp(rate * x.numpy()), *x.dims, device=x.device)


@pytest.mark.parametrize("wrap", WRAPS)
def test_a_custom_gradient_holds_to_any_order(wrap, device):
    @wrap
    def derivatives(x):
        first = nt.grad(opaque_exp(x).sum(), wrt=x)
        second = nt.grad(first.sum(), wrt=x)
        second.sum().backward()
        return first, second, x.grad

    for order, found in enumerate(derivatives(vector(0.0, 1.0, device=device)), 1):
        np.testing.assert_allclose(found.numpy(), 2**order * np.exp([0, 2]))


@pytest.mark.parametrize("wrap", [*WRAPS, nt.compile(frozen=True)])
def test_a_custom_gradient_is_aligned_by_name_and_sees_the_old_values(wrap):
    @nt.custom_grad(lambda grad, out, a, b, c: ((grad * b).T * 10, None, grad))
    def product(a, b, c):
        return a * b + c

    @wrap
    def step(a, b):
        b = b.clone()
        y = product(a, c=a, b=b)
        b += 100
        y.sum().backward()

    for value in (1.0, 2.0):
        a, b = (nt.full(value, Batch(1), Seq(2), requires_grad=True) for _ in range(2))
        step(a, b)
        assert (a.grad.tolist(), b.grad) == ([[10 * value + 1] * 2], None)


def test_no_gradient_is_lost_or_misshapen():
    x, w = vector(1.0, 2.0), vector(3.0, 4.0)
    with pytest.raises(nt.GradientError, match="is not an argument"):
        nt.custom_grad(lambda grad, out, x: grad)(lambda x: x * w)(x)
    for gradient, error in [
        (lambda grad, out, x: grad.sum(), nt.DimError),
        (lambda grad, out, x: grad[Embed, :1], nt.SizeError),
        (lambda grad, out, x: (grad, grad), nt.GradientError),
    ]:
        with pytest.raises(error, match="the gradient of <lambda>"):
            nt.custom_grad(gradient)(lambda x: x * 2)(x).sum().backward()
    assert x.grad is None


@pytest.mark.parametrize("wrap", [*WRAPS, nt.compile(frozen=True)])
def test_jacobian_and_hessian_match_pytorch(wrap, device):
    torch = pytest.importorskip("torch")
    w = nt.randn(Embed(3), Hidden(4), dtype=Float64, device=device)
    x = nt.randn(Batch(2), Embed(3), dtype=Float64, device=device, requires_grad=True)

    @wrap
    def both(x):
        y = (x @ w).softmax(Hidden)
        return nt.jacobian(y, wrt=x), nt.jacobian(nt.jacobian((y**2).sum(), wrt=x), wrt=x)

    def theirs(x):
        return (x @ torch.tensor(w.numpy())).softmax(1)

    (first, second), t = both(x), torch.tensor(x.numpy())
    assert first.dims == (Batch, Hidden, Twin[Batch], Embed)
    assert second.dims == (Batch, Embed, Twin[Batch], Twin[Embed])
    jacobian = torch.autograd.functional.jacobian(theirs, t)
    np.testing.assert_allclose(first.numpy(), jacobian, atol=1e-12)
    hessian = torch.autograd.functional.hessian(lambda x: (theirs(x) ** 2).sum(), t)
    np.testing.assert_allclose(second.numpy(), hessian, atol=1e-12)
    assert x.grad is None


def test_jacobian_edge_cases():
    x = vector(1.0, 2.0)
    assert not nt.jacobian(nt.jacobian(x * 3, wrt=x), wrt=x).numpy().any()
    reads = nt.custom_grad(lambda grad, out, x: nt.tensor(grad.numpy() * 5, Embed))(lambda x: x)
    assert nt.jacobian(reads(x), wrt=x).tolist() == [[5, 0], [0, 5]]
    assert nt.jacobian(x.astype(Float32)[Embed, :0], wrt=x).shape == (Embed(0), Twin[Embed](2))
    with pytest.raises(nt.GradientError, match=r"^jacobian\(\): .*not computed from"):
        nt.jacobian(x * 2, wrt=vector(1.0))


def faulty(x):
    shifted = x - 1
    return shifted.log().sum()


def faulty_gradient(x):
    squares = (x * x).sum()
    length = squares.sqrt()
    return length * 2


@pytest.mark.parametrize(
    "wrap", [*WRAPS, lambda f: lambda x: nt.vmap(f, x.expand(Batch(2)), over=Batch).sum()]
)
@pytest.mark.parametrize(
    "differentiate", [lambda y, x: y.backward(), lambda y, x: nt.grad(y, wrt=x)]
)
def test_an_anomaly_is_traced_to_its_line(wrap, differentiate, device):
    x = vector(0.0, 0.0, device=device)
    forward = r"(?s)^log\(\) made a NaN.*test_custom.py:\d+\n +return shifted.log"
    with pytest.raises(nt.AnomalyError, match=forward), nt.detect_anomaly():
        wrap(faulty)(x)
    backward = r"(?s)backward of a \* b made a NaN from an infinity.*squares = .*asked for"
    with pytest.raises(nt.AnomalyError, match=backward), nt.detect_anomaly():
        differentiate(wrap(faulty_gradient)(x), x)
    assert x.grad is None and np.isnan(faulty(x).item())


def test_detecting_inside_other_transforms_and_without_false_alarms():
    x, checked = vector(0.0, 0.0), nt.detect_anomaly()(faulty)
    for call in (lambda: nt.compile(checked)(x), lambda: nt.vmap(checked, x, over=Embed)):
        with pytest.raises(nt.AnomalyError, match="log"):
            call()
    with nt.detect_anomaly():
        (x - np.inf).softmax(Embed).sum().backward()
        nt.tensor([np.nan], Embed) + 1
    assert x.grad.tolist() == [0, 0]


def test_a_gradient_from_numpy_refuses_a_second_order_that_would_be_wrong():
    @nt.custom_grad(lambda grad, out, x: grad * nt.tensor(np.cos(x.numpy())))
    def sine(x):
        return nt.tensor(np.sin(x.numpy()))

    x = nt.tensor(2.0, requires_grad=True)
    slope = nt.grad(sine(x) * x, wrt=x)
    assert slope.item() == pytest.approx(2 * np.cos(2) + np.sin(2))
    with pytest.raises(nt.GradientError, match="reads values"):
        nt.grad(slope, wrt=x)


def test_an_unused_or_frozen_tensor_is_named_or_given_zeros():
    used, unused = (nt.ones(Batch(2), requires_grad=True) for _ in range(2))
    frozen = nt.nn.RMSNorm(Batch(2)).freeze().weight
    loss = (used * frozen * 3).sum()
    for other, words in [
        (unused, "not computed from wrt.1.. .*unused="),
        (frozen, "wrt.1. is froz"),
    ]:
        with pytest.raises(nt.GradientError, match=words):
            nt.grad(loss, wrt=[used, other])
    grads = nt.grad(loss, wrt=[used, unused, frozen], unused="zeros")
    assert [x.tolist() for x in grads] == [[3, 3], [0, 0], [0, 0]]
    with pytest.raises(ValueError, match="unused is 'none'"):
        nt.grad(loss, wrt=used, unused="none")
