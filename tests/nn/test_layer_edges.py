"""Layers and losses at the edges: extreme values, empty dims, randomness, state and bad input."""

import copy
import math
import pickle
import re

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import BFloat16, Float16, Float32, Float64, Twin, nn
from tests.dims import Batch, Channel, Embed, Head, Heads, Height, Hidden, Key, Seq, Vocab, Width

PLANE, INF = (Height, Width), math.inf


def value_and_gradient(loss, values, *dims, device):
    x = nt.tensor(values, *dims, device=device, requires_grad=True)
    result = loss(x)
    return result.tolist(), nt.grad(result.sum(), wrt=x).tolist()


@pytest.mark.parametrize(
    ("loss", "logits", "value", "gradient"),
    [
        (nn.cross_entropy, [1e4, 1e4, -INF], math.log(2), [-0.5, 0.5, 0]),
        (nn.cross_entropy, [-1e4, 1e4, 0], 2e4, [-1, 1, 0]),
        (nn.cross_entropy, [3, -INF, -INF], 0, [0, 0, 0]),
        (nn.sparsemax_loss, [1e4, 1e4, -INF], 0.25, [-0.5, 0.5, 0]),
        (nn.sparsemax_loss, [-1e4, 1e4, 0], 2e4, [-1, 1, 0]),
        (nn.sparsemax_loss, [1, 0, -INF], 0, [0, 0, 0]),
    ],
)
def test_extreme_logits(loss, logits, value, gradient, device):
    label = nt.tensor(0, device=device)
    found = value_and_gradient(
        lambda x: loss(x, label, over=Vocab), list(map(float, logits)), Vocab, device=device
    )
    assert found == (pytest.approx(value), pytest.approx(gradient))


def test_extreme_binary_logits(device):
    targets = nt.tensor([True, False, True, False, True, True], Batch, device=device)
    found = value_and_gradient(
        lambda x: nn.binary_cross_entropy_with_logits(x, targets, reduction="none"),
        [1e4, 1e4, -1e4, -INF, INF, 0],
        Batch,
        device=device,
    )
    assert found == (pytest.approx([0, 1e4, 1e4, 0, 0, math.log(2)]), [0, 1, -1, 0, 0, -0.5])


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.sparsemax_loss])
def test_an_ignored_row_may_be_fully_masked(loss, device):
    labels = nt.tensor([-100, 0], Batch, device=device)
    value, gradient = value_and_gradient(
        lambda x: loss(x, labels, over=Vocab), [[-INF] * 2, [0.0] * 2], Batch, Vocab, device=device
    )
    assert value == pytest.approx(math.log(2) if loss is nn.cross_entropy else 0.25)
    assert gradient == [[0, 0], [-0.5, 0.5]]


def test_max_pooling_gives_no_gradient_to_its_padding(device):
    pool = nn.MaxPool2d(PLANE, kernel=3, stride=1, padding=1)
    found = value_and_gradient(pool, [[-INF, -INF, -INF, 2.0]], *PLANE, device=device)
    assert found == ([[-INF, -INF, 2, 2]], [[2, 0, 0, 2]])


def test_a_half_precision_mean_does_not_overflow(device):
    x = nt.ones(Batch(70_000), Vocab(2), dtype=Float16, device=device)
    labels = nt.zeros(Batch(70_000), dtype=nt.UInt8, device=device)
    assert nn.mse_loss(x, x * 0).item() == 1
    assert nn.cross_entropy(x, labels, over=Vocab).item() == pytest.approx(math.log(2), rel=1e-3)


def test_a_query_that_may_attend_to_nothing_gives_zeros(device):
    q, k = (nt.randn(n, Head(4), device=device, requires_grad=True) for n in (Seq(3), Key(2)))
    mask = nt.tensor([True, True, False], Seq, device=device).expand(Key(2))
    # With more queries than keys, the first comes before every key.
    y = nn.attention(q, k, k, query=Seq, key=Key, over=Head, causal=True, mask=mask)
    dq, dk = nt.grad((y * y).sum(), wrt=(q, k))
    assert not y.numpy()[::2].any() and not dq.numpy()[::2].any()
    np.testing.assert_allclose(y.numpy()[1], k.numpy()[0], rtol=1e-6)
    np.testing.assert_allclose(dk.numpy(), k.numpy() * [[2], [0]], atol=1e-5)


def test_attention_values_may_have_dims_of_their_own(device):
    q, k = (
        nt.randn(Head(4), Heads(2), Seq(3), device=device),
        nt.randn(Key(5), Head(4), device=device),
    )
    v = nt.randn(Height(2), Key(5), Heads(2), Width(3), device=device)
    y = nn.attention(q, k, v, query=Seq, key=Key, over=Head)
    assert y.dims == (Height, Width, Heads, Seq)
    assert nt.allclose(
        y, nt.dot((nt.dot(q, k, over=Head) / 2).softmax(Key), v, over=Key), atol=1e-5
    )


def test_attention_drops_its_weights_only_while_training(device):
    q, k = nt.zeros(Seq(500), Head(1), device=device), nt.ones(Key(4), Head(1), device=device)
    y = nn.attention(q, k, k, query=Seq, key=Key, over=Head, dropout=0.5)
    assert set(y.numpy().ravel()) == {0, 0.5, 1, 1.5, 2}
    attend = nn.MultiHeadAttention(Embed(4), Heads(2), Seq, dropout=0.5).to(device)
    x = nt.randn(Seq(5), Embed(4), device=device)
    assert not nt.equal(attend(x), attend(x))
    assert nt.equal(attend.eval()(x), attend(x))


@pytest.mark.parametrize("wrap", [lambda f: f, nt.compile, nt.compile(frozen=True)])
def test_dropout_and_batch_norm_follow_their_mode(wrap, device):
    model = nn.Sequential(nn.BatchNorm(Channel(2), eps=0, momentum=0.5), nn.Dropout(0.25))
    x = nt.tensor([[4.0, 2.0], [2.0, 0.0]] * 2000, Batch, Channel, device=device)
    step, norm = wrap(model.to(device)), model.layers[0]
    first, second, _ = (step(x).numpy() for _ in range(3))
    assert set(abs(first).ravel()) == {0, np.float32(1 / 0.75)}
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.25**2, abs=0.02)
    model.eval()
    np.testing.assert_allclose(step(x).numpy(), x.numpy() - [2.625, 0.875], rtol=1e-3)
    assert (norm.running_mean.tolist(), norm.num_batches_tracked.item()) == ([2.625, 0.875], 3)
    assert not norm.running_mean.requires_grad


@pytest.mark.parametrize("p", [0, 0.5, 1])
def test_the_gradient_of_dropout_has_its_mask(p, device):
    y, gradient = value_and_gradient(lambda x: nn.dropout(x, p), [1.0] * 50, Batch, device=device)
    assert y == gradient and set(y) == {0: {1}, 0.5: {0, 2}, 1: {0}}[p]


def test_dropout_is_reproducible_and_never_returns_its_input():
    x = nt.ones(Batch(50))
    assert nt.equal(*(nn.dropout(x, generator=nt.Generator(3)) for _ in range(2)))
    y = nn.dropout(x, training=False)
    y += 1
    assert x.sum().item() == 50


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer_continues_from_its_state_and_skips_masked_steps(kind, device):
    rnn = kind(Embed(3), Hidden(4), over=Seq, layers=2).to(device)
    x = nt.randn(Seq(6), Embed(3), Batch(2), device=device)
    _, state = rnn(x[Seq, :0])
    head, state = rnn(x[Seq, :2], state)
    tail, _ = rnn(x[Seq, 3:], state)
    x[Seq, 2] = math.nan
    y, _ = rnn(x, mask=nt.arange(Seq(6), device=device) != 2)
    assert nt.allclose(y, nt.concat([head, head[Seq, :1] * 0, tail], Seq), atol=1e-6)
    assert all(g.isfinite().all() for g in nt.grad(y.sum(), wrt=rnn.parameters()))


def test_a_learned_initial_state_is_spread_over_the_batch():
    rnn, x = nn.GRU(Embed(3), Embed(3), over=Seq), nt.randn(Batch(2), Seq(2), Embed(3))
    start = nn.parameter(nt.randn(Embed(3)))
    whole = start.expand(nn.Cell(1), Batch(2))
    assert nt.allclose(*(nt.grad(rnn(x, h)[0].sum(), wrt=start) for h in (start, whole)))


LAYERS = [
    (lambda: nn.Linear(Channel(4), Hidden(2)), "Linear"),
    (lambda: nn.Conv1d(Channel(4), Channel(2), Width), "Conv1d"),
    (lambda: nn.Conv2d(Channel(4), Channel(2), PLANE), "Conv2d"),
    (lambda: nn.LayerNorm(Channel(4)), "LayerNorm"),
    (lambda: nn.RMSNorm(Channel(4)), "RMSNorm"),
    (lambda: nn.BatchNorm(Channel(4)).eval(), "BatchNorm"),
    (lambda: nn.MultiHeadAttention(Channel(4), Heads(2), Width), "MultiHeadAttention"),
    (lambda: nn.GRU(Channel(4), Hidden(2), Width), "GRU"),
    (lambda: nn.LSTM(Channel(4), Hidden(2), Width), "LSTM"),
]


def image(channels=4, batch=2, **options):
    return nt.randn(Batch(batch), Channel(channels), Height(3), Width(3), **options)


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize(("make", "name"), LAYERS, ids=[name for _, name in LAYERS])
class TestEveryLayerWithWeights:
    def test_refuses_the_wrong_input(self, make, name):
        for x, error, words in [
            (image(dtype=Float64), nt.DTypeError, "the input is Float64, which is wider than"),
            (image().astype(nt.Int64), nt.DTypeError, "the input is Int64"),
            (image(channels=1), nt.SizeError, "the input has .* the weights are for Channel.4"),
            (image().rename(Channel, Key), nt.DimError, "the input has .* It needs Channel"),
            (image().numpy(), nt.DimError, "expected a named tensor"),
        ]:
            with pytest.raises(error, match=rf"^{name}\(\): {words}"):
                make()(x)

    def test_runs_in_half_precision(self, make, name, device):
        layer = make().astype(BFloat16).to(device)
        assert first(layer(image(dtype=BFloat16, device=device))).dtype is BFloat16
        with pytest.raises(nt.DTypeError, match="wider than the BFloat16 weights"):
            layer(image(dtype=Float32, device=device))

    def test_takes_an_empty_batch(self, make, name, device):
        layer = make().to(device)
        y = first(layer(image(batch=0, device=device)))
        y.sum().backward()
        assert y.size(Batch) == 0
        assert not any(p.grad.numpy().any() for p in layer.parameters())

    def test_survives_copying(self, make, name):
        layer, x = make(), image()
        for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            assert nt.equal(first(twin(x)), first(layer(x)))


@pytest.mark.parametrize(
    ("ours", "name", "arguments"),
    [
        (lambda: nn.Linear(Embed(50), Hidden(300)), "Linear", (50, 300)),
        (lambda: nn.Embedding(Vocab(50), Embed(300)), "Embedding", (50, 300)),
        (
            lambda: nn.Conv2d(Channel(8), Hidden(300), PLANE, groups=2),
            "Conv2d",
            (8, 300, 3, 1, 0, 1, 2),
        ),
        (lambda: nn.MultiHeadAttention(Embed(60), Heads(2), Seq), "MultiheadAttention", (60, 2)),
        (lambda: nn.GRU(Embed(5), Hidden(100), Seq), "GRU", (5, 100)),
        (lambda: nn.LSTM(Embed(5), Hidden(100), Seq), "LSTM", (5, 100)),
        (lambda: nn.BatchNorm(Channel(3)), "BatchNorm1d", (3,)),
        (lambda: nn.LayerNorm(Embed(3)), "LayerNorm", (3,)),
        (lambda: nn.RMSNorm(Embed(3)), "RMSNorm", (3,)),
    ],
)
def test_weights_start_with_pytorchs_distribution(ours, name, arguments):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*arguments).state_dict()
    for key, x in ours().state_dict().items():
        found, wanted = (np.quantile(y, [0.02, 0.98]) for y in (x.numpy(), theirs[key].numpy()))
        np.testing.assert_allclose(found, wanted, rtol=0.1, err_msg=key)


def test_a_weight_may_be_tied_or_replaced_in_any_order():
    embed, head = nn.Embedding(Vocab(5), Embed(3)), nn.Linear(Embed(3), Vocab(5), bias=False)
    head.weight = embed.weight
    model, ids = nn.Sequential(embed, head), nt.tensor([1, 1, 4], Seq)
    assert len(model.parameters()) == 1 and list(model) == [embed, model[-1]] and len(model) == 2
    before = model(ids)
    head.weight = nn.parameter(embed.weight.T)
    assert nt.allclose(model(ids), before, atol=1e-6)


def test_a_square_weight_has_a_twin():
    assert nn.Linear(Embed(2), Embed(3)).weight.shape == (Embed(3), Twin[Embed](2))


def tokens():
    return nt.randn(Batch(2), Seq(3), Embed(4))


def classify(*labels, **options):
    logits = nt.zeros(Batch(2), Vocab(3))
    return nn.cross_entropy(logits, nt.tensor(labels, Batch), over=Vocab, **options).item()


def gru():
    return nn.GRU(Embed(4), Hidden(2), Seq)


REFUSED = [
    (lambda: nn.Linear(4, 5), nt.DimError, "Linear(): expected a dim, but got an int"),
    (lambda: nn.Linear(Embed, Hidden(2)), nt.DimError, "Linear(Embed, Hidden): Embed has no size"),
    (lambda: nn.Linear((), Hidden(2)), nt.DimError, "Linear(Hidden): the tuple of dims is empty"),
    (
        lambda: nn.Embedding(Vocab(2), Vocab(2)),
        nt.DimError,
        "Embedding(Vocab, Vocab): Vocab comes twice",
    ),
    (
        lambda: nn.Embedding(Vocab(2), Embed(2))(nt.tensor([2], Seq)).tolist(),
        IndexError,
        "Embedding(): index 2 is out of range for Vocab(2)",
    ),
    (
        lambda: nn.Conv2d(Channel(2), Channel(2), Height),
        nt.DimError,
        "Conv2d(Channel, Channel): `over` is [Height]",
    ),
    (
        lambda: nn.Conv2d(Width(2), Channel(2), PLANE),
        nt.DimError,
        "Conv2d(Width, Channel): Width comes twice",
    ),
    (
        lambda: nn.Conv2d(Channel(2), Channel(3), PLANE, groups=2),
        nt.SizeError,
        "Conv2d(Channel, Channel): Channel(2) and Channel(3) do not both split",
    ),
    (
        lambda: nn.Conv2d(Channel(2), Channel(2), PLANE, stride=0),
        ValueError,
        "Conv2d(Channel, Channel): stride is 0",
    ),
    (
        lambda: nn.Conv2d(Channel(2), Channel(2), PLANE, padding="full"),
        ValueError,
        "Conv2d(Channel, Channel): padding is 'full'",
    ),
    (
        lambda: nn.Conv2d(Channel(2), Channel(2), PLANE, kernel=(1, 2, 3)),
        ValueError,
        "Conv2d(Channel, Channel): kernel is (1, 2, 3)",
    ),
    (
        lambda: nn.Conv2d(Channel(4), Channel(2), PLANE, kernel=4)(image()),
        nt.SizeError,
        "Conv2d(): the input has [Batch(2), Channel(4), Height(3), Width(3)], where a kernel",
    ),
    (lambda: nn.MaxPool2d(PLANE, kernel=2, padding=2), ValueError, "MaxPool2d(): padding is 2"),
    (lambda: nn.AvgPool2d(PLANE, kernel=4)(image()), nt.SizeError, "AvgPool2d(): the input has"),
    (
        lambda: nn.BatchNorm(Embed(4))(nt.ones(Batch(1), Embed(4))),
        nt.SizeError,
        "BatchNorm(): the input has [Batch(1), Embed(4)], but a variance needs two",
    ),
    (lambda: nn.LayerNorm(Embed(4), eps=-1), ValueError, "LayerNorm(): eps is -1"),
    (
        lambda: nn.layer_norm(tokens(), Embed, nt.ones(Embed(1))),
        nt.SizeError,
        "layer_norm(Embed): the input has",
    ),
    (lambda: nn.LayerNorm(Embed(2), False), ValueError, "LayerNorm(): eps is False"),
    (lambda: nn.dropout(nt.ones(), True), ValueError, "dropout(): p is True"),
    (lambda: nn.Linear(Embed(2), Seq(2), nt.Float64), ValueError, "Linear(Embed, Seq): bias is"),
    (lambda: nn.LayerNorm(Embed(2), bias="no"), ValueError, "LayerNorm(Embed): bias is 'no'"),
    (
        lambda: nn.Conv1d(Embed(2), Hidden(2), Seq, bias=2),
        ValueError,
        "Conv1d(Embed, Hidden): bias is 2",
    ),
    (
        lambda: nn.MultiHeadAttention(Embed(2), Heads(1), Seq, 0.1),
        ValueError,
        "MultiHeadAttention(Embed, Heads): causal is 0.1",
    ),
    (
        lambda: nn.GRU(Embed(2), Hidden(2), Seq, 2, 0.1),
        ValueError,
        "GRU(Embed, Hidden): bidirectional is 0.1",
    ),
    (lambda: nn.Dropout(1.5), ValueError, "Dropout(): p is 1.5"),
    (lambda: nn.dropout(tokens(), math.nan), ValueError, "dropout(): p is nan"),
    (lambda: nn.dropout([1.0]), nt.DimError, "dropout(): expected a named tensor"),
    (lambda: nn.ReLU()(np.ones(2)), nt.DimError, "ReLU(): expected a named tensor"),
    (lambda: nn.GELU("fast"), ValueError, "GELU(): approximate is 'fast'"),
    (lambda: nn.Sequential(nn.ReLU), TypeError, "Sequential(): layer 0 is the class ReLU"),
    (lambda: nn.Sequential([nn.ReLU()]), TypeError, "Sequential(): layer 0 is a sequence"),
    (
        lambda: nn.MultiHeadAttention(Embed(4), Heads(3), Seq),
        nt.SizeError,
        "MultiHeadAttention(Embed, Heads): Embed(4) does not split into Heads(3)",
    ),
    (
        lambda: nn.MultiHeadAttention(Embed(4), Heads(2), Seq)(tokens(), mask=nt.ones(Seq(2)) > 0),
        nt.SizeError,
        "MultiHeadAttention(): ",
    ),
    (
        lambda: nn.GRU(Embed(4), Hidden(2), Seq, layers=0),
        ValueError,
        "GRU(Embed, Hidden): layers is 0",
    ),
    (
        lambda: gru()(tokens(), nt.zeros(Batch(1), Hidden(2))),
        nt.SizeError,
        "GRU(): the state has [Batch(1), Hidden(2)], but this call needs [Cell(1), Batch(2)",
    ),
    (lambda: gru()(tokens(), mask=nt.ones(Seq(2)) > 0), nt.SizeError, "GRU(): Seq has two sizes"),
    (
        lambda: nn.LSTM(Embed(4), Hidden(2), Seq)(tokens(), nt.zeros(Hidden(2))),
        nt.DimError,
        "LSTM(): the state is a tensor with [Hidden]. Pass the pair",
    ),
    (
        lambda: classify(0, 3),
        IndexError,
        "cross_entropy(over=Vocab): label 3 is out of range for Vocab(3)",
    ),
    (
        lambda: nn.attention(
            *[tokens()] * 3, query=Seq, key=Seq, over=Embed, scale=nt.ones(Batch(2))
        ),
        nt.DTypeError,
        "attention(key=Seq, over=Embed, query=Seq): scale is a tensor",
    ),
    (lambda: classify(0, -1), IndexError, "cross_entropy(over=Vocab): label -1 is out of range"),
    (lambda: classify(0), nt.SizeError, "cross_entropy(over=Vocab): Batch has two sizes"),
    (
        lambda: classify(0, 1, reduction="max"),
        ValueError,
        "cross_entropy(over=Vocab): reduction is 'max'",
    ),
    (
        lambda: classify(0, 1, label_smoothing=2),
        ValueError,
        "cross_entropy(): label_smoothing is 2",
    ),
    (lambda: nn.huber_loss(tokens(), tokens(), delta=-1), ValueError, "huber_loss(): delta is -1"),
]


@pytest.mark.parametrize(("call", "error", "words"), REFUSED, ids=[x[2][:50] for x in REFUSED])
def test_bad_input(call, error, words):
    with pytest.raises(error, match="^" + re.escape(words)):
        call()


def test_a_refused_batch_leaves_the_statistics_alone():
    norm = nn.BatchNorm(Channel(4))
    with pytest.raises(nt.DTypeError):
        norm(image(dtype=Float64))
    assert norm.num_batches_tracked.item() == 0 and not norm.running_mean.any()


def test_a_class_with_no_share_may_be_masked():
    logits, shares = nt.tensor([0.0, 0.0, -np.inf], Vocab), nt.tensor([0.5, 0.5, 0.0], Vocab)
    loss, slope = nt.value_and_grad(nn.cross_entropy)(logits, shares, over=Vocab)
    assert loss.item() == pytest.approx(np.log(2)) and slope.tolist() == [0, 0, 0]
    assert nn.kl_div(logits.log_softmax(Vocab), shares, over=Vocab).item() == pytest.approx(
        0, abs=1e-7
    )
