"""The special functions hold the accuracy that the manual states, in NumPy and generated code."""

import math

import mpmath
import numpy as np
import pytest
from scipy import special

import namedtensor as nt
from tests.dims import Sample
from tests.gradients import check_gradients

DTYPES = [np.float32, np.float64]
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 1.5, 2.5, 3, math.inf, -math.inf, math.nan]


def spread(dtype, count):
    """Numbers of every size and sign, with more near 0, near 1, and where `exp` overflows."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    top = math.log(info.max)
    sizes = [
        np.exp(random.uniform(math.log(info.smallest_subnormal), top, count)),
        1 + np.exp(random.uniform(math.log(info.eps), 0, count)) * random.choice([-1, 1], count),
        random.uniform(top - 1, top + 1, count // 4),
        *(random.uniform(0, scale, count) for scale in (1, 4, 30)),
    ]
    x = np.concatenate(sizes)
    return (x * random.choice([-1, 1], x.size)).astype(dtype)


def both_ways(function, *arrays):
    """The results of NumPy's kernels, which small tensors get, and of generated code."""
    parts = [np.array_split(x, 1 + x.size // 200) for x in arrays]
    small = [function(*(nt.tensor(x, Sample) for x in xs)) for xs in zip(*parts, strict=True)]
    fused = nt.compile(function)(*(nt.tensor(x, Sample) for x in arrays))
    return np.concatenate([x.numpy() for x in small]), fused.numpy()


def worst_ulp(found, exact, least=0.0):
    """The largest error, in ulp of the exact value or of `least`. What is not finite must agree."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(found[~finite], rounded[~finite])
        ulp = np.spacing(np.maximum(abs(rounded), np.asarray(least, found.dtype)))
        return (abs(found - exact) / ulp)[finite].max()


def exactly(function, x):
    with mpmath.workdps(30):
        return np.array([np.longdouble(str(function(mpmath.mpf(float(each))))) for each in x])


ELEMENTARY = {
    **{name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: name for name in ("sinh", "cosh", "log2", "log10", "hypot")},
    "atan2": "arctan2",
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_are_within_four_ulp(name, dtype):
    x = np.append(spread(dtype, 8000), np.array(EDGES, dtype))
    arrays = [x]
    if hasattr(nt, name):
        pairs = np.array(np.meshgrid(EDGES, EDGES), dtype).reshape(2, -1)
        arrays = np.hstack([[x, np.roll(x, 1)], [x, x * dtype(0.7)], pairs])
    function = getattr(nt, name, None) or getattr(nt.NamedTensor, name)
    found = nt.compile(function)(*(nt.tensor(x, Sample) for x in arrays)).numpy()
    with np.errstate(all="ignore"):
        exact = getattr(np, ELEMENTARY[name])(*(x.astype(np.longdouble) for x in arrays))
    assert worst_ulp(found, exact) <= 4
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_logarithms_of_powers_of_the_base_are_whole(dtype):
    for function, base, powers in (
        (nt.NamedTensor.log2, 2.0, np.arange(-140, 128)),
        (nt.NamedTensor.log10, 10.0, np.arange(11)),
    ):
        found = nt.compile(function)(nt.tensor((base**powers).astype(dtype), Sample))
        assert found.tolist() == powers.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "exact"),
    [("lgamma", mpmath.loggamma), ("digamma", mpmath.digamma), ("erfinv", mpmath.erfinv)],
)
def test_relative_error_holds_in_the_tails_and_at_the_roots(name, exact, dtype):
    x = abs(spread(dtype, 40 if name == "erfinv" else 200))
    roots = np.add.outer([1.4616321449683623, 2], np.arange(-3, 4) * np.finfo(dtype).eps * 2)
    x = np.append(x, [*roots.flat, 1 - np.finfo(dtype).epsneg, 0.5, 1.5, 2.5, 3]).astype(dtype)
    x = x[x < 1] if name == "erfinv" else x
    expected = exactly(exact, x)
    for found in both_ways(getattr(nt.NamedTensor, name), x):
        assert worst_ulp(found, expected) <= 8


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_reflected_arguments_lose_digits_only_near_a_root(dtype):
    x = -abs(spread(dtype, 150))
    x = x[x != np.rint(x)]
    for function, exact, least in (
        (nt.NamedTensor.lgamma, lambda x: mpmath.loggamma(x).real, special.gammaln(2 - x) + 2),
        (nt.NamedTensor.digamma, mpmath.digamma, np.log(2 - x) + 2),
    ):
        expected = exactly(exact, x)
        for found in both_ways(function, x):
            assert worst_ulp(found, expected, least) <= 8


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfinv"])
def test_poles_and_edges(name):
    x = np.array(EDGES)
    expected = getattr(special, name.replace("lgamma", "gammaln"))(x)
    expected = np.where(np.isinf(x), math.inf, expected) if name == "lgamma" else expected
    for found in both_ways(getattr(nt.NamedTensor, name), x):
        np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_derivatives_of_digamma(dtype):
    values = np.array([1e-4, 0.3, 1, 2.7, 9, 40, 1e6, -0.3, -2.6, -30.2], dtype)
    x = nt.tensor(values, Sample, requires_grad=True)
    y = x.digamma()
    for order in range(1, 5):
        y = nt.grad(y.sum(), wrt=x)
        expected = exactly(lambda x, order=order: mpmath.polygamma(order, x), values)
        assert worst_ulp(y.numpy(), expected) <= 32


def test_slopes_survive_where_squares_would_not():
    def slope(function, at):
        x = nt.tensor(at, requires_grad=True)
        return nt.grad(function(x), wrt=x).item()

    assert slope(nt.NamedTensor.asinh, 1e30) == pytest.approx(1e-30, rel=1e-6, abs=0)
    assert slope(nt.NamedTensor.acosh, 1e30) == pytest.approx(1e-30, rel=1e-6, abs=0)
    assert slope(lambda y: nt.atan2(y, 1e-30), 1e-30) == pytest.approx(5e29)
    assert slope(lambda x: nt.hypot(x, 4e30), 3e30) == pytest.approx(0.6)
    assert slope(lambda x: nt.hypot(x, 0) + nt.atan2(x, 0), 0.0) == 0
    assert slope(lambda x: nt.logaddexp(x, -math.inf), -math.inf) == 0.5
    assert slope(lambda x: nt.logaddexp(x, 1e30), 1e30) == 0.5
    assert slope(lambda y: nt.xlogy(0, y), 0.0) == 0
    assert slope(lambda x: nt.xlogy(x, math.e), 0.0) == pytest.approx(1)


def test_logaddexp_has_its_curvature_at_a_tie():
    x = nt.tensor(np.array([0.0, 3.0]), Sample)
    check_gradients(nt.logaddexp, x, x.clone(), order=3)


@pytest.mark.parametrize("dtype", [nt.Float16, nt.BFloat16, nt.Float32, nt.Float64])
def test_nan_to_num_defaults_to_the_ends_of_the_dtype(dtype):
    import ml_dtypes

    x = nt.tensor([math.nan, math.inf, -math.inf, 1], Sample, dtype=dtype)
    top = float(ml_dtypes.finfo(x.numpy().dtype).max)
    assert x.nan_to_num().tolist() == [0, top, -top, 1]


@pytest.mark.parametrize("wrap", [lambda f: f, nt.compile])
def test_shifts_past_the_width_and_by_negative_counts(wrap):
    x, count = nt.tensor([-5, 5], Sample, dtype=nt.Int8), nt.tensor(8, dtype=nt.Int8)
    shifts = wrap(lambda x, count: (x << count, x >> count))
    assert [y.tolist() for y in shifts(x, count)] == [[0, 0], [-1, 0]]
    with pytest.raises(ValueError, match="negative count"):
        shifts(x, -count)
