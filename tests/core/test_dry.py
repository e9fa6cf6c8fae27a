"""Dry runs: every check and no data, with real tensors left as they were."""

import copy
import gc
import pickle
import re
import subprocess
import sys
import threading
import traceback
import tracemalloc

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import BFloat16, Float64, Int64, nn, optim
from tests import static
from tests.dims import Batch, Channel, Embed, Height, Hidden, Seq, Time, Vocab, Width

HUGE = 1_000_000
PLANE = Height, Width


def is_dry(x):
    return repr(x).endswith("no values, from a dry run")


def values_of(stateful):
    return {key: x.tolist() for key, x in stateful.state_dict().items()}


class Network(nn.Module):
    """It has parameters, buffers, a cache and draws."""

    def __init__(self, hidden=8):
        self.up = nn.Linear(Embed(4), Hidden(hidden))
        self.norm, self.drop = nn.BatchNorm(Hidden(hidden)), nn.Dropout(0.5)
        self._waves = (0.1 * nt.arange(Hidden(hidden))).cos()

    def __call__(self, x):
        return self.drop(self.norm(self.up(x)) * self._waves)


def training(model):
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    schedule = optim.Cosine(optimizer, steps=10, warmup=2)

    def step():
        loss = model(nt.randn(Batch(5), Embed(4))).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        return loss

    return step, optimizer, schedule


WRAPPERS = {
    "eager": lambda step: step,
    "compiled": nt.compile,
    "frozen": nt.compile(frozen=True),
    "detecting": lambda step: nt.detect_anomaly()(step),
}
wrapped = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@wrapped
def test_a_model_too_large_for_memory_trains(wrap):
    with nt.dry_run():
        model = Network(HUGE * HUGE)
        step = wrap(training(model)[0])
        losses = [step() for _ in range(3)]
    assert all(map(is_dry, [*losses, *model.state_dict().values()]))
    assert model.up.weight.grad.shape == (Hidden(HUGE * HUGE), Embed(4))


@wrapped
@pytest.mark.parametrize("before", [0, 2])
def test_a_real_run_goes_on_as_if_there_had_been_none(wrap, before):
    def run(dry_steps):
        nt.seed(0)
        model = Network()
        step, *others = training(model)
        step = wrap(step)
        for _ in range(before):
            step()
        with nt.dry_run():
            nt.seed(dry_steps)
            assert all(is_dry(step()) for _ in range(dry_steps))
        grads = [None if x.grad is None else x.grad.tolist() for x in model.parameters()]
        return grads, step().item(), [values_of(x) for x in (model, *others)]

    assert run(3) == run(0)


def test_it_takes_no_memory():
    tracemalloc.start()
    with nt.dry_run():
        training(Network(50 * HUGE).astype(BFloat16).astype(Float64))[0]()
        nt.ones(Batch(HUGE), Seq(1000)).cumsum(Seq)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_long_run_keeps_no_history():
    with nt.dry_run():
        total, counts = nt.zeros(Batch(2)), []
        for _ in range(2):
            for _ in range(600):
                total += nt.ones(Batch(2))
                nt.randint(Batch(2), high=3)
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] < counts[0] + 100


def test_seventy_billion_parameters_take_seconds():
    pytest.importorskip("resource")
    command = [sys.executable, "benchmarks/dry_run.py"]
    printed = subprocess.check_output(command, cwd=static.ROOT, text=True).replace(",", "")
    parameters, seconds, megabytes = map(float, re.findall(r"[\d.]+", printed))
    assert parameters == 68_976_648_192 and seconds < 5 and megabytes < 500


def mismatched_channels():
    first = nn.Conv2d(Channel(3), Channel(64), over=PLANE)
    second = nn.Conv2d(Channel(32), Channel(64), over=PLANE)
    x = first(nt.randn(Batch(HUGE), Channel(3), Height(224), Width(224)))
    return second(x)


def unshifted_labels():
    tokens = nt.randint(Batch(8), Seq(4097), high=50_000)
    logits = nn.Embedding(Vocab(50_000), nt.twin(Vocab)(50_000))(tokens[Seq, :-1])
    return nn.cross_entropy(logits, tokens, over=nt.twin(Vocab))


def too_few_positions():
    table = nn.Embedding(Time(1024), Embed(HUGE))
    return table(nt.arange(Seq(1025)))


def too_few_classes():
    for _ in range(300):  # A long stream is followed too.
        labels = nt.randint(Batch(64), high=7)
    return nn.cross_entropy(nt.randn(Batch(64), Vocab(4)), labels, over=Vocab)


def gradient_twice():
    loss = nt.randn(Batch(HUGE), requires_grad=True).exp().sum()
    return loss.backward(), loss.backward()


@wrapped
@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (mismatched_channels, nt.SizeError, r"the weights are for Channel\(32\)"),
        (unshifted_labels, nt.SizeError, "Seq has two sizes"),
        (too_few_positions, IndexError, "index 1024 is out of range"),
        (too_few_classes, IndexError, r"out of range for Vocab\(4\)"),
        (gradient_twice, nt.GradientError, "an earlier backward"),
    ],
)
def test_a_mistake_is_raised_at_its_line(mistake, error, words, wrap):
    with pytest.raises(error, match=words) as caught, nt.dry_run():
        wrap(mistake)()
    own = [x for x in traceback.extract_tb(caught.tb) if x.filename == __file__]
    assert own[-1].name == mistake.__name__ and own[-1].line.startswith("return")
    assert nt.ones().item() == 1


def test_indices_that_are_unknown_or_too_many_are_taken_on_trust():
    with nt.dry_run():
        table = nn.Embedding(Vocab(4), Embed(2))
        assert is_dry(table(nt.randn(Batch(8), Seq(100)).argmax(Seq)))
        assert is_dry(table(nt.arange(Seq(HUGE * HUGE))))


@pytest.mark.parametrize(
    "read",
    [
        *(float, int, bool, pickle.dumps, np.from_dlpack, "{:.2f}".format),
        *(lambda x: x.item(), lambda x: x.tolist(), lambda x: x.numpy()),
        *(lambda x: nt.allclose(x, x), lambda x: x[Batch, x > 0]),
    ],
)
def test_reading_a_value_is_an_error_inside_and_afterwards(read):
    with nt.dry_run(), pytest.raises(nt.DryRunError, match="after the block"):
        read(x := nt.ones(Batch(1)))
    with pytest.raises(nt.DryRunError, match=r"nt\.restore"):
        read(x)


@wrapped
def test_a_dry_tensor_cannot_enter_a_real_computation(wrap):
    with nt.dry_run():
        dry = nt.ones(Batch(2))
    real = nt.ones(Batch(2))
    with pytest.raises(nt.DryRunError, match="was made in a dry run"):
        wrap(lambda: real.add_(dry))()
    assert real.tolist() == [1, 1]


def test_a_real_tensor_can_be_read_until_it_is_written():
    x = nt.ones(Batch(2))
    with nt.dry_run():
        assert x.tolist() == [1, 1]
        x += nt.randn(Batch(2), requires_grad=True)
        assert x.requires_grad and is_dry(x)
    assert x.tolist() == [1, 1] and not x.requires_grad


def test_a_real_result_can_still_be_differentiated():
    w = nt.tensor([1.0, 2.0], Batch, requires_grad=True)
    loss = w.square().sum()
    with nt.dry_run():
        loss.backward()
        w.grad.mul_(2)
        assert is_dry(w.grad)
    assert w.grad is None
    loss.backward()
    assert w.grad.tolist() == [2, 4]


def test_a_real_model_is_not_converted():
    model = Network()
    with nt.dry_run():
        assert copy.deepcopy(model).astype(BFloat16).up.weight.dtype is BFloat16
        with pytest.raises(nt.WriteError, match="could not undo"):
            model.astype(BFloat16)
    assert model.up.weight.dtype is nt.Float32


def test_other_threads_run_for_real():
    x, seen = nt.ones(), []
    with nt.dry_run():
        x += 1
        thread = threading.Thread(target=lambda: seen.append((x * 3).item()))
        thread.start()
        thread.join()
    assert seen == [3]


def test_it_nests_in_itself_but_in_no_transform():
    def dry(x):
        with nt.dry_run():
            return x + 1

    with nt.dry_run():
        assert is_dry(nt.vmap(dry, nt.ones(Batch(2)), over=Batch)) and is_dry(nt.ones())
    with pytest.raises(nt.NamedTensorError, match="Put it around that call"):
        nt.compile(dry)(nt.ones())


def per_example(w, x):
    return nt.vmap(lambda row: nt.grad(nn.dropout(row * w).square().sum(), wrt=w), x, over=Batch)


def scanned(frozen):
    def run(w, x):
        def step(state, item):
            state = (state * w + item + nt.randn_like(item)).tanh()
            return state, state.sum(Embed)

        return nt.scan(step, nt.zeros_like(x[Seq, 0]), x, over=Seq, frozen=frozen)[1]

    return run


def customised(w, x):
    return nt.custom_grad(lambda grad, out, y: grad.clip(-1, 1))(lambda y: y * 1)(x * w)


@pytest.mark.parametrize(
    "function",
    [
        per_example,
        scanned(frozen=False),
        scanned(frozen=True),
        customised,
        lambda w, x: nt.vmap(lambda row: scanned(True)(w, row), x, over=Batch),
        lambda w, x: nt.jacobian((x * w).sum(Batch, Embed), wrt=w) * w,
        lambda w, x: w * nt.random(nt.distributions.Gamma(shape=2), *x.shape),
        lambda w, x: nn.LSTM(Embed(4), Hidden(3), over=Seq, bidirectional=True)(x * w)[0],
    ],
)
def test_transforms_give_the_types_of_a_real_run(function):
    def types():
        w = nt.randn(Embed(4), requires_grad=True)
        y = function(w, nt.randn(Batch(2), Seq(3), Embed(4)))
        y.sum().backward()
        return [(x.dims, x.shape, x.dtype, is_dry(x)) for x in (y, w.grad)]

    with nt.dry_run():
        found = types()
    assert found == [(*each[:3], True) for each in types()]


def test_a_frozen_scan_is_not_unrolled():
    with nt.dry_run():
        w = nt.randn(Embed(4), requires_grad=True)
        scanned(frozen=True)(w, nt.randn(Seq(HUGE * 1000), Embed(4))).sum().backward()
    assert is_dry(w.grad)


@pytest.fixture
def saved(tmp_path):
    model = Network()
    step, optimizer, schedule = training(model)
    step()
    state = {"model": model, "optimizer": optimizer, "schedule": schedule}
    nt.save(tmp_path / "run", state | {"random": nt.default_generator()})
    return tmp_path / "run", model, step


@pytest.mark.parametrize("dry_steps", [0, 2])
def test_restore_fills_all_that_a_dry_run_built(saved, dry_steps):
    path, original, real_step = saved
    expected = real_step().item(), values_of(original)
    with nt.dry_run():
        model = Network()
        step, optimizer, schedule = training(model)
        for _ in range(dry_steps):
            step()
    state = {"model": model, "optimizer": optimizer, "schedule": schedule}
    nt.restore(path, state | {"random": nt.default_generator()})
    assert all(x.grad is None for x in model.parameters())
    assert (step().item(), values_of(model)) == expected


def test_a_dry_model_draws_nothing_and_may_be_converted_and_tied_before_it_is_filled(saved):
    path, original, _ = saved
    before = values_of(nt.default_generator())
    with nt.dry_run():
        model = Network()
    model.astype(Float64).freeze()
    nt.restore(path, model, under="model")
    assert values_of(nt.default_generator()) == before and values_of(model) == values_of(original)
    assert model._waves.dtype is Float64 and model._waves.tolist() == original._waves.tolist()


def test_tied_weights_stay_tied():
    def tied():
        model = nn.Sequential(nn.Embedding(Vocab(5), Embed(4)), nn.Linear(Embed(4), Vocab(5)))
        model[1].weight = model[0].weight
        return model

    with nt.dry_run():
        model = tied()
    model.load_state_dict((original := tied()).state_dict())
    assert model[1].weight is model[0].weight and values_of(model) == values_of(original)


def test_a_file_that_does_not_fit_fills_nothing(saved):
    with nt.dry_run():
        model = Network(hidden=9)
    with pytest.raises(nt.CheckpointError, match="nothing was changed"):
        nt.restore(saved[0], model, under="model")
    assert all(map(is_dry, [model._waves, *model.state_dict().values()]))


@pytest.mark.parametrize("draw", [nt.randn, nt.randperm])
def test_a_cache_that_cannot_be_computed_fills_nothing(saved, draw):
    with nt.dry_run():
        model = Network()
        model._noise = draw(Hidden(8))
    with pytest.raises(nt.CheckpointError, match=r"model\._noise is not in the saved state"):
        nt.restore(saved[0], model, under="model")
    assert all(map(is_dry, [model._waves, *model.state_dict().values()]))


def test_files_are_checked_but_neither_read_nor_written(saved):
    path, contents, model = saved[0], saved[0].read_bytes(), Network()
    before = values_of(model)
    with nt.dry_run():
        nt.restore(path, model, under="model")
        with nt.Checkpoint(path) as file:
            weight = file.tensor("model.up.weight", Embed, Hidden, dtype=Float64)
        assert is_dry(weight) and (weight.shape, weight.dtype) == ((4, 8), Float64)
        with pytest.raises(nt.SizeError):
            nt.restore(path, Network(hidden=9), under="model")
        with pytest.raises(nt.DryRunError, match="no values to save"):
            nt.save(path, {"step": 3})
    assert values_of(model) == before and path.read_bytes() == contents


def test_a_dry_model_can_be_shown_but_not_saved(tmp_path):
    with nt.dry_run():
        model, count = Network(), nt.zeros(dtype=Int64)
    assert "Hidden(8)" in repr(model) and "Hidden" in model._repr_html_()
    with nt.dry_run():
        assert "lr=?" in repr(training(model)[1])
    assert "no values" in count._repr_html_()
    with pytest.raises(nt.DryRunError):
        nt.save(tmp_path / "model", model)
    assert not list(tmp_path.iterdir())
