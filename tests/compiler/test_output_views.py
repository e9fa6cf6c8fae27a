"""A compiled call leaves as views the large results that an uncompiled one does."""

import numpy as np
import pytest

import namedtensor as nt
from namedtensor.compiler.output_views import compile_keeping_views
from namedtensor.core import function
from namedtensor.core.ir import Graph
from tests.compiler import graphs
from tests.compiler.test_pipeline import seeds
from tests.dims import Batch, Embed, Seq

MODES = pytest.mark.parametrize("frozen", [False, True])


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_random_graph_that_ends_in_views(seed, monkeypatch):
    monkeypatch.setattr(function, "FEWEST_TO_REUSE", 2)
    monkeypatch.setattr(graphs, "compile_graph", lambda *args: compile_keeping_views(*args[:2]))
    case = graphs.RandomGraph(seed, length=5)
    pick, steps = case.random.choice, [case.step_expand, case.step_slice, case.step_permute]
    outputs = [pick(steps)(pick(steps)(x)) for x in case.values]
    graph = Graph(
        case.inputs, [*case.graph.inline(case.inputs[: len(case.graph.inputs)]), *outputs]
    )
    graphs.assert_agrees(graph.runnable(), case.arrays, donated=case.donated)


@MODES
def test_slices_of_inputs_and_broadcasts_take_no_memory(frozen):
    def body(x, start):
        return x.flip(Seq), x[Batch, start], x.sum(Batch).expand(Embed(1 << 26))

    compiled = nt.compile(body, frozen=frozen)
    for size, start in ((9000, 0), (9000, 2), (9001, 1), (9007, 2)):
        x = nt.randn(Batch(3), Seq(size))
        flipped, row, totals = compiled(x, start)
        np.testing.assert_array_equal(flipped.numpy(), x.numpy()[:, ::-1])
        np.testing.assert_array_equal(row.numpy(), x.numpy()[start])
        np.testing.assert_allclose(totals[Embed, -1].numpy(), x.numpy().sum(0), atol=1e-5)
        assert all(np.may_share_memory(y.numpy(), x.numpy()) for y in (flipped, row))


@MODES
def test_a_view_keeps_its_values_when_its_source_is_written_to(frozen):
    w = nt.zeros(Batch(2), Seq(9000))

    @nt.compile(frozen=frozen)
    def step():
        before = w[Batch, 1], w.expand(Embed(2))
        w.add_(1)
        return *before, w[Batch, 0], w.expand(Embed(2))

    results = [step() for _ in range(3)]
    found = [[np.unique(y.numpy()).tolist() for y in each] for each in results]
    assert found == [[[i], [i], [i + 1], [i + 1]] for i in range(3)]
