"""Statistics, norms and tails against exact arithmetic, and numbers that a dtype cannot hold."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

import namedtensor as nt
from namedtensor import nn
from namedtensor.backends import dtype_of, numpy_dtype
from tests.dims import Batch, Embed, Kept, Seq

INF = math.inf


@pytest.fixture(params=["small", "large", "compiled"])
def evaluate(request, device):
    """A function of `[Batch, Seq]` at some rows, and the gradient of its sum, as Float64 arrays."""

    def run(function, rows):
        def step(x):
            y = function(x)
            return [y, nt.grad(y.sum(), wrt=x)] if x.requires_grad else [y]

        rows = np.atleast_2d(rows)
        copies = -(-140_000 // rows.size) if request.param == "large" else 1
        learns = rows.dtype.kind not in "iu"
        x = nt.tensor(np.tile(rows, (copies, 1)), Batch, Seq, device=device, requires_grad=learns)
        results = (nt.compile(step) if request.param == "compiled" else step)(x)
        return [y[Batch, : len(rows)].astype(nt.Float64).numpy() for y in results]

    return run


def assert_close(found, wanted, rtol, atol=0.0):
    np.testing.assert_allclose(np.ravel(found), np.ravel(wanted), rtol, atol, equal_nan=False)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_statistics_of_wide_integers_keep_their_digits(dtype, evaluate):
    times = np.array([2_000_000_003, 2_000_000_000, 2_000_000_009], dtype)
    assert evaluate(lambda t: t - t.mean(Seq), times)[0].tolist() == [[-1, -4, 5]]
    assert evaluate(lambda t: t.var(Seq), times)[0] == 21
    assert_close(evaluate(lambda t: t.norm(Seq), times), math.hypot(*times.tolist()), 1e-15)


def test_the_spread_of_integers_that_float64_would_round(device):
    nanoseconds = nt.tensor([17 * 10**17 + n for n in (3, 1, 5)], Seq, device=device)
    assert nanoseconds.std().item() == 2
    assert nt.tensor([-(2**63), 2**63 - 1], Seq, device=device).std(correction=0).item() == 2**63
    seconds = nt.tensor([1_700_000_003], Seq, device=device)
    assert nn.mse_loss(seconds, seconds - 3).item() == 9


@pytest.mark.parametrize("dtype", [nt.BFloat16, nt.Float32, nt.Float64])
def test_equal_values_have_no_spread(dtype, evaluate):
    levels = np.array([0.1, -1e-7, 98765.4321, 1e19 / 3, -3e38])
    rows = np.repeat(levels[:, None], 333, 1).astype(numpy_dtype(dtype))
    for function in (lambda x: x.var(Seq), lambda x: x.std(Seq), lambda x: nn.layer_norm(x, Seq)):
        value, slope = evaluate(function, rows)
        assert not value.any() and not slope.any()


@pytest.mark.parametrize("count", [77, 70_001])
def test_a_constant_channel_is_normalized_to_zero(count, device):
    layer = nn.BatchNorm(Embed(2), momentum=1).to(device)
    levels = nt.tensor([54321.1, -0.3], Embed, device=device)
    assert not layer(levels.expand(Batch(count)).contiguous()).any()
    assert nt.equal(layer.running_mean, levels) and not layer.running_var.any()


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-6), ("f8", 1e-13)])
def test_an_offset_or_a_leading_outlier_costs_no_accuracy(dtype, rtol, evaluate):
    noise = np.random.default_rng(0).standard_normal(500)
    rows = np.array([noise + 3e6, np.r_[1e5, noise[1:]], np.r_[0.1, noise[1:] * 0]], dtype)
    exact = [list(map(Fraction, row.tolist())) for row in rows]
    means = [sum(row) / 500 for row in exact]
    centred = np.array([[float(x - m) for x in row] for row, m in zip(exact, means, strict=True)])
    spread = np.sqrt((centred**2).mean(1))
    assert_close(evaluate(lambda x: x.std(Seq, correction=0), rows)[0], spread, rtol)
    found = evaluate(lambda x: nn.layer_norm(x, Seq, eps=0), rows)[0]
    assert_close(found, centred / spread[:, None], rtol, atol=2 * rtol)


SCALES = {"f4": [1, 2.0**70, 2.0**120, 2.0**-80, 2.0**-120], "f8": [1, 2.0**1015, 2.0**-1015]}
SCALES["f8"] += [2.0**size for size in (-520, -404, -403, 396, 397, 520)]
ROW = np.array([3.0, -4.0, 0.0, 1.5])


@pytest.mark.parametrize("dtype", SCALES)
@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3, 40, INF])
def test_a_norm_is_right_at_every_scale(p, dtype, evaluate):
    scales, rtol = np.array(SCALES[dtype]), 60 * np.finfo(dtype).eps
    value, slope = evaluate(lambda x: x.norm(Seq, p=p), np.outer(scales, ROW).astype(dtype))
    length = np.linalg.norm(ROW, p)
    assert_close(value, scales * length, rtol)
    with np.errstate(all="ignore"):
        wanted = np.where(ROW == 0, 0, np.sign(ROW) * (abs(ROW) / length) ** (p - 1))
    assert_close(slope, np.tile(wanted, len(scales)), rtol)


@pytest.mark.parametrize("dtype", SCALES)
def test_spreads_and_normalizations_are_right_at_every_scale(dtype, evaluate, device):
    scales, rtol = np.array(SCALES[dtype]), 8 * np.finfo(dtype).eps
    rows, unit = np.outer(scales, ROW).astype(dtype), (ROW - ROW.mean()) / ROW.std()
    value, slope = evaluate(lambda x: x.std(Seq, correction=0), rows)
    assert_close(value, scales * ROW.std(), rtol)
    assert_close(slope, np.tile(unit / 4, len(scales)), rtol)
    found = evaluate(lambda x: nn.layer_norm(x, Seq, eps=0), rows)[0]
    assert_close(found, np.tile(unit, len(scales)), rtol)
    found = evaluate(nn.RMSNorm(Seq(4), eps=0).to(device).astype(dtype_of(rows.dtype)), rows)[0]
    assert_close(found, np.tile(ROW / np.sqrt(np.mean(ROW**2)), len(scales)), rtol)
    # Where the variance is negligible, eps alone sets the gain.
    found = evaluate(lambda x: nn.layer_norm(x, Seq, eps=0.25), rows[scales < 1])[0]
    assert_close(found, np.outer(scales[scales < 1], 2 * (ROW - ROW.mean())), rtol)


def test_a_norm_layer_fuses_with_what_comes_before_it():
    step = nt.compile(lambda x, y: (total := x + y, nn.layer_norm(total, Seq)))
    step(nt.ones(Batch(64), Seq(128)), nt.ones(Batch(64), Seq(128)))
    assert step.explain().count("kernel") == 1


def tanh_gelu(x):
    gain = 2 * math.sqrt(2 / math.pi)
    u, du = gain * (x + 0.044715 * x**3), gain * (1 + 3 * 0.044715 * x**2)
    return x * special.expit(u), special.expit(u) * (1 + x * du * special.expit(-u))


def mish(x):
    soft = np.logaddexp(0, x)
    return x * np.tanh(soft), np.tanh(soft) + x * special.expit(x) / np.cosh(soft) ** 2


def against(target):
    return lambda x: nn.binary_cross_entropy_with_logits(
        x, nt.full_like(x, target), reduction="none"
    )


TAILS = {
    "sigmoid": lambda x: (special.expit(x), special.expit(x) * special.expit(-x)),
    "log_sigmoid": lambda x: (special.log_expit(x), special.expit(-x)),
    "softplus": lambda x: (np.logaddexp(0, x), special.expit(x)),
    "tanh": lambda x: (np.tanh(x), np.cosh(x) ** -2),
    "silu": lambda x: (x * special.expit(x), special.expit(x) * (1 + x * special.expit(-x))),
    "mish": mish,
    "elu": lambda x: (np.where(x > 0, x, np.expm1(x)), np.where(x > 0, 1, np.exp(x))),
    "softsign": lambda x: (x / (1 + abs(x)), (1 + abs(x)) ** -2),
    "erf": lambda x: (special.erf(x), 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "gelu": lambda x: (
        x * special.ndtr(x),
        special.ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    ),
    "tanh gelu": tanh_gelu,
    "loss against 1": lambda x: (-special.log_expit(x), -special.expit(-x)),
    "loss against 0": lambda x: (-special.log_expit(-x), special.expit(x)),
}
SPELLINGS = {
    "softplus": lambda x: x.softplus(threshold=INF),
    "tanh gelu": lambda x: x.gelu("tanh"),
    "loss against 1": against(1),
    "loss against 0": against(0),
}


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 3e-5), ("f8", 1e-12)])
@pytest.mark.parametrize("name", TAILS)
def test_tails_keep_their_digits(name, dtype, rtol, evaluate):
    sizes = np.array([1e-20, 2, 4, 5.5, 7, 9, 12, 17, 25, 40, 70, 200, 1e5, 1e14, 1e30], dtype)
    x = np.r_[sizes, -sizes]
    with np.errstate(all="ignore"):
        expected = TAILS[name](x.astype("f8"))
    function = SPELLINGS.get(name) or getattr(nt.NamedTensor, name)
    for found, wanted in zip(evaluate(function, x), expected, strict=True):
        assert_close(found, wanted, rtol, atol=100 * np.finfo(dtype).tiny)


def test_curvature_keeps_its_digits_in_the_tails_and_at_the_centre(device):
    values = np.array([-30, -12, -1e-6, 1e-6, 12, 30], "f4")
    x, wide = nt.tensor(values, Seq, device=device, requires_grad=True), values.astype("f8")
    for y, scale in ((x.tanh(), 1), (x.sigmoid() * 2, 0.5)):
        found = nt.grad(nt.grad(y.sum(), wrt=x).sum(), wrt=x).numpy()
        assert_close(
            found, -2 * scale**2 * np.tanh(wide * scale) / np.cosh(wide * scale) ** 2, 1e-5
        )


def test_a_confident_prediction_still_has_a_loss_and_a_slope(evaluate):
    def loss(x):
        labels = nt.ones(x.size(Batch), dtype=nt.Int64, device=x.device)
        return nn.cross_entropy(x, labels, over=Seq, reduction="none")

    rows = np.array([[0, 20, -3], [5, 65, -INF], [2, 2, 2], [30, 0, 1]], "f4")
    odds = np.exp(rows.astype("f8") - rows[:, 1:2])
    odds[:, 1] = 0
    value, slope = evaluate(loss, rows)
    assert_close(value, np.log1p(odds.sum(1)), 1e-6)
    total, odds[:, 1] = 1 + odds.sum(1, keepdims=True), -odds.sum(1)
    assert_close(slope, odds / total, 1e-6)


@pytest.mark.parametrize("dtype", [nt.Float32, nt.Float64])
def test_a_range_of_decimals_has_the_length_that_they_say(dtype):
    source = random.Random(0)
    for _ in range(400):
        unit, start = 10 ** source.randint(1, 3), source.randint(-3000, 3000)
        step = source.choice([-1, 1]) * source.randint(1, 30)
        stop = start + step * source.randint(-1, 12) + source.choice([0, 0, 0, 1])
        x = nt.arange(Seq, start / unit, step / unit, stop=stop / unit, dtype=dtype)
        assert x.size(Seq) == len(range(start, stop, step))
        assert (x < stop / unit if step > 0 else x > stop / unit).all()


def test_a_range_stops_short_in_its_own_dtype():
    single = np.float32(0.3).item()
    assert nt.arange(Seq, step=0.1, stop=single).size(Seq) == 3
    assert nt.arange(Seq, step=0.1, stop=single, dtype=nt.Float64).size(Seq) == 4
    assert nt.arange(Seq, step=0.1, stop=0.30001, dtype=nt.Float16).size(Seq) == 3
    assert nt.arange(Seq, stop=200.4, dtype=nt.BFloat16).size(Seq) == 201
    assert nt.arange(Seq, start=1, stop=1 + 1e-12).tolist() == [1]


@pytest.mark.parametrize(
    ("dtype", "most"), [(nt.BFloat16, 2**8), (nt.Float16, 2**11), (nt.Float32, 2**24)]
)
def test_a_range_never_repeats_a_value(dtype, most):
    assert nt.arange(Seq(2), most - 1, dtype=dtype).tolist() == [most - 1, most]
    for start, step in ((most - 1, 1), (-most - 1, 1), (most + 1, -1)):
        with pytest.raises(nt.DTypeError, match=r"arange\(Seq\): near .* cannot tell apart"):
            nt.arange(Seq(3), start, step, dtype=dtype)


FILLS = [
    "nt.tensor([1.0, big], Seq, dtype=dtype)",
    "nt.tensor(np.array([big, INF]), Seq, dtype=dtype)",
    "nt.tensor([int(big) if big < INF else big], Seq, dtype=dtype)",
    "nt.tensor(-big, dtype=dtype)",
    "nt.full(big, Seq(2), dtype=dtype)",
    "nt.full_like(x, -big)",
    "nt.linspace(0, big, Seq(2), dtype=dtype)",
    "nt.geomspace(big, 1, Seq(2), dtype=dtype)",
    "x.mask_fill(x > 0, -big)",
    "nt.where(x > 0, big, x)",
    "x.pad(Seq, 1, 0, value=big)",
    "x.clone().copy_(big)",
    "assigned(x, 0, big)",
    "assigned(x, slice(1), big)",
    "x.scatter(Seq, ids, big)",
    "x.threshold(2, big)",
    "ids.one_hot(Seq(2), on=big, dtype=dtype)",
]
FINITE_FILLS = [
    "nt.arange(Seq(2), step=big, dtype=dtype)",
    "nt.logspace(0, 1, Seq(2), base=big, dtype=dtype)",
    "nt.random(nt.distributions.Normal(mean=big, std=0), Seq(2), dtype=dtype)",
]


def assigned(x, index, value):
    x = x.clone()
    x[Seq, index] = value
    return x


@pytest.mark.parametrize("wrap", [lambda f: f, nt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("dtype", "largest", "too_large"),
    [(nt.Float16, 65519.0, 65520.0), (nt.BFloat16, 3.39e38, 3.4e38), (nt.Float32, 3.4e38, 3.41e38)],
)
@pytest.mark.parametrize("code", FILLS + FINITE_FILLS)
def test_a_finite_number_is_never_stored_as_infinity(code, dtype, largest, too_large, wrap):
    scope = {"x": nt.ones(Seq(2), dtype=dtype), "ids": nt.tensor([0], Kept), "dtype": dtype}
    make = wrap(lambda big: eval(code, globals(), scope | {"big": big}))
    result = make(largest)
    assert_close(abs(result).mask_fill(result.isinf(), 0).max().item(), largest, 1e-2)
    with pytest.raises(nt.DTypeError, match=f"does not fit in {dtype}"):
        make(too_large)
    assert code in FINITE_FILLS or make(INF).isinf().any()


def test_the_default_dtypes_refuse_too_and_arithmetic_does_not():
    for data in ([1e40], [10**400, 1.5]):
        with pytest.raises(nt.DTypeError, match=r"tensor\(Seq\): 1\S* does not fit in Float"):
            nt.tensor(data, Seq)
    x = nt.tensor([0.25], Seq, dtype=nt.Float16)
    assert (x * 80_000).item() == 20_000 and (x < 1e300).all() and x.clip(max=1e300).item() == 0.25
    with pytest.raises(nt.DTypeError, match=r"pass -math\.inf if that is what you mean"):
        x.mask_fill(x > 0, -1e9)


def test_evenly_spaced_numbers_may_span_all_that_there_is():
    assert nt.linspace(-1e308, 1e308, Seq(3), dtype=nt.Float64).tolist() == [-1e308, 0, 1e308]


@pytest.mark.parametrize(
    ("dtype", "fitting", "too_far"),
    [
        (nt.UInt8, [-0.5, 255.5], [-1, 256, math.nan]),
        (nt.Int32, [-(2**31), 2**31 - 128], [-(2**31) - 256, 2**31, -INF]),
        (nt.UInt64, [0, 2**64 - 2**40], [2**64]),
    ],
)
def test_a_float_becomes_the_right_integer_or_an_error(dtype, fitting, too_far, evaluate):
    def converted(values):
        return evaluate(lambda x: x.astype(dtype) + x * 0, np.array(values, "f4"))[0]

    assert converted(fitting).tolist() == [list(map(int, fitting))]
    for value in too_far:
        with pytest.raises(ValueError, match=f"NaN, or outside what {dtype} holds"):
            converted([1, value])


def test_evenly_spaced_numbers_never_repeat():
    with pytest.raises(nt.DTypeError, match=r"linspace\(Seq\): near .* cannot tell apart"):
        nt.linspace(5e8, 5e8 - 10, Seq(6))
    assert nt.linspace(5e8, 5e8 - 2, Seq(3), dtype=nt.Float64).tolist() == [5e8, 5e8 - 1, 5e8 - 2]
    assert nt.linspace(5e8, 5e8, Seq(2)).tolist() == [5e8, 5e8]


def test_integers_meet_floats_unrounded_in_comparisons_and_distances(device):
    t = nt.tensor([2**30, 2**30 + 1, 2**30 + 5], Seq, dtype=nt.Int32, device=device)
    assert (t == 2.0**30 + 1).tolist() == [False, True, False]
    assert (t > 2**30 + 0.5).tolist() == (t[Seq, 0].astype(nt.Float32) < t).tolist() == [0, 1, 1]
    short = nt.tensor([2048, 2049], Seq, dtype=nt.Int16, device=device)
    assert (short == short.astype(nt.Float16)).tolist() == [True, False]
    points = t.expand(Embed(1))
    assert nt.cdist(points, points[Seq, 2], over=Embed).tolist() == [5, 4, 0]
