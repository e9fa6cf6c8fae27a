"""Arrays of words that generated code is given the address of."""

import functools
from typing import Any

import numpy as np


class Table:
    """Int64 words, whose address holds for as long as this object lives."""

    __slots__ = ("address", "words")

    def __init__(self, words: np.ndarray[Any, Any]) -> None:
        self.words, self.address = words, words.__array_interface__["data"][0]


def offsets(axes: tuple[tuple[int, int], ...]) -> Table:
    """The offset of each position, row-major, along axes that are each a size and a stride."""
    if not axes:
        return _offsets(())
    # A table for a longer first axis begins the same, so many sizes share one.
    size, stride = axes[0]
    step = 1 << max(size.bit_length() - 2, 0)
    return _offsets(((size + -size % step, stride), *axes[1:]))


@functools.lru_cache(512)
def _offsets(axes: tuple[tuple[int, int], ...]) -> Table:
    words = np.zeros(1, np.int64)
    for size, stride in axes:
        words = np.add.outer(words, np.arange(size) * stride).ravel()
    return Table(words)
