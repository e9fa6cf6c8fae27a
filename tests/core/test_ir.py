"""A primitive with several outputs, through the interpreter, the compiler, the VJP and vmap."""

import numpy as np
import pytest

from namedtensor.compiler.eager import ENGINE
from namedtensor.compiler.pipeline import compile_graph
from namedtensor.core.autograd.vjp import vjp_of
from namedtensor.core.batching import batched
from namedtensor.core.function import Function
from namedtensor.core.interpreter import interpret
from namedtensor.core.ir import ArraySpec, Primitive, Several
from namedtensor.core.primitives.casts import cast
from namedtensor.core.primitives.sorting import sort
from namedtensor.dtypes import Float64, Int64

CALLS = []
X = np.array([-0.5, 2.0, 1.0])
SPEC = ArraySpec(X.shape, Float64, "cpu")


def kernel(x):
    CALLS.append(x)
    return (x > 0).astype(np.int64), np.sin(x), np.cos(x)


def vjp(grads, out, x):
    _, sine, cosine = out.outputs
    return grads[1] * cosine - grads[2] * sine


def parts(x, primitive):
    return Several(primitive, (x,), (), [x.spec._replace(dtype=Int64), x.spec, x.spec])


def batch(node, operands, n):
    return parts(operands[0].expr, node.primitive)


def traced(rule=None):
    primitive = Primitive("parts", lambda backend, expr: kernel, vjp, rule)

    def body(x):
        # The sort cannot be compiled, so the outputs are wanted in different stages.
        positive, sine, cosine = parts(x, primitive).outputs
        return sort(sine * 2, 0) + cosine * cast(positive, Float64)

    CALLS.clear()
    return Function.trace("body", body, (SPEC,), ENGINE)


def expected(x):
    return np.sort(np.sin(x) * 2) + np.cos(x) * (x > 0)


@pytest.mark.parametrize("build", [interpret, lambda graph: compile_graph(graph).run])
def test_the_kernel_runs_once_for_all_its_outputs(build):
    np.testing.assert_allclose(build(traced().graph)(X), expected(X))
    assert len(CALLS) == 1


@pytest.mark.parametrize("remat", [False, True])
def test_the_vjp_is_given_a_gradient_for_each_output(remat):
    found = vjp_of(function := traced(), 1, remat)
    outputs = interpret((found.forward or function).graph)(X)
    known = [X, *([outputs] if remat else outputs)]
    grad = interpret(found.backward.graph)(*[known[i] for i in found.saved], np.ones(3))
    np.testing.assert_allclose(grad, 2 * np.cos(X) - np.sin(X) * (X > 0))
    assert len(CALLS) == 1 + remat


@pytest.mark.parametrize(("rule", "calls"), [(batch, 1), (None, 2)])
def test_batching_with_and_without_a_rule(rule, calls):
    examples = np.stack([X, X - 1.5])
    results = interpret(batched(traced(rule), (True,), 2).graph)(examples)
    np.testing.assert_allclose(results, expected(examples))
    assert len(CALLS) == calls
