"""The kernels that carry values into a graph's fixed memory, and out of it."""

from collections.abc import Sequence

from .tiling import parts
from .writing import SCRATCH, Launch

MOST_COPIES, MOST_WORDS = 4, 16

_THREADS = 256

_COPY = """\
const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
auto copy = [=](const char *from, char *to, i64 size) {
  typedef Pack<u32, 4> Wide;
  i64 whole = ((u64)from | (u64)to) & 15 ? 0 : size / 16;
#pragma unroll 1
  for (i64 i = thread; i < whole; i += threads) ((Wide *)to)[i] = ((const Wide *)from)[i];
#pragma unroll 1
  for (i64 i = whole * 16 + thread; i < size; i += threads) to[i] = from[i];
};
"""
_FETCH = f"""{_COPY}\
#pragma unroll
for (int i = 0; i < {MOST_COPIES}; i++) copy(a.p[i], a.p[{MOST_COPIES} + i], a.k[i]);
#pragma unroll
for (int i = 0; i < {MOST_WORDS}; i++)
  if (thread == i && i < a.k[{MOST_COPIES}])
    ((char **)a.p[{2 * MOST_COPIES}])[i] = a.p[{2 * MOST_COPIES + 1} + i];"""


def _launch(name: str, body: str, pointers: int, size: int, constants: Sequence[int]) -> Launch:
    blocks = min(max(parts(size, 16 * _THREADS), 1), 4096)
    return Launch(name, body, blocks, _THREADS, ((SCRATCH, 0),) * pointers, tuple(constants))


def fetching(sizes: Sequence[int], words: int) -> Launch:
    """It takes sources, destinations, where the words go, and the words, each padded with zeros."""
    padded = (*sizes, *[0] * (MOST_COPIES - len(sizes)))
    pointers = 2 * MOST_COPIES + 1 + MOST_WORDS
    return _launch("nt_fetch", _FETCH, pointers, max(padded), (*padded, words))


def delivery(size: int) -> Launch:
    """It takes the source, and the address of a word that holds the destination."""
    return _launch("nt_deliver", f"{_COPY}copy(a.p[0], *(char **)a.p[1], a.k[0]);", 2, size, [size])
