"""`nn.summary`: its figures against formulas and real runs, and its two tables."""

import re
import tracemalloc

import pytest

import namedtensor as nt
from namedtensor import nn
from tests.dims import Batch, Channel, Embed, Heads, Height, Hidden, Seq, Width


class Block(nn.Module):
    def __init__(self, hidden=32):
        self.up, self.down = (
            nn.Linear(Embed(8), Hidden(hidden)),
            nn.Linear(Hidden(hidden), Embed(8)),
        )

    def __call__(self, x, scale=1.0):
        self.last = x + scale * self.down(self.up(x).tanh())
        return self.last


class Stack(nn.Module):
    def __init__(self, *hidden):
        self.blocks = [Block(size) for size in hidden]

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Recurrence(nn.Module):
    def __init__(self, frozen):
        self.cell, self.frozen = nn.Linear(Embed(8), Embed(8)), frozen

    def __call__(self, x):
        def step(state, item):
            return self.cell(state + item), None

        return nt.scan(step, x[Seq, 0], x, over=Seq, frozen=self.frozen)[0]


def tokens():
    return nt.randn(Batch(4), Seq(10), Embed(8))


def labels(summary):
    return [line[: line.index("Float32")].rstrip() for line in repr(summary).splitlines()[2:-1]]


@pytest.mark.parametrize(
    ("build", "multiply_adds"),
    [
        (Block, 40 * 8 * 32 * 2),
        (lambda: nn.Sequential(nt.compile(Block()), nn.ReLU()), 40 * 8 * 32 * 2),
        (lambda: nn.MultiHeadAttention(Embed(8), Heads(2), over=Seq), 40 * 8 * (4 * 8 + 2 * 10)),
        (lambda: nn.Conv1d(Embed(8), Hidden(6), over=Seq, kernel=3, groups=2), 4 * 8 * 6 * 4 * 3),
        (lambda: nn.GRU(Embed(8), Hidden(5), over=Seq), 40 * 3 * 5 * (8 + 5)),
        (lambda: Recurrence(frozen=False), 40 * 8 * 8),
        (lambda: Recurrence(frozen=True), 40 * 8 * 8),
    ],
)
def test_flops_are_those_of_the_formula(build, multiply_adds):
    assert nn.summary(build(), tokens()).flops == 2 * multiply_adds


def test_saved_bytes_are_what_a_real_tape_holds():
    plane = Height, Width
    model = nn.Sequential(
        nn.Conv2d(Channel(3), Channel(8), over=plane, padding=1),
        nn.BatchNorm(Channel(8)),
        nn.GELU(),
        nn.Linear(Channel(8), Hidden(16)),
        nn.Tanh(),
        lambda x: x.sum(),
    )

    def images():  # Small enough that no pool keeps memory for later.
        return nt.randn(Batch(2), Channel(3), Height(24), Width(24))

    model(images())
    tracemalloc.start()
    loss = model(images())
    held = tracemalloc.get_traced_memory()[0]
    del loss
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert nn.summary(model, images()).saved_bytes == pytest.approx(held, rel=0.05)
    with nt.no_grad():
        assert nn.summary(model, images()).saved_bytes == 0


def test_a_shared_layer_is_counted_once_but_charged_for_each_call():
    block = Block()
    once, twice = nn.summary(block, tokens()), nn.summary(nn.Sequential(block, block), tokens())
    assert (twice.parameters, twice.flops) == (once.parameters, 2 * once.flops)


def test_like_layers_share_a_line_and_depth_limits_the_table():
    model = Stack(32, 32, 32, 16)
    model.blocks[3].freeze()
    summary = nn.summary(model, tokens(), depth=1)
    assert labels(summary) == ["Stack", "  blocks.0-2 (each of 3): Block", "  blocks.3: Block"]
    assert [row.key for row in summary.rows[:3]] == ["", "blocks.0", "blocks.0.up"]
    assert len(summary.rows) == 13 and len(labels(nn.summary(model, tokens()))) == 7
    assert "1,936 parameters (7.74 kB, 1,656 trainable)" in repr(summary)


def test_the_notebook_shows_the_same_table():
    summary = nn.summary(Stack(32, 32), tokens())
    html = summary._repr_html_()
    cells = re.findall(r'<td class="nt-key"[^>]*>(.*?)</td>', html)
    assert cells == [label.strip() for label in labels(summary)]
    assert repr(summary).splitlines()[-1] in html


def test_the_model_and_its_classes_are_left_as_they_were():
    model, call = nn.Sequential(Block(), nn.BatchNorm(Embed(8)), nn.Dropout()), Block.__call__
    state = {"random": nt.default_generator().state, **model.state_dict()}
    x, before = tokens(), {key: x.tolist() for key, x in model.state_dict().items()}
    drawn = state["random"].item()
    nn.summary(model, x)
    with pytest.raises(nt.SizeError, match="Linear"):
        nn.summary(model, x[Embed, :4])
    assert {key: x.tolist() for key, x in model.state_dict().items()} == before
    assert state["random"].item() == drawn
    assert Block.__call__ is call and not hasattr(model[0], "last")


def test_the_caches_of_a_dry_model_are_left_as_they_were():
    class Counting(nn.Module):
        def __init__(self):
            self._calls = nt.zeros()

        def __call__(self, x):
            self._calls += 1
            return x

    with nt.dry_run():
        model = Counting()
    nn.summary(model, tokens())
    model.load_state_dict({})
    assert model._calls.item() == 0


def test_a_dry_model_takes_dry_inputs_and_keywords():
    with nt.dry_run():
        model, x = Block(10**12), tokens()
    assert nn.summary(model, x, scale=2.0).parameters == 17 * 10**12 + 8


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="expected a module"):
        nn.summary(lambda x: x, tokens())
    with pytest.raises(ValueError, match="depth"):
        nn.summary(Block(), tokens(), depth=-1)
