"""Does ten times the size cost ten times the time and memory? And does long training stay flat?

python -m benchmarks.scaling
"""

import time
import tracemalloc
from pathlib import Path

import namedtensor as nt
from namedtensor import Dim, nn, optim


class Row(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


def deep_graph(n):
    x = y = nt.ones(Embed(8), requires_grad=True)
    for _ in range(10 * n):
        y = y.sin()
    nt.grad(y.sum(), wrt=x)
    y.sum().backward()


def many_parameters(n):
    model = nn.Sequential(*(nn.Linear(Embed(8), Embed(8)) for _ in range(n // 10)))
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        model(nt.ones(Embed(8))).sum().backward()
        optimizer.step()


def filling_a_cache(n):
    cache, row = nt.zeros(Row(n), Embed(256)), nt.ones(Embed(256))
    for i in range(n):
        cache[Row, i] = row


def filling_a_cache_with_gradients(n):
    cache, row = nt.zeros(Row(n), Embed(256)), nt.ones(Embed(256), requires_grad=True)
    for i in range(n):
        cache[Row, i] = row
    cache.sum().backward()


def indexing_each_row(n):
    x = nt.ones(Row(n), Embed(256), requires_grad=True)
    sum(x[Row, i].sum() for i in range(n)).backward()


def looking_up_each_row(n):
    x = nt.ones(Row(n), Embed(256), requires_grad=True)
    sum(x[Row, nt.tensor(i)].sum() for i in range(n)).backward()


def unbinding_and_stacking(n):
    x = nt.ones(Row(n), Embed(256), requires_grad=True)
    nt.stack([row * 2 for row in x.unbind(Row)], Row).sum().backward()


def cost(job, n):
    """Seconds and peak bytes. Sizes differ a little, so that each run pays for its own plans."""
    seconds = []
    for extra in range(2):
        began = time.process_time()
        job(n + 10 * extra)
        seconds.append(time.process_time() - began)
    tracemalloc.start()
    job(n + 30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def long_training(wrap):
    model = nn.Sequential(
        nn.Linear(Embed(64), Hidden(256)),
        nn.GELU(),
        nn.Dropout(),
        nn.Linear(Hidden(256), Embed(64)),
    )
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)

    @wrap
    def step(x):
        loss = nn.mse_loss(model(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    for count in range(10_000):
        step(nt.randn(Row(32), Embed(64)))
        if count == 500:
            early = resident_megabytes()
    return early, resident_megabytes()


if __name__ == "__main__":
    print("size 400 then 4,000: seconds, their ratio, and the ratio of peak memory")
    for job in (
        deep_graph,
        many_parameters,
        filling_a_cache,
        filling_a_cache_with_gradients,
        indexing_each_row,
        looking_up_each_row,
        unbinding_and_stacking,
    ):
        (small, low), (large, high) = cost(job, 400), cost(job, 4_000)
        print(
            f"  {job.__name__:32} {small:6.3f} {large:6.3f} {large / small:5.1f} {high / low:5.1f}"
        )
    print("resident MB after 500 and 10,000 training steps")
    modes = {"eager": lambda f: f, "compiled": nt.compile, "frozen": nt.compile(frozen=True)}
    for name, wrap in modes.items():
        print("  {:10} {:6.1f} {:6.1f}".format(name, *long_training(wrap)))
