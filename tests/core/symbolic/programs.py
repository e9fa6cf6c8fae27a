"""Programs that are run through many sizes, and what they give where no size has come before."""

import hashlib
import multiprocessing
import random

import numpy as np

import namedtensor as nt
from namedtensor import nn
from namedtensor.core.symbolic.size_cache import SizeCache
from tests.cases import CASES
from tests.dims import Batch, Channel, Embed, Head, Heads, Hidden, Key, Seq, Vocab, Width
from tests.named.test_operations import a_dtype_of, with_gradients


def fingerprint(run):
    """Every bit of what `run` gives and how it is stored, or its error."""
    try:
        tensors = run()
    except (nt.SizeError, IndexError, ValueError) as error:
        return repr(error)
    arrays = [x.numpy() for x in tensors]
    # The sign and payload of a NaN are not promised.
    return [
        (repr(x.shape), array.strides, hashlib.sha1(_canonical(array).tobytes()).hexdigest())
        for x, array in zip(tensors, arrays, strict=True)
    ]


def _canonical(array):
    return np.where(array != array, np.nan, array)


def row_outcomes(row, sequence, wrap):
    """What a row of the case table gives, with its gradients, at each of a sequence of sizes."""
    case = CASES[row]
    call = wrap(lambda step, tensors: step(**tensors))

    def run(sizes):
        tensors = case.tensors(case.arrays(sizes, a_dtype_of(case)), "cpu", case.has_gradient)
        results, grads = call(with_gradients(case, sizes, "cpu"), tensors)
        return [*results, *grads.values()]

    return [fingerprint(lambda: run(sizes)) for sizes in sequence]  # noqa: B023


def _attended(x, w, ids, causal):
    q = x.unflatten(Embed, into=(Heads(2), Head))
    mask = None if causal else ids > 0
    mixed = nn.attention(q, q * 0.5, q, query=Seq, key=Seq, over=Head, causal=causal, mask=mask)
    return mixed.flatten(Heads, Head, into=Embed)


def _outer(x, w, ids):
    scores = nt.dot(x, x.rename(Seq, Key), over=Embed).tanh()
    return nt.dot(scores.tril(Seq, Key), x.rename(Seq, Key), over=Key) * 0.1


def _merged(x, w, ids):
    rows = x.flatten(Batch, Seq, into=Key)
    return (rows - rows.mean(Key)).unflatten(Key, into=(x.size(Batch), x.size(Seq)))


def _convolved(x, w, ids, **geometry):
    embed = x.size(Embed)
    return x + nn.Conv1d(embed, embed, Seq, **geometry)(x.pad(Seq, 3, 3)).mean(Seq)


def _pooled(x, w, ids):
    image = x.unflatten(Embed, into=(Channel(4), Width))
    found = nn.Conv2d(Channel(4), Channel(4), (Seq, Width), padding=1)(image)
    return x + nn.MaxPool2d((Seq, Width))(nn.BatchNorm(Channel(4))(found)).mean()


def _each_position(x, w, ids):
    return nt.vmap(lambda row: row.softmax(Embed).flip(Embed) * nt.rand(), x, over=Seq)


def _scanned(x, w, ids):
    def step(total, row):
        return (total := (total + row).tanh()), total

    return nt.scan(step, x.sum(Seq) * 0, x, over=Seq, frozen=True)[1]


def _recurrent(x, w, ids):
    return nn.GRU(x.size(Embed), x.size(Embed), Seq)(x)[0]


STEPS = [
    lambda x, w, ids: x.gelu(),
    lambda x, w, ids: x.softmax(Seq),
    lambda x, w, ids: x * (x * x).mean(Embed).add(1).rsqrt(),
    lambda x, w, ids: x - x.mean(Batch, Seq),
    lambda x, w, ids: x / (x.std(Seq, correction=0) + 1),
    lambda x, w, ids: x + x.max(Seq),
    lambda x, w, ids: x + x.sum() * 1e-4,
    lambda x, w, ids: nt.dot(nt.dot(x, w, over=Embed).relu(), w, over=Hidden) * 0.1,
    lambda x, w, ids: x + w.rename(Hidden, Vocab)[Vocab, ids],
    lambda x, w, ids: nt.where(ids > 2, x, 0.5),
    lambda x, w, ids: x + nt.arange(x.size(Seq)) * 0.01,
    lambda x, w, ids: x + nt.arange(x.size(Embed)) * 0.01,
    lambda x, w, ids: x.cumsum(Seq) * 0.1,
    lambda x, w, ids: x.flip(Seq),
    lambda x, w, ids: x[Seq, 1:].pad(Seq, 0, 1),
    lambda x, w, ids: x + x[Seq, -1],
    lambda x, w, ids: nt.concat([x[Seq, 1::2], x[Seq, ::2]], Seq),
    lambda x, w, ids: nt.concat([x, x * 2], Seq)[Seq, 3 : 3 + x.size(Seq)],
    lambda x, w, ids: nt.concat(x.split(Embed, 2)[::-1], Embed),
    lambda x, w, ids: x.permute(Embed, Batch, Seq).clone().permute(Batch, Seq, Embed),
    lambda x, w, ids: x + x.sort(Seq),
    lambda x, w, ids: x * nt.rand(x.size(Batch), x.size(Seq)),
    lambda x, w, ids: _attended(x, w, ids, causal=True),
    lambda x, w, ids: _attended(x, w, ids, causal=False),
    _outer,
    _merged,
    lambda x, w, ids: x + (x * 0.01 + 1).prod(Seq),
    lambda x, w, ids: x + nt.einsum(x, w, w.sum(Embed), to=(Batch, Seq)) * 0.01,
    lambda x, w, ids: x + x.topk(Embed, Key(2))[0].sum(Key) + x.logsumexp(Seq),
    lambda x, w, ids: nn.dropout(nn.LayerNorm(x.size(Embed))(x), 0.2),
    lambda x, w, ids: _convolved(x, w, ids),
    lambda x, w, ids: _convolved(x, w, ids, stride=2, dilation=2, padding=1),
    _pooled,
    _each_position,
    lambda x, w, ids: nt.vmap(lambda text: _scanned(text, w, ids), x, over=Batch),
    _scanned,
    _recurrent,
]

# Either side of each power of two, where the planners' thresholds fall at these widths.
LENGTHS = sorted(
    {0, 5, 6, 11, 12, 13, 23, 48, 97, 211} | {2**n + d for n in range(1, 10) for d in (-1, 0, 1)}
)


def program_outcomes(seed, wrap):
    """What a random program gives, with its gradients, at each of a random sequence of sizes."""
    source = random.Random(seed)
    steps, widths = source.choices(range(len(STEPS)), k=4), source.choices([8, 16, 32, 64], k=2)
    batches = source.choice([[4], [3], [0, 1, 2, 3, 4, 7, 8, 16]])
    lengths = source.sample(LENGTHS, 20) + [source.randrange(300) for _ in range(12)]
    sequence = [(source.choice(batches), length) for length in source.sample(lengths, len(lengths))]
    return outcomes(steps, sequence, wrap, *widths)


def outcomes(steps, sequence, wrap, width=32, hidden=16):
    """The same for the `STEPS` at these positions, and these batch sizes and lengths."""

    @wrap
    def program(x, w, ids):
        y = x
        for step in steps:
            y = STEPS[step](y, w, ids).permute(Batch, Seq, Embed)
        loss = (y * y).mean() + nn.cross_entropy(y, ids, over=Embed)
        return [y, loss, *nt.grad(loss, wrt=[x, w], unused="zeros")]

    def run(batch, length):
        nt.seed(0)
        draw = np.random.default_rng(0)
        x = draw.standard_normal((batch, length, width), "f4")
        w = draw.standard_normal((width, hidden), "f4")
        return program(
            nt.tensor(x, Batch, Seq, Embed, requires_grad=True),
            nt.tensor(w, Embed, Hidden, requires_grad=True),
            nt.tensor(draw.integers(0, 8, (batch, length)), Batch, Seq),
        )

    return [fingerprint(lambda: run(*sizes)) for sizes in sequence]  # noqa: B023


def uncompiled(function):
    return function


def compiled_anew(function):
    return lambda *args: nt.compile(function)(*args)


def _on_numbers():
    SizeCache.generalize = lambda *_: None


def fresh_process(symbols=False):
    """A pool of one process. Without `symbols`, it plans every size as it does its first."""
    return multiprocessing.get_context("spawn").Pool(1, None if symbols else _on_numbers)
