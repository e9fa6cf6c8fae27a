"""What the first release pickled still loads, and goes on as it would have."""

import pickle
from pathlib import Path

import numpy as np

import namedtensor as nt
from namedtensor import nn, optim
from tests.dims import Batch, Embed, Heads, Hidden, Seq

FIXTURE = Path(__file__).parent / "fixtures" / "version_1.pickle"


def new_run():
    nt.seed(0)
    model = nn.Sequential(
        nn.MultiHeadAttention(Embed(4), Heads(2), over=Seq, causal=True),
        nn.LayerNorm(Embed(4)),
        nn.Dropout(0.0),
        nt.compile(nn.Linear(Embed(4), Hidden(2))),
        nt.NamedTensor.relu,
        nt.NamedTensor.tanh,
    )
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.Cosine(optimizer, steps=10),
        "x": nt.randn(Batch(2), Seq(3), Embed(4)),
        "others": [nn.GRU(Embed(4), Hidden(2), over=Seq), nt.Generator(3), nt.concat, nt.vmap],
        "state": nt.zeros(nn.Cell(1), Hidden(2)),
    }


def step(run):
    run["optimizer"].zero_grad()
    loss = run["model"](run["x"]).sum()
    loss.backward()
    run["optimizer"].step()
    run["schedule"].step()
    return loss.item()


def test_a_run_goes_on_as_it_did_in_the_release_that_pickled_it():
    """The file is `new_run()` after one step, beside the losses of the next three."""
    blob, losses = pickle.loads(FIXTURE.read_bytes())
    run = pickle.loads(blob)
    np.testing.assert_allclose([step(run) for _ in losses], losses, rtol=1e-4, atol=1e-6)
    gru, generator, *functions = run["others"]
    assert gru(run["x"])[0].dims == (Batch, Seq, Hidden)
    assert nt.rand(generator=generator).item() == nt.rand(generator=nt.Generator(3)).item()
    assert run["state"].dims == (nn.Cell, Hidden)
    assert functions == [nt.concat, nt.vmap]


def test_no_grad_is_found_where_the_release_had_it():
    assert pickle.loads(b"cnamedtensor.core.mode\nno_grad\n.") is nt.no_grad
