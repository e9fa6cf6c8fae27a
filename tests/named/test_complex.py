"""Complex tensors. Each row of the case table is refused, or agrees with NumPy and PyTorch."""

import cmath
import copy
import math
import pickle
import warnings

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Complex64, Complex128, nn, optim
from namedtensor.rules.complex import TAKE_COMPLEX
from tests.cases.table import SMALL, Case
from tests.dims import Batch, Embed, Height, Kept, Seq, Width
from tests.gradients import check_gradients, results_of
from tests.named.test_operations import operations_in, rows, stored_differently

LARGE = SMALL | {Batch: 259, Seq: 518, Height: 211, Width: 213}
"""Enough that real operands would go to generated code."""

REAL_ONLY = ("astype(nt.Float", "astype(nt.Int", "'<'", "skipna", "rfft(x, (")
RESPELLED = {
    "nt.dot(x, y, over=Seq)": "(x * y).sum(1)",
    "nt.dot(x, y, over=(Seq, Batch))": "(x * y).sum()",
    "w[Seq, labels]": "w[labels]",
}
"""Rows whose other spellings would conjugate an operand, or refuse it."""


def is_taken(case):
    names = {name.removeprefix("nt.") for name in operations_in(case.code)}
    harmless = {"dtype", "device", "shape", "Twin", "Bool", "Int64", "Float64", "pairwise"}
    return names <= TAKE_COMPLEX | harmless and not any(x in case.code for x in REAL_ONLY)


def taken_rows(condition=lambda case: not case.random):
    return rows(lambda case: case.varying and is_taken(case) and condition(case))


def spelled(case, library, sizes=SMALL):
    if case.code in RESPELLED:
        case = Case(case.code, *[RESPELLED[case.code]] * 2)
    return case.function(library, sizes)


def assert_close(results, expected, tolerance):
    for result, wanted in zip(results, expected, strict=True):
        found = result.numpy()
        assert found.dtype.name == result.dtype.__name__.lower()
        assert found.shape == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, tolerance, tolerance)


def weights_like(y):
    source = np.random.default_rng(0)
    real, imag = source.standard_normal((2, *map(int, y.shape)))
    values = np.asarray(real + 1j * imag if issubclass(y.dtype, nt.Complex) else real)
    return nt.tensor(values, *y.dims, dtype=y.dtype, device=y.device)


def with_gradients(function):
    def step(**tensors):
        results = results_of(function(**tensors))
        if losses := [(y * weights_like(y)).real.sum() for y in results if y.requires_grad]:
            sum(losses).backward()
        return results, {name: x.grad for name, x in tensors.items() if x.grad is not None}

    return step


def randn(*dims, dtype=Complex128, **options):
    return nt.randn(*dims, dtype=dtype, **options)


@rows(lambda case: case.varying)
def test_a_row_is_refused_or_gives_numpys_value(case, device):
    for dtype, tolerance in ((Complex128, 1e-10), (Complex64, 1e-4)):
        arrays = case.arrays(dtype=dtype)
        try:
            results = results_of(case.function(device=device)(**case.tensors(arrays, device)))
        except nt.DTypeError:
            assert not is_taken(case)
            return
        if not case.random:
            assert_close(results, results_of(spelled(case, "numpy")(**arrays)), tolerance)


@taken_rows(lambda case: case.torch and case.has_gradient)
def test_gradients_are_pytorchs(case, device):
    torch = pytest.importorskip("torch")
    arrays = case.arrays(dtype=Complex128)
    step = with_gradients(case.function(device=device))
    results, grads = step(**case.tensors(arrays, device, requires_grad=True))
    theirs = {
        name: torch.tensor(x, requires_grad=name in case.varying) for name, x in arrays.items()
    }
    expected = results_of(spelled(case, "torch")(**theirs))
    pairs = zip(expected, results, strict=True)
    sum((y * torch.tensor(weights_like(ours).numpy())).real.sum() for y, ours in pairs).backward()
    assert grads
    assert_close(grads.values(), [theirs[name].grad.resolve_conj().numpy() for name in grads], 1e-9)


def check_complex_gradients(function, *inputs, **options):
    """`check_gradients`, on the parts of complex inputs and results."""

    def of_parts(*parts):
        zs = (x + y * 1j for x, y in zip(parts[::2], parts[1::2], strict=True))
        return [part for w in results_of(function(*zs)) for part in (w.real, w.imag)]

    check_gradients(of_parts, *(part for z in inputs for part in (z.real, z.imag)), **options)


@pytest.mark.slow
@taken_rows()
def test_second_gradients_and_every_mode(case, device):
    arrays, function = case.arrays(dtype=Complex128), case.function(device=device)
    tensors = case.tensors(arrays, device)
    if case.has_gradient:
        check_complex_gradients(
            lambda *zs: function(**tensors | dict(zip(case.varying, zs, strict=True))),
            *(tensors[name] for name in case.varying),
        )
    step = with_gradients(function)
    results, grads = step(**case.tensors(arrays, device, case.has_gradient))
    expected = [x.numpy() for x in (*results, *grads.values())]
    fused, fused_grads = nt.compile(step)(**case.tensors(arrays, device, case.has_gradient))
    assert_close([*fused, *fused_grads.values()], expected, 1e-10)
    first = case.varying[0]
    for variant in stored_differently(tensors[first]):
        found = results_of(function(**tensors | {first: variant}))
        assert_close(found, expected[: len(found)], 1e-10)


@pytest.mark.slow
@taken_rows(lambda case: not case.random and "prod" not in case.code)  # That overflows.
def test_large_values(case, device):
    arrays = case.arrays(LARGE, Complex128)
    results = case.function(sizes=LARGE, device=device)(**case.tensors(arrays, device))
    with warnings.catch_warnings(action="ignore"):
        expected = results_of(spelled(case, "numpy", LARGE)(**arrays))
    assert_close(results_of(results), expected, 1e-8)


def formula(z, w):
    return (nt.dot(z.tanh(), w / (z.sum(Seq) + 3j), over=Seq).exp() * z.norm(Seq)).abs() + z.std(
        Seq
    )


def test_third_gradients(device):
    z, w = (randn(Seq(3), device=device) * 0.5 for _ in range(2))
    check_complex_gradients(lambda z, w: formula(z, w) * w.angle() * z**w, z, w, order=3)


def test_forward_mode_and_value_and_grad(device):
    z, w, direction = (randn(Seq(3), device=device) for _ in range(3))

    def function(z):
        return formula(z, w) * z.conj() * z.sin()

    ahead, behind = (function(z + direction * step).numpy() for step in (1e-6, -1e-6))
    assert_close([nt.jvp(function, z, direction)[1]], [(ahead - behind) / 2e-6], 1e-6)
    _, slopes = nt.value_and_grad(lambda tree: tree["z"].norm() ** 2)({"z": z})
    assert_close([slopes["z"]], [2 * z.numpy()], 1e-12)


def test_vmap_compiled_and_frozen(device):
    zs, w = randn(Batch(3), Seq(4), device=device), randn(Seq(4), device=device)

    def step(mapper, zs, w, scale):
        zs, w = zs * scale, nt.tensor(w.numpy(), Seq, device=device, requires_grad=True)
        y = mapper(lambda z: formula(z, w), zs)
        return y, nt.grad(y.sum(), wrt=w)

    def looped(function, zs):
        return nt.stack([function(z) for z in zs.unbind(Batch)], Batch)

    def mapped(function, zs):
        return nt.vmap(function, zs, over=Batch)

    expected = [x.numpy() for x in step(looped, zs, w, 0.5j)]
    assert_close(step(mapped, zs, w, 0.5j), expected, 1e-12)
    leaf = nt.tensor(w.numpy(), Seq, device=device, requires_grad=True)

    @nt.compile(frozen=True)
    def frozen(zs, scale):
        y = mapped(lambda z: formula(z * scale, leaf), zs)
        return y, nt.grad(y.sum(), wrt=leaf)

    for scale in (0.25j, 0.5j, 0.25j, 0.5j):
        expected = [x.numpy() for x in step(looped, zs, w, scale)]
        assert_close(frozen(zs, scale), expected, 1e-12)


def test_a_compiled_function_may_pass_on_or_ignore_a_complex_tensor(device):
    z, x = randn(Seq(3), device=device), nt.ones(Seq(3), device=device)
    same, doubled = nt.compile(lambda z, x: (z.detach(), x * 2 + nt.zeros_like(z, dtype=x.dtype)))(
        z, x
    )
    assert nt.equal(same, z) and doubled.tolist() == [2, 2, 2]


@pytest.mark.parametrize("frozen", [False, True])
def test_scan(frozen, device):
    zs = randn(Seq(40), Embed(2), device=device)
    pole = nt.tensor(
        [0.5 + 0.5j, -0.9j], Embed, dtype=Complex128, device=device, requires_grad=True
    )

    def step(carry, z):
        total, state = carry
        state = state * pole + z * 1j
        return (total + state.abs().sum(), state), state.real

    start = nt.zeros(dtype=nt.Float64, device=device), nt.zeros_like(pole)
    carry, ys = start, []
    for z in zs.unbind(Seq):
        carry, y = step(carry, z)
        ys.append(y)
    (total, state), scanned = nt.scan(step, start, zs, over=Seq, frozen=frozen)
    slope = nt.grad(carry[0] + ys[7].sum(), wrt=pole)
    assert_close(
        [state, scanned, nt.grad(total + scanned[Seq, 7].sum(), wrt=pole)],
        [x.numpy() for x in (carry[1], nt.stack(ys, Seq), slope)],
        1e-10,
    )


def test_a_frozen_function_tells_the_two_zeros_apart():
    root = nt.compile(lambda number: nt.full(number).sqrt(), frozen=True)
    reciprocal = nt.compile(lambda number: 1 / nt.full(number), frozen=True)
    for sign in (1, 1, -1):
        assert root(complex(-1, sign * 0.0)).item() == sign * 1j
        assert reciprocal(sign * 0.0).item() == sign * math.inf


def test_numbers_keep_their_values_once_a_call_has_a_shortcut():
    x = nt.ones(Seq(2), dtype=nt.Float64)
    for turn in range(250):
        assert (x * complex(turn, 0.1)).tolist() == [complex(turn, 0.1)] * 2
        assert nt.full(complex(turn, 1), Seq(1)).item() == complex(turn, 1)
    with pytest.raises(nt.DTypeError, match="does not fit"):
        nt.full(1e60j, Seq(1))


def test_creation_and_exchange(device):
    assert nt.tensor([1, 2j], Seq).dtype is nt.full(1j).dtype is Complex64
    assert nt.tensor([0.1j], Seq, dtype=Complex128).tolist() == [0.1j]
    assert nt.full(0.1 + 0.2j, dtype=Complex128).item() == 0.1 + 0.2j
    assert (np.complex64(2j) * nt.ones()).item() == complex(nt.tensor(2j)) == 2j
    assert nt.identity(Seq(2), dtype=Complex64).tolist() == [[1, 0], [0, 1]]
    array = np.arange(6).reshape(2, 3) * (1 - 2j)
    z = nt.tensor(array, Batch, Seq, device=device)
    for same in (z, nt.from_dlpack(z.to("cpu").numpy(), Batch, Seq), copy.deepcopy(z)):
        assert same.dtype is Complex128 and np.array_equal(same.numpy(), array)
    assert nt.equal(pickle.loads(pickle.dumps(z)), z)
    assert np.array_equal(np.from_dlpack(z.to("cpu")), array)
    assert np.array_equal((z.unnamed() * 1j).sum(0).numpy(), (array * 1j).sum(0))
    large = np.full((600, 600), 1j).T
    assert np.array_equal(
        nt.tensor(large, Batch, Seq).flatten(Seq, Batch, into=Kept).numpy(), large.ravel()
    )


def test_printing():
    z = nt.tensor([1 + 2j, -0.5j], Seq)
    assert repr(z) == "NamedTensor[Complex64, Seq(2)] on cpu:\n[ 1.+2.j , -0.-0.5j]"
    assert f"{z[Seq, 0]:.1f}" == "1.0+2.0j"
    assert "1.+2.j" in z._repr_html_()


def test_randn_has_independent_parts_and_unit_variance(device):
    z = nt.randn(Seq(100_000), dtype=Complex64, device=device).numpy()
    np.testing.assert_allclose(np.cov(z.real, z.imag), np.eye(2) / 2, atol=0.01)
    assert abs(z.mean()) < 0.01


def test_edges(device):
    z = nt.tensor([3e38 + 3e38j, complex(1, math.inf), complex(0, math.nan)], Seq, device=device)
    assert z.isfinite().tolist() == [True, False, False]
    assert z.isinf().tolist() == [False, True, False]
    assert z.isnan().tolist() == [False, False, True]
    assert not nt.allclose(nt.tensor(1 + 1j), nt.tensor(1 - 1j))
    huge = nt.tensor([3e200 + 4e200j, -3e200 - 4e200j], Seq, dtype=Complex128, device=device)
    assert cmath.isclose(huge.std(correction=0).item(), 5e200)
    assert cmath.isclose(huge.norm().item(), 5e200 * 2**0.5)
    z = nt.tensor([0, 3 + 4j, 400 + 1j], Seq, dtype=Complex128, device=device, requires_grad=True)
    for y, slope in ((z.abs(), 0.6 + 0.8j), (z.angle(), -0.16 + 0.12j)):
        np.testing.assert_allclose(nt.grad(y.sum(), wrt=z).numpy()[:2], [0, slope])
    assert nt.grad(z.tanh().real.sum(), wrt=z).tolist()[::2] == [1, 0]
    masked = nt.grad(nt.where(z != 0, 1 / z, 0).real.sum(), wrt=z)
    assert masked.tolist()[0] == 0
    slopes = nt.tensor([9, complex(1, math.inf), complex(1, math.nan)], Seq, device=device)
    assert nt.grad((z * slopes)[Seq, 0].real, wrt=z).tolist() == [9, 0, 0]
    tenths = nt.full(0.1 + 0.1j, Seq(1 << 20), Batch(2), device=device)
    for total in (tenths.sum(Seq), tenths.cumsum(Seq)[Seq, -1]):
        np.testing.assert_allclose(total.numpy(), (0.1 + 0.1j) * (1 << 20), 1e-6)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x + 1j > 0", "a > b: this takes only real numbers, but got Complex64"),
        ("x > 1j", "but got a complex one"),
        ("x.clip(1j)", "takes only real numbers"),
        ("nt.arange(Seq(2), dtype=Complex64)", "takes only real numbers"),
        ("nt.rand(Seq(2), dtype=Complex64)", "takes only real numbers"),
        ("nn.Linear(Seq(2), Embed(2))(z)", "takes only real numbers"),
        ("nn.mse_loss(z, z)", "takes only real numbers"),
        ("nt.jacobian(z, wrt=z)", "takes only real numbers"),
        ("z.sum(skipna=True)", "skipna takes only real numbers"),
        ("x.norm(p=np.complex64(3j))", "p is a complex number"),
        ("z.plot()", "takes only real numbers"),
        ("z.astype(nt.Float64)", "would discard the imaginary part"),
        ("nt.tensor(z.numpy(), Seq, dtype=nt.Float64)", "would discard the imaginary part"),
        ("nt.tensor([1e60j], Seq)", "does not fit in Complex64"),
        ("nt.full(1e60, dtype=Complex64)", "does not fit"),
        ("nt.full(1j, dtype=nt.Float32)", "cannot hold complex values"),
        ("x.add_(1j)", "cannot hold complex values"),
        ("x.copy_(z)", "cannot hold complex values"),
        ("x[Seq, 0] = 1j", "cannot hold complex values"),
        ("x.mask_fill(x > 0, 1j)", "cannot hold complex values"),
        ("x.pad(Seq, 1, 1, 1j)", "cannot hold complex values"),
        ("z.sum().backward()", "but a loss is real"),
        ("nt.grad(z.sum(), wrt=z)", "but a loss is real"),
        ("nt.jvp(abs, x, z)", "would discard the imaginary part"),
        ("z.real.backward(z)", "would discard the imaginary part"),
        ("nt.ones(Seq(2), requires_grad=True).grad = z", "would discard the imaginary part"),
    ],
)
def test_refusals_change_nothing(code, words):
    x, z = nt.ones(Seq(2)), nt.full(1j, Seq(2), requires_grad=True)
    with pytest.raises(nt.DTypeError, match=words):
        exec(code, globals(), {"x": x, "z": z})
    assert x.tolist() == [1, 1] and z.grad is None


def test_a_part_refuses_writes():
    with pytest.raises(nt.WriteError):
        nt.full(1j, Seq(2)).real.add_(1)


def test_a_checkpoint_loads_only_into_complex_tensors_that_round_nothing(tmp_path):
    path, z = tmp_path / "z.safetensors", randn(Batch(2), Seq(3), dtype=Complex64)
    nt.save(path, z)
    assert nt.equal(nt.restore(path, nt.zeros(Seq(3), Batch(2), dtype=Complex128)), z)
    with pytest.raises(nt.DTypeError, match="is Complex64, not Float64"):
        nt.restore(path, nt.zeros_like(z, dtype=nt.Float64))
    nt.save(path, wide := randn(Batch(2), Seq(3)))
    with nt.Checkpoint(path) as file:
        assert nt.equal(file.tensor("tensor", Seq, Batch), wide)
    with pytest.raises(nt.DTypeError, match="which Complex64 would round"):
        nt.restore(path, z)


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {"weight_decay": 0.1})]
)
def test_training_is_pytorchs(name, options, device):
    torch = pytest.importorskip("torch")
    ours = nn.parameter(randn(Embed(3), device=device))
    theirs = torch.tensor(ours.numpy(), requires_grad=True)
    libraries = (
        (ours, optim, optim.clip_grad_norm),
        (theirs, torch.optim, torch.nn.utils.clip_grad_norm_),
    )
    for weight, library, clip in libraries:
        optimizer = getattr(library, name)([weight], lr=0.1, **options)

        def step(weight=weight, optimizer=optimizer, clip=clip):
            optimizer.zero_grad()
            (weight * weight - 2j).abs().sum().backward()
            clip([weight], 1.0)
            optimizer.step()

        frozen = nt.compile(step, frozen=True) if weight is ours else step
        for each in (step, step, frozen, frozen, frozen):
            each()
    assert_close([ours], [theirs.detach().numpy()], 1e-9)
