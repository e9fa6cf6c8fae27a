"""A step along a line that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_DECREASE, _CURVATURE = 1e-4, 0.9
_MOST_TRIALS = 25


class Trial(NamedTuple):
    """The loss at some distance along the line, its slope there, and its whole gradient."""

    distance: float
    loss: float
    slope: float
    grad: Any


def strong_wolfe(
    trial_at: Callable[[float], Trial], start: Trial, guess: float, close: float
) -> Trial:
    """Such a step, or else the best that was tried. Distances within `close` are the same."""
    best, beyond = start, None
    for _ in range(_MOST_TRIALS):
        trial, before = trial_at(guess), best
        # A NaN fails this, and so counts as too far.
        if not trial.loss <= min(start.loss + _DECREASE * guess * start.slope, best.loss):
            beyond = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            best, beyond = trial, before if trial.slope * (guess - before.distance) > 0 else beyond
        if beyond is None:
            guess = _lowest(before, trial, 2 * guess, 10 * guess)
            continue
        low, high = sorted((best.distance, beyond.distance))
        if high - low < close:
            break
        guess = _lowest(best, beyond, low + (high - low) / 10, high - (high - low) / 10)
    return best


def _lowest(a: Trial, b: Trial, low: float, high: float) -> float:
    """The minimum of the cubic through two trials, within bounds, or else the middle of those."""
    span = b.distance - a.distance
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / span
    square = bend * bend - a.slope * b.slope
    if 0 <= square < math.inf:
        root = math.copysign(math.sqrt(square), span)
        if divisor := b.slope - a.slope + 2 * root:
            return min(max(b.distance - span * (b.slope + root - bend) / divisor, low), high)
    return (low + high) / 2
