import copy
import math
import pickle

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import nn, optim
from tests.dims import Batch, Embed, Hidden
from tests.training import MODES, Net, batch, compiled, same_state, trainer

SETTINGS = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.05, "betas": (0.0, 0.5), "weight_decay": 0.3}),
    ("RMSprop", {}),
    (
        "RMSprop",
        {"alpha": 0.9, "eps": 1e-3, "momentum": 0.5, "centered": True, "weight_decay": 0.1},
    ),
    ("Adagrad", {}),
    (
        "Adagrad",
        {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5, "weight_decay": 0.1},
    ),
]
SHAPES = [(Hidden(3), Embed(4)), (Embed(4),), (), (Batch(0),), (Embed(2),)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_fifty_steps_match_pytorch(name, settings, dtype, tolerance, device):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.normal(size=shape), dtype) for shape in SHAPES]
    ours = [
        nn.parameter(nt.tensor(a, *dims, device=device))
        for a, dims in zip(arrays, SHAPES, strict=True)
    ]
    theirs = [torch.tensor(a, requires_grad=True) for a in arrays]

    def groups(weights):
        return [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.01, "weight_decay": 0.02}]

    optimizer = getattr(optim, name)(groups(ours), **settings)
    reference = getattr(torch.optim, name)(groups(theirs), **settings)
    for step in range(50):
        optimizer.zero_grad()
        reference.zero_grad()
        for i, (x, y) in enumerate(zip(ours, theirs, strict=True)):
            if i == 0 or (i < 4 and step % (i + 2) > 0):  # Some come and go; one never has any.
                gradient = np.asarray(rng.normal(size=y.shape), dtype)
                x.grad, y.grad = nt.tensor(gradient, *x.dims, device=device), torch.tensor(gradient)
        norms = optim.clip_grad_norm(ours, 4.0), torch.nn.utils.clip_grad_norm_(theirs, 4.0)
        assert norms[0].item() == pytest.approx(norms[1].item(), rel=1e-6)
        if step == 30:
            optimizer.groups[1].lr = reference.param_groups[1]["lr"] = 0.002
        optimizer.step()
        reference.step()
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(x.numpy(), y.detach().numpy(), rtol=tolerance, atol=tolerance)


def test_the_first_adam_step_is_the_rate_against_the_sign():
    w = nn.parameter(nt.zeros(Embed(2)))
    w.grad = nt.tensor([100.0, -0.01], Embed)
    optim.Adam([w], lr=0.5).step()
    assert w.tolist() == pytest.approx([-0.5, 0.5], rel=1e-5)


def history(mode, device):
    """Train through everything that a compiled step must follow."""
    nt.seed(1)
    model = Net()
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    schedule = optim.Cosine(optimizer, 30, warmup=2)
    model.to(device)
    scheduled, plain = (trainer(model, optimizer, x, mode) for x in (schedule, None))
    x, losses = batch().to(device), []

    def train(step):
        losses.extend(step(x).item() for _ in range(3))

    train(scheduled)
    optimizer.lr = 0.2
    train(plain)
    snapshots = model.state_dict(), optimizer.state_dict()
    model.eval()
    train(plain)
    model.load_state_dict(snapshots[0])
    optimizer.load_state_dict(snapshots[1])
    train(scheduled)
    model.train().astype(nt.Float64)
    train(scheduled)
    model.first.freeze()
    train(scheduled)
    model.first.unfreeze()
    train(scheduled)
    return [*losses, optimizer.lr]


@pytest.mark.parametrize("mode", MODES[1:])
def test_compiled_steps_follow_rates_modes_state_dtypes_and_freezing(mode, device):
    assert history(mode, device) == pytest.approx(history("eager", device), rel=1e-4)


def test_a_frozen_update_reads_gradients_that_were_made_outside_it():
    weights = [nn.parameter(nt.zeros(Embed(1))) for _ in range(2)]
    optimizer = optim.SGD(weights, lr=1.0)

    @nt.compile(frozen=True)
    def update():
        optim.clip_grad_norm(weights, 100.0)
        optimizer.step()
        optimizer.zero_grad()

    update()
    for which, slope in [(0, 1.0), (0, 2.0), (1, 4.0), (0, 8.0)]:
        (weights[which] * slope).sum().backward()
        update()
    assert [w.item() for w in weights] == [-11.0, -4.0]


@pytest.mark.parametrize("half", [nt.BFloat16, nt.Float16])
def test_half_precision_weights_keep_float32_state(half):
    model = Net()
    optimizer = optim.Adam(model.parameters(), lr=0.125)
    before = model.astype(half).first.weight.detach()
    model.first.weight.grad = nt.ones(*before.shape, dtype=half) * 2.0**-14
    optimizer.step()
    square = optimizer.state_dict()["groups.0.exp_avg_sq.0"]
    assert square.dtype is nt.Float32 and model.first.weight.dtype is half
    np.testing.assert_allclose(square.numpy(), 0.001 * 2.0**-28, rtol=1e-5)
    moved = (before - model.first.weight).astype(nt.Float32)
    np.testing.assert_allclose(moved.numpy(), 0.125, atol=0.02)


HALF_SETTINGS = [
    ("SGD", {"lr": 1e-4}),
    ("SGD", {"lr": 1e-5, "momentum": 0.9, "weight_decay": 0.1}),
    ("AdamW", {"lr": 1e-4}),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("half", [nt.BFloat16, nt.Float16])
@pytest.mark.parametrize(("name", "settings"), HALF_SETTINGS)
def test_half_precision_weights_move_as_float32_ones_do(name, settings, half, mode, device):
    start = nt.tensor([1.0, -2.5, 0.0, 0.75], Embed, device=device)
    slope = nt.tensor([1.0, -0.5, 2.0, 1.5], Embed, device=device)
    w, exact = nn.parameter(start.astype(half)), nn.parameter(start)
    optimizer = getattr(optim, name)([w, exact], **settings)

    def step():
        optimizer.zero_grad()
        ((w.astype(nt.Float32) + exact) * slope).sum().backward()
        optimizer.step()

    step = compiled(step, mode)
    for _ in range(300):
        step()
    master = optimizer.state_dict()["groups.0.master.0"]
    np.testing.assert_allclose(master.numpy(), exact.numpy(), rtol=1e-6)
    assert nt.equal(w, master.astype(half)) and (w != start.astype(half)).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_write_to_a_half_precision_weight_replaces_the_kept_bits(mode):
    w = nn.parameter(nt.full(256.0, Embed(3), dtype=nt.BFloat16))
    optimizer = optim.SGD([w], lr=0.125)
    step = compiled(optimizer.step, mode)
    w.grad = nt.ones_like(w)
    for _ in range(3):
        step()
    assert w.tolist() == [256] * 3
    with nt.no_grad():
        w[Embed, :2] = nt.tensor([0.0, 1.0], Embed, dtype=nt.BFloat16)
    for _ in range(3):
        step()
    assert w.tolist() == [-0.375, 0.625, 255]


def test_only_half_precision_weights_have_a_master():
    model = Net()
    optimizer = optim.SGD(model.parameters())
    model.first.astype(nt.BFloat16)
    assert list(optimizer.state_dict())[2:] == ["groups.0.master.0", "groups.0.master.1"]
    saved = optimizer.state_dict()
    model.astype(nt.Float32)
    optimizer.load_state_dict(saved)
    assert list(optimizer.state_dict()) == ["groups.0.lr", "groups.0.steps"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("late", [False, True], ids=["frozen first", "frozen afterwards"])
def test_frozen_weights_are_skipped_and_have_no_state_until_they_thaw(late, mode):
    model, x = Net().eval(), batch()
    twin, before = copy.deepcopy(model), model.first.state_dict()
    if not late:
        model.first.freeze()
    optimizer = optim.AdamW(model.parameters(), lr=0.05, weight_decay=0.5)
    model.first.freeze()
    step = trainer(model, optimizer, mode=mode)
    twin.first.freeze()
    halves = [optim.AdamW(x.parameters(), lr=0.05, weight_decay=0.5) for x in twin.modules()[1:]]

    def train():
        for _ in range(3):
            step(x)
            trainer(twin, halves[1])(x)
            halves[0].step()
            twin.zero_grad()

    train()
    assert same_state(model.first, before)
    assert {key[-1] for key in optimizer.state_dict() if "exp_avg" in key} == {"2", "3"}
    model.unfreeze(), twin.unfreeze()
    train()
    assert optimizer.state_dict()["groups.0.steps"].tolist() == [3, 3, 6, 6]
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


def test_a_shared_weight_is_updated_once():
    w = nn.parameter(nt.ones())
    w.grad = nt.ones()
    optim.SGD([w, w], lr=0.25).step()
    assert w.item() == 0.75


@pytest.mark.parametrize("wrap", [lambda f: f, nt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_stale_copy_of_a_parameter_is_refused(wrap, by_hand):
    weight = nn.parameter(nt.ones(Embed(2), Hidden(2)))
    tied, optimizer = weight.T, optim.SGD([weight], lr=0.25)
    backward = wrap(lambda: tied.square().sum().backward())
    backward()
    backward()
    if by_hand:
        with nt.no_grad():
            weight -= 0.25 * weight.grad
    else:
        optimizer.step()
    with pytest.raises(nt.GradientError, match="left from an earlier step"):
        backward()
    assert (weight.tolist(), weight.grad.tolist()) == ([[0, 0], [0, 0]], [[4, 4], [4, 4]])


def test_a_frozen_step_refuses_a_gradient_through_an_older_activation():
    weight = nn.parameter(nt.ones(Embed(2), Hidden(2)))
    tied = weight.T
    assert nt.compile(lambda: tied.sum(), frozen=True)().item() == 4
    with pytest.raises(nt.GradientError, match="cannot cross the border"):
        nt.compile(lambda: tied.square().sum().backward(), frozen=True)()
    assert weight.grad is None


def test_a_step_changes_no_snapshot_and_no_graph():
    w = nn.parameter(nt.tensor([1.0, 2.0], Embed))
    optimizer = optim.SGD([w], lr=1.0, momentum=0.5)
    w.grad = nt.ones(Embed(2))
    array, state, square = w.numpy(), optimizer.state_dict(), (w * w).sum()
    optimizer.step()
    assert array.tolist() == [1.0, 2.0] and state["groups.0.momentum_buffer.0"].tolist() == [0, 0]
    assert nt.grad(square, wrt=w).tolist() == [2.0, 4.0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_whole_run_trains_on_alike(duplicate):
    model, x = Net().eval(), batch()
    optimizer = optim.AdamW(model.parameters())
    run = model, optimizer, optim.StepDecay(optimizer, 2)
    trainer(*run)(x)
    other = duplicate(run)
    for each in (run, other) * 3:
        trainer(*each)(x)
    assert all(same_state(a, b) for a, b in zip(run, other, strict=True))


def test_groups_keep_their_proportion():
    a, b = (nn.parameter(nt.ones()) for _ in range(2))
    optimizer = optim.SGD([{"params": [a], "lr": 0.125}, {"params": [b]}], lr=0.5)
    assert optimizer.lr == 0.5
    optimizer.lr = 0
    optimizer.lr = 2
    assert [group.lr for group in optimizer.groups] == [0.5, 2.0]
    optim.Warmup(optimizer, 4)
    assert [group.lr for group in optimizer.groups] == [0.125, 0.5]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda o: optim.Warmup(o, 4), [0.5, 1, 1.5, 2, 2, 2]),
        (lambda o: optim.Cosine(o, 3), [2, 1.5, 0.5, 0, 0, 0]),
        (lambda o: optim.Cosine(o, 4, warmup=2, min_lr=1), [1, 2, 2, 1.5, 1, 1]),
        (lambda o: optim.Cosine(o, 2, warmup=4), [0.5, 1, 1.5, 2]),
        (lambda o: optim.StepDecay(o, 2, 0.5), [2, 2, 1, 1, 0.5, 0.5]),
        (lambda o: optim.StepDecay(o, 1, 0.5, warmup=2), [1, 2, 2, 1, 0.5]),
    ],
)
def test_schedules(make, expected, device):
    optimizer = optim.SGD([nn.parameter(nt.ones(device=device))], lr=2)
    schedule = make(optimizer)
    for rate in expected:
        assert optimizer.lr == pytest.approx(rate)
        schedule.step()


@pytest.mark.parametrize("with_rate", [True, False], ids=["version 2", "version 1"])
@pytest.mark.parametrize(
    "make", [lambda o: optim.Cosine(o, 9, warmup=2), lambda o: optim.StepDecay(o, 2)]
)
def test_loading_a_schedule_alone_sets_the_rates(make, with_rate):
    def groups():
        return [{"params": [nn.parameter(nt.ones())], "lr": lr} for lr in (0.5, 2.0)]

    old, new = optim.SGD(groups()), optim.SGD(groups())
    first, second = make(old), make(new)
    for _ in range(5):
        first.step()
    state = {key: x for key, x in first.state_dict().items() if with_rate or ".lr" not in key}
    second.load_state_dict(state)
    assert [x.lr for x in new.groups] == [x.lr for x in old.groups] and same_state(first, second)


def test_a_rate_that_was_set_by_hand_survives_loading_in_either_order():
    optimizer = optim.SGD([nn.parameter(nt.ones())], lr=1.0)
    schedule = optim.Warmup(optimizer, 4)
    optimizer.lr = 7
    saved = [(x, x.state_dict()) for x in (optimizer, schedule)]
    for order in (saved, saved[::-1]):
        schedule.step()
        for part, state in order:
            part.load_state_dict(state)
        assert optimizer.lr == 7


def test_a_replaced_schedule_says_so():
    optimizer = optim.SGD([nn.parameter(nt.ones())])
    first, _ = optim.Warmup(optimizer, 4), optim.Cosine(optimizer, 8)
    with pytest.raises(ValueError, match="pass warmup="):
        first.step()


@pytest.mark.parametrize("dtype", [nt.Float32, nt.BFloat16])
def test_clipping_scales_gradients_whose_squares_overflow(dtype):
    w = nn.parameter(nt.ones(Embed(2), dtype=dtype))
    w.grad = nt.tensor([3 * 2.0**70, 4 * 2.0**70], Embed, dtype=dtype)
    assert optim.clip_grad_norm([w], 5).item() == 5 * 2.0**70
    assert w.grad.tolist() == [3, 4]


def test_clipping_leaves_small_gradients_exactly_and_reports_nan():
    w = nn.parameter(nt.ones(Embed(2)))
    assert optim.clip_grad_norm([w], 1).item() == 0
    w.grad = nt.tensor([3.0, 4.0], Embed)
    assert optim.clip_grad_norm([w], math.inf).item() == optim.clip_grad_norm([w], 6).item() == 5
    assert w.grad.tolist() == [3.0, 4.0]
    w.grad = nt.tensor([math.nan, 4.0], Embed)
    assert math.isnan(optim.clip_grad_norm([w], 1).item())


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: optim.SGD([]), ValueError, "no parameters"),
        (lambda w: optim.SGD([{"params": []}]), ValueError, "no parameters"),
        (lambda w: optim.SGD(w), TypeError, "list of parameters"),
        (lambda w: optim.SGD(Net()), TypeError, r"model.parameters\(\)"),
        (lambda w: optim.SGD(Net().named_parameters()), TypeError, "0 is a tuple"),
        (lambda w: optim.Adam([w, w * 2]), nt.GradientError, "parameter 1.*not a leaf"),
        (lambda w: optim.Adam([w.detach()]), nt.GradientError, "requires no gradient"),
        (lambda w: optim.Adam([{"params": [w]}] * 2), ValueError, "in groups 0 and 1"),
        (lambda w: optim.Adam([{"params": [w], "momentum": 1}]), ValueError, "may have 'lr'"),
        (lambda w: optim.Adam([{"params": [w], "eps": -1}]), ValueError, "eps is -1"),
        (lambda w: optim.Adam([w], lr=math.nan), ValueError, "lr is nan"),
        (lambda w: optim.AdamW([w], betas=(0.9, 1)), ValueError, r"AdamW\(\): a beta is 1"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "needs a momentum"),
        (lambda w: setattr(optim.SGD([w]), "lr", "1e-3"), TypeError, "lr is a str"),
        (lambda w: setattr(optim.SGD([w]), "momentum", 0.9), AttributeError, "momentum"),
        (lambda w: optim.clip_grad_norm([w], -1), ValueError, "max_norm is -1"),
        (lambda w: optim.Cosine(optim.SGD([w]), 0), ValueError, "steps is 0"),
        (lambda w: optim.Warmup([w], 3), TypeError, "takes an optimizer"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(nn.parameter(nt.ones(Embed(2))))
