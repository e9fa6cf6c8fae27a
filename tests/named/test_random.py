"""Each distribution fits SciPy's, and a seed reproduces its stream."""

import math

import numpy as np
import pytest
from scipy import special, stats

import namedtensor as nt
from namedtensor import distributions as d
from tests.dims import Batch, Sample, Vocab

N = Sample(20_000)
LEAST_P = 1e-3

CONTINUOUS = [
    (d.Uniform(low=-2, high=3), stats.uniform(-2, 5)),
    (d.Normal(mean=1, std=2), stats.norm(1, 2)),
    (d.Beta(a=0.7, b=3), stats.beta(0.7, 3)),
    (d.Beta(a=0.3, b=0.6), stats.beta(0.3, 0.6)),
    (d.StudentT(df=2.5, loc=1, scale=2), stats.t(2.5, 1, 2)),
    (d.Laplace(loc=-1, scale=3), stats.laplace(-1, 3)),
    (d.ChiSquare(df=3), stats.chi2(3)),
    (d.Exponential(rate=4), stats.expon(scale=0.25)),
    (d.Gamma(shape=0.5, scale=3), stats.gamma(0.5, scale=3)),
    (d.Gumbel(loc=1, scale=2), stats.gumbel_r(1, 2)),
    (d.LogNormal(mean=0.5, std=0.75), stats.lognorm(0.75, scale=math.exp(0.5))),
    (d.Pareto(shape=3, scale=2), stats.pareto(3, scale=2)),
    (d.Weibull(shape=1.5, scale=2), stats.weibull_min(1.5, scale=2)),
    (d.Triangular(low=-1, mode=0, high=3), stats.triang(0.25, -1, 4)),
    (d.Triangular(low=0, mode=0, high=1), stats.triang(0)),
]
DISCRETE = [
    (d.Integers(low=-3, high=4), stats.randint(-3, 4)),
    (d.Bernoulli(p=0.3), stats.bernoulli(0.3)),
    (d.Bernoulli(logits=1), stats.bernoulli(special.expit(1))),
    (d.Binomial(n=40, p=0.3), stats.binom(40, 0.3)),
    (d.Binomial(n=7, logits=1), stats.binom(7, special.expit(1))),
    (d.Poisson(rate=3.5), stats.poisson(3.5)),
    (d.Poisson(rate=400), stats.poisson(400)),
    (d.Zipf(n=30, exponent=1.3), stats.zipfian(1.3, 30)),
    (d.Zipf(n=9, exponent=1), stats.zipfian(1, 9)),
    (d.Zipf(n=500, exponent=0.5), stats.zipfian(0.5, 500)),
    (d.Zipf(n=5, exponent=0), stats.randint(1, 6)),
]
EVERY = [distribution for distribution, _ in CONTINUOUS + DISCRETE]


def assert_counts_fit(drawn, theirs):
    """A chi-square test over bins of about equal mass."""
    edges = np.unique(theirs.ppf(np.linspace(0.05, 0.95, 19)))
    edges = edges[edges < theirs.support()[1]]
    found = np.bincount(np.searchsorted(edges, drawn), minlength=len(edges) + 1)
    expected = np.diff([0, *theirs.cdf(edges), 1]) * len(drawn)
    assert stats.chisquare(found, expected).pvalue > LEAST_P


def test_every_distribution_is_tested():
    over_a_dim = {d.Categorical, d.Dirichlet, d.MultivariateNormal}  # See `tests/distributions`.
    exported = {x for x in vars(d).values() if isinstance(x, type)} - {d.Distribution}
    assert set(map(type, EVERY)) == exported - over_a_dim


@pytest.mark.parametrize("dtype", [nt.Float32, nt.Float64])
@pytest.mark.parametrize(("ours", "theirs"), CONTINUOUS, ids=[repr(x) for x, _ in CONTINUOUS])
def test_continuous_fit(ours, theirs, dtype, device):
    drawn = nt.random(ours, N, dtype=dtype, device=device).numpy()
    assert stats.kstest(drawn, theirs.cdf).pvalue > LEAST_P
    assert theirs.support()[0] <= drawn.min() and drawn.max() <= theirs.support()[1]


@pytest.mark.parametrize(("ours", "theirs"), DISCRETE, ids=[repr(x) for x, _ in DISCRETE])
def test_discrete_fit(ours, theirs, device):
    drawn = nt.random(ours, N, device=device).numpy().astype(int)
    assert_counts_fit(drawn, theirs)
    assert theirs.support()[0] <= drawn.min() and drawn.max() <= theirs.support()[1]


@pytest.mark.parametrize("dtype", [nt.Float32, nt.Float64])
def test_rand_and_randn_fit(dtype, device):
    for draw, theirs in ((nt.rand, stats.uniform), (nt.randn, stats.norm)):
        first, second = (draw(N, dtype=dtype, device=device).numpy() for _ in range(2))
        assert stats.kstest(first, theirs.cdf).pvalue > LEAST_P
        assert stats.pearsonr(first, second).pvalue > LEAST_P
        assert stats.pearsonr(first[1:], first[:-1]).pvalue > LEAST_P


@pytest.mark.parametrize("dtype", [nt.BFloat16, nt.Float16, nt.Float32])
def test_rounding_never_reaches_the_upper_end(dtype, device):
    assert nt.rand(N, dtype=dtype, device=device).max().item() < 1
    drawn = nt.random(d.Uniform(low=100, high=101), N, dtype=dtype, device=device)
    assert 100 <= drawn.min().item() < drawn.max().item() < 101


def test_randint_spans_all_of_int64(device):
    drawn = nt.randint(N, low=-(2**63), high=2**63 - 1, device=device).numpy()
    assert stats.kstest(drawn / 2**64 + 0.5, stats.uniform.cdf).pvalue > LEAST_P


def test_randint_is_even_over_a_span_that_does_not_divide_the_bits(device):
    drawn = nt.randint(N, high=3 * 2**61, device=device).numpy()
    assert stats.kstest(drawn / (3 * 2**61), stats.uniform.cdf).pvalue > LEAST_P


def test_every_permutation_is_as_likely(device):
    drawn = [nt.randperm(Batch(3), device=device).tolist() for _ in range(1200)]
    assert all(sorted(each) == [0, 1, 2] for each in drawn)
    _, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(counts) == 6 and stats.chisquare(counts).pvalue > LEAST_P


def test_categorical_follows_softmax_and_never_draws_a_masked_position(device):
    logits = np.array([-np.inf, 1000.0, 1001.0, -np.inf, 998.0, -np.inf])
    rows = nt.tensor(logits, Vocab, dtype=nt.Float32, device=device).expand(N)
    counts = nt.categorical(rows, Vocab).bincount(Vocab(6)).numpy()
    allowed = np.isfinite(logits)
    assert not counts[~allowed].any()
    assert stats.chisquare(counts[allowed], special.softmax(logits)[allowed] * N).pvalue > LEAST_P


@pytest.mark.parametrize("row", [[0.0, math.nan], [0.0, math.inf], [-math.inf, -math.inf]])
def test_categorical_refuses_a_row_with_no_distribution(row, device):
    with pytest.raises(ValueError, match=r"categorical\(Vocab\): a row of the logits"):
        nt.categorical(nt.tensor(row, Vocab, device=device), Vocab).item()


@pytest.mark.parametrize("distribution", EVERY, ids=repr)
def test_a_seed_reproduces_its_stream(distribution, device):
    def stream(seed, draw):
        generator = nt.Generator(seed)
        return [draw(generator).tolist() for _ in range(2)]

    def eager(generator):
        return nt.random(distribution, Batch(40), device=device, generator=generator)

    first = stream(1, eager)
    assert first == stream(1, eager) != stream(2, eager)
    assert first[0] != first[1]
    np.testing.assert_allclose(stream(1, nt.compile(eager)), first, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (d.Uniform, {"low": 1, "high": 0}),
        (d.Uniform, {"high": math.inf}),
        (d.Normal, {"std": -1}),
        (d.Normal, {"mean": math.nan}),
        (d.Normal, {"mean": "0"}),
        (d.Integers, {"low": 2, "high": 2}),
        (d.Integers, {"high": 2.5}),
        (d.Integers, {"high": 2**64}),
        (d.Bernoulli, {"p": 1.5}),
        (d.Beta, {"a": 0, "b": 1}),
        (d.ChiSquare, {"df": 0}),
        (d.Exponential, {"rate": 0}),
        (d.Gamma, {"shape": 1, "scale": -1}),
        (d.Gumbel, {"scale": 0}),
        (d.LogNormal, {"std": -1}),
        (d.Pareto, {"shape": 0}),
        (d.Poisson, {"rate": -1}),
        (d.StudentT, {"df": 0}),
        (d.Laplace, {"scale": 0}),
        (d.Binomial, {"n": 2.5, "p": 0.5}),
        (d.Binomial, {"n": 2, "logits": math.nan}),
        (d.Weibull, {"shape": -2}),
        (d.Zipf, {"n": 0, "exponent": 1}),
        (d.Triangular, {"low": 0, "mode": 2, "high": 1}),
    ],
)
def test_an_invalid_parameter_is_refused(kind, parameters):
    with pytest.raises(ValueError, match=rf"^{kind.__name__}\(.*\): .* It needs "):
        kind(**parameters)


def test_parameters_are_keyword_only():
    with pytest.raises(TypeError):
        d.Gamma(2, 3)


def test_a_refused_draw_leaves_the_stream_alone():
    generator = nt.Generator(3)
    with pytest.raises(nt.DTypeError, match="299 does not fit in UInt8"):
        nt.randint(Batch(2), high=300, dtype=nt.UInt8, generator=generator)
    with pytest.raises(nt.DTypeError, match="cannot hold"):
        nt.random(d.Normal(), Batch(2), dtype=nt.Int64, generator=generator)
    with pytest.raises(nt.DimError, match="has no size"):
        nt.randn(Batch, generator=generator)
    with pytest.raises(TypeError, match="expected a distribution"):
        nt.random(d.Normal, Batch(2), generator=generator)
    assert nt.rand(generator=generator).item() == nt.rand(generator=nt.Generator(3)).item()
