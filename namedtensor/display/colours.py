"""One colour scale for both kinds of picture: blue above zero, and orange below."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..named.base import AnyTensor

POSITIVE = ("#f7f7f5", "#c3d9ec", "#73a9d4", "#2f74b5", "#123f73")
DIVERGING = ("#7f2f06", "#c75e15", "#eb9d5b", "#f8d5b3", *POSITIVE)
NOT_A_NUMBER = "#e6007e"


def numbers(x: AnyTensor, *dims: Any) -> NDArray[Any]:
    """The values in a dtype that NumPy can do statistics in."""
    array = x.numpy(*dims)
    is_native = array.dtype.kind in "iu" or array.dtype in (np.float32, np.float64)
    return array if is_native else array.astype(np.float32)


def shrunk(grid: NDArray[Any], blocks: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The largest magnitude in each block, given where they start along each axis.

    An average would show values that are not there, and every nth would miss a lone NaN or spike.
    """
    low = high = grid
    for axis, starts in enumerate(blocks):
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    return np.where(-low.astype(np.float64) > high, low, high)


class Scale(NamedTuple):
    """The values at the two ends, and the colours between them."""

    low: float
    high: float
    stops: tuple[str, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Scale":
        """The scale for the finite values. Zero is the palest, if it is in their range."""
        finite = array[np.isfinite(array)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if low < 0 < high:
            return cls(-max(-low, high), max(-low, high), DIVERGING)
        if low == high:
            low, high = min(low, 0.0), max(high, 0.0) if low else 1.0
        return cls(low, high, POSITIVE if low >= 0 else DIVERGING[: len(POSITIVE)])

    @property
    def digits(self) -> int:
        """How many significant digits resolve about a hundredth of the range."""
        size, span = max(abs(self.low), abs(self.high)), self.high - self.low
        return 3 + max(math.floor(math.log10(size / span or 1)), 0)

    def rgb(self, array: NDArray[Any]) -> NDArray[np.uint8]:
        """The colour of each value, along a new last axis. Infinities take the ends."""
        # Halved, so that the span of the largest floats does not overflow.
        span = self.high / 2 - self.low / 2 or 1.0
        share = (array.astype(np.float64) / 2 - self.low / 2) / span
        stops = np.array([list(bytes.fromhex(stop[1:])) for stop in self.stops])
        places = np.linspace(0, 1, len(stops))
        colours = np.stack([np.interp(share, places, channel) for channel in stops.T], -1)
        colours[np.isnan(share)] = list(bytes.fromhex(NOT_A_NUMBER[1:]))
        return colours.round().astype(np.uint8)
