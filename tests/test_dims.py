"""Dims that declare a size. `typecheck/declaring.py` has what mypy sees too."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Dim, names, nn, optim
from namedtensor.names import Rgb
from tests.dims import Batch, Channel, Heads, Hidden, Seq


class Model(Dim, size=4): ...


class Side(Dim, size=5): ...


SCOPE = globals() | {"x": nt.ones(Batch(2), Model(4)), "rgb": nt.ones(Batch(2), Rgb(3))}


@pytest.mark.parametrize(
    "code",
    [
        *(f"nt.{name}(Batch(2), D)" for name in ("zeros", "ones", "empty", "rand", "randn")),
        *(f"nt.{name}(D)" for name in ("arange", "randperm", "identity")),
        *(f"nt.{name}(1, 2, D)" for name in ("linspace", "logspace", "geomspace")),
        *("nt.full(2, D)", "nt.eye(D, Seq(2))", "nt.tri(Seq(2), D)", "nt.randint(D, high=9)"),
        *("nt.random(nt.distributions.Gamma(shape=2), D)", "x.expand(D)", "x.topk(Model, D)[0]"),
        *("nt.arange(Seq(2)).one_hot(D)", "nt.arange(Seq(2)).bincount(D)"),
        *("nt.ones(Seq(6)).reshape(D, Batch)", "nt.ones(Seq(6)).unflatten(Seq, into=(Batch, D))"),
        *("nn.Linear(Model, D)(x)", "nn.Linear(D, D)(rgb)", "nn.Embedding(D, Model).weight"),
        *("nn.LayerNorm(D)(rgb)", "nn.RMSNorm(D)(rgb)", "nn.BatchNorm(D)(rgb)"),
        "nn.Conv1d(D, D, over=Batch, kernel=1, groups=3)(rgb)",
        *("nn.GRU(Model, D, over=Batch, layers=2)(x)[0]", "nn.LSTM(D, Model, over=Batch)(rgb)[0]"),
        "nn.MultiHeadAttention(D, Heads(1), over=Batch)(rgb)",
    ],
)
def test_a_bare_name_stands_for_its_size(code):
    results = []
    for dim in (Rgb, Rgb(3)):
        nt.seed(0)
        results.append(eval(code, SCOPE | {"D": dim, "Heads": Heads}))
    assert nt.equal(*results)


@pytest.mark.parametrize(
    "code",
    [
        "Rgb(4)",
        "nt.Twin[Rgb](2)",
        "nt.tensor(np.zeros(4), Rgb)",
        "nt.arange(Rgb, stop=4)",
        "nt.concat([rgb, rgb], Rgb)",
        "nt.stack([x, x], Rgb)",
        "rgb.pad(Rgb, 1, 0)",
        "rgb.split(Rgb, 3)",
        "rgb[Rgb, nt.tensor([True, False, True], Rgb)]",
        "x.select(x > 0, into=Rgb)",
        "nn.Conv1d(Channel(1), Channel(1), over=Side)(nt.ones(Channel(1), Side))",
    ],
)
def test_no_operation_gives_it_another_size(code):
    with pytest.raises(nt.SizeError, match="is declared with size"):
        eval(code, SCOPE | {"np": np, "Channel": Channel})


def test_a_part_of_it_can_be_written():
    x = nt.zeros(Rgb)
    x[Rgb, :2] = 1
    x[Rgb, nt.tensor([False, True, True], Rgb)] = 2
    assert x.tolist() == [1, 2, 2]


def test_weights_that_have_it_at_another_size_train_and_travel(tmp_path):
    def build():
        conv = nn.Conv1d(Model, Model, over=Side, padding=1, groups=2)
        return nn.Sequential(conv, nn.MultiHeadAttention(Model, Heads(2), over=Side))

    model, x = build(), nt.randn(Side, Model)
    optimizer = optim.Adam(model.parameters())
    model(x).sum().backward()
    optimizer.step()
    nt.save(tmp_path / "model", model)
    restored = nt.restore(tmp_path / "model", build())
    for other in (restored, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert nt.equal(other(x), model(x))


def test_a_file_with_another_size_is_listed_like_any_mismatch(tmp_path):
    other = type(Dim)("Rgb", (Dim,), {"__module__": "elsewhere"})
    nt.save(tmp_path / "file", nt.zeros(other(4)))
    with pytest.raises(nt.CheckpointError, match=r"has \[Rgb\(4\)\], not \[Rgb\(3\)\]"):
        nt.restore(tmp_path / "file", nt.zeros(Rgb))


def test_a_dim_that_is_declared_again_has_its_new_size():
    def declared(size):
        class Notes(Dim, size=size): ...

        return Notes

    old, new = declared(2), declared(7)
    assert [nt.identity(dim).shape for dim in (old, new, old)] == [(2, 2), (7, 7), (2, 2)]
    assert declared(7) is new


@pytest.mark.slow
def test_a_pickle_carries_the_declaration():
    class Wide(Dim, factors=(Rgb, Side)): ...

    code = "import pickle, sys; dim = pickle.load(sys.stdin.buffer); print(int(dim), dim.factors)"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(Wide), capture_output=True
    )
    assert done.stdout.decode().strip() == "15 (Rgb, Side)", done.stderr


@pytest.mark.parametrize(
    "keywords",
    [
        *({"size": size} for size in (-1, 2.0, True, "3")),
        *({"factors": x} for x in (Seq, (Seq,), (Seq, Seq), [Seq, Hidden], (Seq(2), Hidden))),
    ],
    ids=str,
)
def test_a_bad_declaration_is_refused(keywords):
    with pytest.raises(nt.DimError, match="class Bad: "):

        class Bad(Dim, **keywords): ...


def test_the_common_names_are_reached_through_the_package():
    assert nt.names.Embed.factors == (names.Heads, names.Head)
