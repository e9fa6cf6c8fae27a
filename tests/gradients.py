"""Check gradients against central differences, in Float64, with random output weights."""

import numpy as np

import namedtensor as nt

STEP = 1e-6


def results_of(value):
    """A function's result, which is one tensor or several, as a list."""
    return list(value) if isinstance(value, tuple | list) else [value]


def noise_like(x, source):
    values = source.standard_normal(tuple(map(int, x.shape)))
    return nt.tensor(values, *x.dims, dtype=x.dtype, device=x.device)


def leaf(x):
    return nt.tensor(x.numpy(), *x.dims, device=x.device, requires_grad=True)


def check_gradients(function, *inputs, order=2, rtol=1e-5, atol=1e-6):
    """Assert that `function`, of Float64 tensors, has the right gradients up to `order`.

    It returns a tensor or several. Each input is probed along a random direction, which any
    wrong element of its gradient would change. Both `backward` and `nt.grad` are checked.
    """
    assert inputs and all(x.dtype is nt.Float64 for x in inputs)
    source = np.random.default_rng(order)

    def outputs(*xs):
        return [y for y in results_of(function(*xs)) if issubclass(y.dtype, nt.Floating)]

    def objective(xs, weights):
        terms = [(y * weight).sum() for y, weight in zip(outputs(*xs), weights, strict=True)]
        # An input that the function ignores then has a gradient of zero, and not an error.
        return sum(terms) + sum((x * 0).sum() for x in xs)

    weights = [noise_like(y, source) for y in outputs(*map(leaf, inputs))]
    assert weights, "the function has no floating result"
    leaves = [leaf(x) for x in inputs]
    loss = objective(leaves, weights)
    gradients = nt.grad(loss, wrt=leaves)
    loss.backward()
    for at, (x, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        assert (
            (gradient.shape, gradient.dtype) == (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype)
        )
        np.testing.assert_allclose(x.grad.numpy(), gradient.numpy(), rtol=1e-9, atol=1e-11)
        direction = noise_like(x, source)
        ahead, behind = (
            objective([*leaves[:at], x + direction * step, *leaves[at + 1 :]], weights).item()
            for step in (STEP, -STEP)
        )
        np.testing.assert_allclose(
            (gradient * direction).sum().item(),
            (ahead - behind) / (2 * STEP),
            rtol=rtol,
            atol=atol,
            equal_nan=False,
            err_msg=f"the gradient of input {at}, with {order - 1} higher orders still to check",
        )
    if order > 1:

        def gradient_function(*both):
            xs, output_weights = both[: len(inputs)], both[len(inputs) :]
            return nt.grad(objective(xs, output_weights), wrt=xs)

        check_gradients(gradient_function, *inputs, *weights, order=order - 1, rtol=rtol, atol=atol)
