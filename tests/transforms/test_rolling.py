"""The default `nt.scan`, which rolls repeated steps into a loop, against a plain Python loop."""

import concurrent.futures
import contextlib
import random
import signal
import sys
import traceback

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Float64, Int64, nn
from namedtensor.compiler import blocked_loop
from namedtensor.compiler.passes import simplify
from namedtensor.named.pytree import tensors_in
from namedtensor.transforms.scan import rolling
from namedtensor.transforms.scan.speculation import Speculation
from tests.dims import Batch, Embed, Hidden, Time, Vocab
from tests.transforms import test_loops as loops
from tests.transforms.test_loops import WRAPS, agrees, cell, python_loop, slow
from tests.transforms.test_vmap_and_scan import close, randn

wraps = pytest.mark.parametrize("wrap", WRAPS)


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The length of each run of steps that a loop has taken. Short scans are rolled too."""
    lengths, follow = [], Speculation.follow

    def spy(self):
        lengths.append(follow(self))
        return lengths[-1]

    monkeypatch.setattr(rolling, "_FEWEST_COMPILED", 5)
    monkeypatch.setattr(rolling, "_FEWEST_UNCOMPILED", 5)
    monkeypatch.setattr(Speculation, "follow", spy)
    return lengths


def test_values_and_gradients(runs):
    agrees(loops.recurrent, "cpu", length=9, frozen=False)
    assert runs == [6]


@slow
@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_that_returns_to_python_on_the_way(reverse, runs, monkeypatch):
    blocked_loop._shared_blocks.cache_clear()  # Each has its size from the real estimate.
    for module in (blocked_loop, simplify):
        monkeypatch.setattr(module, "work_each_step", lambda loop: simplify.UNINTERRUPTED // 4)
    agrees(loops.recurrent, "cpu", length=13, frozen=False, reverse=reverse)
    assert runs == [10]


ROLLED = {loops.recurrent, loops.trees, loops.counted, loops.no_carry, loops.nested, loops.wide}


@slow
@wraps
@pytest.mark.parametrize("program", loops.PROGRAMS)
def test_every_program_to_second_order(program, wrap, runs):
    agrees(program, "cpu", 2, 8, wrap, frozen=False, reverse=wrap == "compiled")
    assert min(runs, default=0) >= 4 or program not in ROLLED


def _added_in_place(h, x, w):
    h += x
    h[Embed, 0] = h[Embed, 1] * 0.5
    return h.tanh()


def _gated(h, x, w):
    with nt.no_grad():
        gate = (h * x).sigmoid()
    return h * gate + x


OPERATIONS = [
    lambda h, x, w: cell(h.permute(Batch, Embed), x, w),
    lambda h, x, w: nt.vmap(lambda h, x: h * x.sum().cos(), h, x, over=Batch),
    _added_in_place,
    _gated,
    lambda h, x, w: (h * x).sin(),
    lambda h, x, w: h.softmax(Embed) + x * 0.25,
    lambda h, x, w: nt.where(x > 0, h, h.detach() * w.mean()),
    lambda h, x, w: (h - h.mean(Batch)).permute(Embed, Batch) + x.cos(),
    lambda h, x, w: h.cumsum(Embed).tanh(),
    lambda h, x, w: x * h.logsumexp(Embed).tanh(),
]


def _kept(h, given):
    given["kept"].append(h)
    return h


def _kept_without_gradient(h, given):
    given["kept"].append(h.detach() * 2)
    return h


def _read(h, given):
    given["read"].append(h.sum().item())
    return h


def _read_by_another_thread(h, given):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        given["read"].append(float(pool.submit(h.numpy).result().sum()))
    return h


def _rescaled(h, given):
    given["scale"] *= -0.5
    return h


def _other_weights(h, given):
    given["w"] = given["w"].sin()
    return h


def _overwritten_weights(h, given):
    given["w"].mul_(0.5)
    return h


def _fewer_calls(h, given):
    given["skips"] = not given["skips"]
    return h


def _caught(h, given):
    with contextlib.suppress(nt.DimError):
        h.sum(Vocab)
    return h


def _without_gradient(h, given):
    given["blocks"].enter_context(nt.no_grad())
    return h


EVENTS = [
    *(_kept, _kept_without_gradient, _rescaled, _other_weights, _overwritten_weights),
    *(_fewer_calls, _caught, _without_gradient),
    lambda h, given: h.cos(),
    lambda h, given: h.detach(),
    lambda h, given: h + nt.tensor(0.5, dtype=Float64),
    lambda h, given: h + loops.own_exp(-h * h),
    lambda h, given: h - 0.1 * nt.grad((h * given["w"].sum()).sum(), wrt=given["w"]).mean(),
]
READS = [_read, _read_by_another_thread]


def random_program(seed, events):
    """A random step, which on a few random steps does something else at a random point."""
    rng = random.Random(seed)
    operations, length = rng.choices(OPERATIONS, k=rng.randint(1, 4)), rng.randint(5, 24)
    moments = [(rng.randrange(length), rng.randrange(len(operations) + 1)) for _ in range(3)]
    due = {
        moment: rng.choice(events) for moment in moments[: rng.randint(bool(events), 3)] if events
    }

    drift = rng.choice([0.0, 0.01]) if events else 0.0

    def program(scan, h, x, w):
        given = {"kept": [], "read": [], "scale": 0.9, "w": w.clone(), "skips": False, "t": 0}

        def step(carry, x):
            (h, other), t = carry, given["t"]
            given["t"] += 1
            with contextlib.ExitStack() as given["blocks"]:
                for i, operation in enumerate([*operations, None]):
                    h = due[t, i](h, given) if (t, i) in due else h
                    if operation is not None and not (i and given["skips"]):
                        h = operation(h.clone(), x, given["w"])
                return (other * given["scale"] + h * (1 + t * drift), h), {"y": h * x}

        results = scan(step, (h, h.cos()), x)
        kept = [x for x in given["kept"] if x.requires_grad]
        total = sum(x.sum() for x in tensors_in(results))
        slopes = nt.grad(total, wrt=kept, unused="zeros") if kept and total.requires_grad else ()
        read = [nt.tensor(x, dtype=Float64) for x in given["read"]]
        return results, given["kept"], slopes, read

    return program, length, rng.random() < 0.5


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(x, marks=slow) for x in range(2, 60))])
def test_a_step_may_do_something_else_at_any_moment(seed):
    wrap = ("eager", "compiled", "eager", "replayed")[seed % 4]
    program, length, reverse = random_program(seed, EVENTS + READS * 2 * (wrap != "replayed"))
    agrees(program, "cpu", 1, length, wrap, frozen=False, reverse=reverse)


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=slow) for x in range(1, 18))])
def test_random_frozen_steps(seed, device):
    program, length, reverse = random_program(seed, [])
    length = (length, 0, 1)[max(seed % 6 - 3, 0)]
    agrees(program, device, 1 + seed % 2, length, [*WRAPS][seed // 6], reverse=reverse)


@wraps
def test_the_python_runs_on_every_step_and_may_count_in_the_carry(wrap, runs):
    seen = []

    def step(carry, x):
        seen.append(t := carry["t"])
        return {"sum": carry["sum"] + x, "t": t + 1}, None

    run = WRAPS[wrap](lambda x: nt.scan(step, {"t": 0, "sum": nt.zeros()}, x, over=Time)[0])
    last = run(nt.arange(Time(30)).astype(nt.Float32))
    assert (last["t"], last["sum"].item(), seen, runs) == (30, 435, [*range(30)], [27])


def test_a_compiled_scan_is_as_long_whatever_its_length():
    def slope(x):
        last, ys = nt.scan(lambda h, x: (h.cos() * x, h), nt.ones(dtype=Float64), x, over=Time)
        return nt.grad(last + ys.sum(), wrt=x)

    lines = set()
    for length in (100, 6000):
        compiled, x = nt.compile(slope), randn(Time(length))
        close(compiled(x), slope(x))
        assert "1 compilation(s)" in compiled.explain()
        lines.add(compiled.explain().count("\n"))
    assert max(lines) < min(lines) + 4 < 80


def test_a_step_that_now_and_then_reads_is_rolled_in_between(runs):
    read = []

    def step(carry):
        total, t = carry
        if t % 30 == 29:
            read.append(total.item())
        return (total + 1, t + 1), total

    ys = nt.scan(step, (nt.zeros(), 0), over=Time(90))[1]
    assert (read, ys.tolist(), runs) == ([29, 59, 89], [*range(90)], [27, 28, 28])


def test_a_step_that_returns_nothing():
    one, kept, steps = nt.ones(), [], iter(range(9))

    def step(_):
        two = one + 1
        kept.extend([two] * (next(steps) == 6))
        return None, None

    assert nt.scan(step, None, over=Time(9)) == (None, None) and kept[0].item() == 2


def _timed(scan, h, x, w):
    """Floats, flags and indices that Python works out anew on each step."""

    def step(carry, x):
        h, t = carry
        h[Embed, t % 3] = h[Embed, (t + 1) % 3] * (1 / (t + 1)) + w[Embed, t % 2, Hidden, 0]
        return ((h * (t % 2 == 0) + x * t).sin(), t + 1), h[Embed, t % 2 : t % 2 + 2] + 0.5

    return scan(step, (h, 0), x)


@pytest.mark.parametrize("wrap", ["eager", *(pytest.param(x, marks=slow) for x in [*WRAPS][1:])])
def test_numbers_that_vary_are_rolled_too(wrap, runs):
    agrees(_timed, "cpu", 1, 12, wrap, frozen=False, reverse=wrap == "compiled")
    assert min(runs) >= 8


@pytest.mark.parametrize("wrap", ["eager", "compiled"])
def test_a_python_index_that_runs_off_the_end(wrap, runs):
    table, seen = nt.arange(Vocab(8)), []

    def step(total):
        seen.append(None)
        return total + table[Vocab, len(seen) - 1], None

    with pytest.raises(IndexError, match="index 8 is out of range"):
        WRAPS[wrap](lambda: nt.scan(step, nt.zeros(dtype=Int64), over=Time(12)))()
    assert len(seen) == 9


def test_a_number_keeps_its_type_and_its_sign():
    numbers = iter([0.0] * 6 + [-0.0] * 6)
    one = nt.ones()
    ys = nt.scan(lambda _: (None, one / next(numbers)), None, over=Time(12))[1]
    assert ys.tolist() == [np.inf] * 6 + [-np.inf] * 6


@wraps
def test_draws_and_running_statistics_are_those_of_the_loop(wrap, runs):
    def run(loop, wrap):
        nt.seed(1)
        norm, dropout = nn.BatchNorm(Embed(2)), nn.Dropout(0.5)
        x = nt.randn(Time(12), Batch(3), Embed(2))
        f = wrap(lambda: loop(lambda _, x: (None, dropout(norm(x))), None, x, over=Time)[1])
        return f().detach(), f().detach(), *norm.state_dict().values(), nt.rand()

    for pair in zip(run(nt.scan, WRAPS[wrap]), run(python_loop, WRAPS["eager"]), strict=True):
        assert nt.allclose(*pair, atol=1e-5)
    assert set(runs) == (set() if wrap == "eager" else {9})


@pytest.mark.parametrize("wrap", ["eager", "compiled"])
def test_a_bad_index_is_raised_at_its_own_line_and_step(wrap, runs):
    table, seen = nt.arange(Vocab(4)), []

    def step(total, i):
        seen.append(None)
        return total + table[Vocab, i], None

    run = WRAPS[wrap](lambda i: nt.scan(step, nt.zeros(dtype=Int64), i, over=Time)[0])
    assert run(nt.tensor([1, 3] * 6, Time)).item() == 24 and runs == [9]
    with pytest.raises(IndexError, match="index 4 is out of range") as caught:
        run(nt.tensor([1] * 7 + [4] * 5, Time))
    assert step.__code__ in [frame.f_code for frame, _ in traceback.walk_tb(caught.tb)]
    assert len(seen) == 12 + 8


@wraps
def test_a_computed_index(wrap, runs):
    def step(t):
        return t + 1, table[Vocab, t]

    table = nt.arange(Vocab(12)) * 2
    run = WRAPS[wrap](lambda t: nt.scan(step, t, over=Time(12))[1])
    assert run(nt.tensor(0)).tolist() == table.tolist()
    assert runs == ([] if wrap == "eager" else [9])
    with pytest.raises(IndexError, match=r"out of range for Vocab\(12\)"):
        run(nt.tensor(4))


@pytest.mark.parametrize("wrap", ["eager", "compiled"])
def test_what_a_failed_step_has_left_about_has_its_value(wrap, runs):
    kept, steps = [], iter(range(9))

    def step(total):
        if next(steps) == 7:
            kept.append(total * 2)
            raise KeyError
        return total + 1, None

    with pytest.raises(KeyError):
        WRAPS[wrap](lambda: nt.scan(step, nt.zeros(), over=Time(9)))()
    assert kept[0].item() == 14


@pytest.mark.parametrize(
    ("late", "error", "words"),
    [
        (lambda h: (h[Embed, :1], h), nt.SizeError, "the first carry has"),
        (lambda h: (h, h[Embed, :1]), nt.SizeError, "Embed"),
        (lambda h: (h, 3), nt.DimError, "only tensors can differ"),
        (lambda h: h, nt.DimError, "not a pair"),
    ],
)
def test_a_late_step_is_checked_too(late, error, words):
    steps = iter(range(9))

    def step(h):
        return late(h) if next(steps) == 8 else (h + 1, h)

    with pytest.raises(error, match=words):
        nt.scan(step, nt.ones(Embed(2)), over=Time(9))


def test_an_array_that_has_been_lent_may_be_refilled():
    array = np.zeros((), "f4")
    lent = nt.tensor(array, copy=False)

    def step(total):
        array[()] += 1
        return total + lent, None

    assert nt.scan(step, nt.zeros(), over=Time(10))[0].item() == 55


def test_a_frozen_function_in_the_step_is_still_replayed():
    calls = []

    @nt.compile(frozen=True)
    def doubled(x):
        calls.append(None)
        return x * 2

    last, _ = nt.scan(lambda x: (doubled(x), None), nt.ones(), over=Time(10))
    assert (last.item(), len(calls)) == (1024, 1)


def test_a_large_step_is_left_to_the_tape(runs):
    w = nt.ones(Embed(256), Hidden(256))
    nt.scan(lambda h: (cell(h, 1, w), None), nt.ones(Batch(64), Embed(256)), over=Time(6))
    assert not runs


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGUSR1")
def test_a_signal_handler_is_no_part_of_the_step(runs):
    w, seen, steps = nt.ones(), [], iter(range(12))

    def step(total):
        if next(steps) == 6:
            signal.raise_signal(signal.SIGUSR1)
        return total + w, None

    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(w.add_(1).item()))
    try:
        assert nt.scan(step, nt.zeros(), over=Time(12))[0].item() == 6 + 2 * 6
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert seen == [2] and runs[0] == 4
