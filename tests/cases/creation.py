"""Making tensors. The distributions are tested in `test_random.py`."""

import namedtensor as nt

from .table import ANY, FLOAT32, NUMERIC, ONLY_FLOATS, POSITIONS, TRUTH, Case

SHAPE = "(batch, seq)"


def made(call, numpy, torch, dtypes=FLOAT32, dims="Batch, Seq", **options):
    return Case(f"nt.{call[:-1]}, device=device)", numpy, torch, dtypes, dims, **options)


def like(name, numpy=None, value="", dtypes=ANY):
    call = f"{numpy or name}_like(x{value})"
    return Case(
        f"nt.{name}_like(x{value})", f"np.{call}", f"torch.{call}", dtypes, differentiable=False
    )


def drawn(call, numpy, torch, *more):
    return made(call, f"rng.{numpy}", torch, *more, random=True)


def drawn_like(code, numpy, torch):
    return Case(code, f"rng.{numpy}", torch, ONLY_FLOATS, differentiable=False, random=True)


CASES = [
    made("zeros(batch, seq)", f"np.zeros({SHAPE}, 'f4')", f"torch.zeros{SHAPE}"),
    made("empty(batch, seq)", f"np.zeros({SHAPE}, 'f4')", f"torch.zeros{SHAPE}"),
    made("ones(batch, seq)", f"np.ones({SHAPE}, 'f4')", f"torch.ones{SHAPE}"),
    made("full(2.5, batch, seq)", f"np.full({SHAPE}, 2.5, 'f4')", f"torch.full({SHAPE}, 2.5)"),
    made("full(7, batch, seq)", f"np.full({SHAPE}, 7)", f"torch.full({SHAPE}, 7)", POSITIONS),
    like("zeros"),
    like("empty", "zeros"),
    like("ones"),
    like("full", value=", 3", dtypes=NUMERIC),
    made("arange(seq)", "np.arange(seq)", "torch.arange(seq)", POSITIONS, "Seq"),
    made(
        "arange(Seq, start=seq, stop=-0.1, step=-0.5)",
        "np.arange(seq, -0.1, -0.5, 'f4')",
        "torch.arange(seq, -0.1, -0.5)",
        dims="Seq",
    ),
    made(
        "linspace(-1, 2, seq)", "np.linspace(-1, 2, seq)", "torch.linspace(-1, 2, seq)", dims="Seq"
    ),
    made("linspace(0, 1, seq, endpoint=False)", "np.linspace(0, 1, seq, False)", None, dims="Seq"),
    made(
        "logspace(-1, 2, seq)", "np.logspace(-1, 2, seq)", "torch.logspace(-1, 2, seq)", dims="Seq"
    ),
    made("geomspace(-1, -50, seq)", "np.geomspace(-1, -50, seq)", None, dims="Seq"),
    made("eye(batch, seq)", "np.eye(batch, seq, 0, 'f4')", "torch.eye(batch, seq)"),
    made("eye(batch, seq, k=-1)", "np.eye(batch, seq, -1, 'f4')", None),
    made("identity(seq)", "np.identity(seq, 'f4')", "torch.eye(seq)", dims="Seq, Twin[Seq]"),
    made("tri(batch, seq, k=1)", "np.tri(batch, seq, 1, 'f4')", f"torch.ones{SHAPE}.tril(1)"),
    made(
        "tri(batch, seq, lower=False, dtype=nt.Bool)", "~np.tri(batch, seq, -1, bool)", None, TRUTH
    ),
    drawn("rand(batch, seq)", f"random({SHAPE}, 'f4')", f"torch.rand{SHAPE}"),
    drawn("randn(batch, seq)", f"standard_normal({SHAPE}, 'f4')", f"torch.randn{SHAPE}"),
    drawn(
        "randint(batch, seq, high=9)",
        f"integers(0, 9, {SHAPE})",
        f"torch.randint(9, {SHAPE})",
        POSITIONS,
    ),
    drawn("randperm(seq)", "permutation(seq)", "torch.randperm(seq)", POSITIONS, "Seq"),
    drawn(
        "random(nt.distributions.Exponential(rate=2), batch, seq)",
        f"standard_exponential({SHAPE}, 'f4') / 2",
        f"torch.empty{SHAPE}.exponential_(2)",
    ),
    drawn(
        "random(nt.distributions.Bernoulli(p=0.3), batch, seq)",
        f"random({SHAPE}) < 0.3",
        f"torch.empty({SHAPE}, dtype=torch.bool).bernoulli_(0.3)",
        TRUTH,
    ),
    drawn(
        "random(nt.distributions.Poisson(rate=3), batch, seq)",
        f"poisson(3, {SHAPE})",
        f"torch.poisson(torch.full({SHAPE}, 3.0))",
        POSITIONS,
    ),
    drawn_like("nt.rand_like(x)", "random(x.shape, 'f4')", "torch.rand_like(x)"),
    drawn_like("nt.randn_like(x)", "standard_normal(x.shape, 'f4')", "torch.randn_like(x)"),
    drawn_like(
        "nt.random_like(x, nt.distributions.Uniform(low=-1, high=1))",
        "random(x.shape, 'f4') * 2 - 1",
        "torch.empty_like(x).uniform_(-1, 1)",
    ),
    Case(
        "nt.categorical(x, Seq)",
        "(special.softmax(x, 1).cumsum(1) < rng.random((batch, 1))).sum(1)",
        "x.softmax(1).multinomial(1)[:, 0]",
        (None, nt.Int64, nt.Int64),
        "Batch",
        finite=True,
        random=True,
    ),
]
