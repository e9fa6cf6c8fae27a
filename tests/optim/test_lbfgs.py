import math

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import nn, optim
from namedtensor.optim.line_search import Trial, strong_wolfe
from tests.dims import Embed
from tests.training import same_state


def rosenbrock(x, y):
    return ((1 - x) ** 2 + 10 * (y - x * x) ** 2).sum()


def stepper(optimizer, weights, loss=rosenbrock):
    def closure():
        optimizer.zero_grad()
        (found := loss(*weights)).backward()
        return found

    return lambda: optimizer.step(closure).item()


def start(device="cpu"):
    values = np.array([-1.2, 0.3, 2.0]), np.array(0.5)
    return [nn.parameter(nt.tensor(x, *[Embed] * x.ndim, device=device)) for x in values]


@pytest.mark.parametrize("settings", [{"lr": 0.5}, {"lr": 0.3, "history_size": 2, "max_eval": 3}])
def test_it_matches_pytorch(settings, device):
    torch = pytest.importorskip("torch")
    ours = start(device)
    theirs = [torch.tensor(x.numpy(), requires_grad=True) for x in ours]
    step = stepper(optim.LBFGS(ours, max_iter=4, **settings), ours)
    reference = stepper(torch.optim.LBFGS(theirs, max_iter=4, **settings), theirs)
    assert [step() for _ in range(6)] == pytest.approx([reference() for _ in range(6)], rel=1e-7)


def test_a_line_search_finds_the_minimum_and_a_run_resumes(tmp_path, device):
    def run():
        weights = start(device)
        optimizer = optim.LBFGS(weights, max_iter=5, line_search_fn="strong_wolfe")
        return {"weights": weights, "optimizer": optimizer}, stepper(optimizer, weights)

    (first, step), (second, resumed) = run(), run()
    step()
    nt.save(tmp_path / "run", first)
    resumed(), resumed()
    nt.restore(tmp_path / "run", second)
    losses = [step() for _ in range(15)]
    assert losses == [resumed() for _ in range(15)] == sorted(losses, reverse=True)
    assert same_state(first["optimizer"], second["optimizer"])
    assert first["weights"][1].item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("guess", [1e-4, 0.3, 1, 50, 1e4])
@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (lambda t: -t / (t * t + 2), lambda t: (t * t - 2) / (t * t + 2) ** 2),
        (lambda t: (t - 3) ** 4, lambda t: 4 * (t - 3) ** 3),
        (lambda t: -2 * t - math.log(1 - t) if t < 1 else math.nan, lambda t: 1 / (1.0001 - t) - 2),
    ],
)
def test_the_search_meets_both_conditions(loss, slope, guess):
    def trial_at(t):
        return Trial(t, loss(t), slope(t), None)

    end = strong_wolfe(trial_at, trial_at(0), guess, 1e-9)
    assert end.loss <= loss(0) + 1e-4 * end.distance * slope(0) and abs(end.slope) <= -0.9 * slope(
        0
    )


def test_a_closure_that_raises_leaves_the_weights():
    weights, calls = start(), iter(range(3))
    optimizer = optim.LBFGS(weights)
    with pytest.raises(StopIteration):
        stepper(optimizer, weights, lambda x, y: rosenbrock(x, y) + next(calls))()
    assert [x.tolist() for x in weights] == [x.tolist() for x in start()]
    assert same_state(optimizer, optim.LBFGS(start()))
