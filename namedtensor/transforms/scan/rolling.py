"""When the default scan rolls its repeated steps into one loop."""

from ...core.mode import Mode, thread
from ...core.signals import uninterrupted
from ...jit.recording import Recording
from .observer import observed_step
from .speculation import Speculation
from .walk import Walk

_FEWEST_COMPILED, _FEWEST_UNCOMPILED = 16, 64
"""The steps that repay a loop. Uncompiled code might otherwise never wait for the compiler."""
_PATIENCE = 8
"""How many steps are watched before the scan settles for taking them one by one."""


def roll(walk: Walk) -> None:
    """Take steps for as long as they seem to repeat."""
    tracer = thread.mode.tracer
    if isinstance(tracer, Recording) and walk.left >= _FEWEST_COMPILED:
        _roll(walk)
    elif tracer is None and walk.left >= _FEWEST_UNCOMPILED:
        uninterrupted(_roll_apart, walk)


def _roll_apart(walk: Walk) -> None:
    """In a mode of its own, so that signal handlers run at once, but are not taken for the step."""
    outer = thread.mode
    try:
        thread.mode = Mode()
        _roll(walk)
    finally:
        thread.mode = outer


def _roll(walk: Walk) -> None:
    patience, before = _PATIENCE, None
    while patience > 0 and walk.left > 2:
        guess = observed_step(walk)
        patience -= 1 if guess else _PATIENCE // 2
        if guess and not guess.is_worth_a_loop(walk.steps):
            return
        if guess and (repeated := guess.after(before)):
            if not (rolled := Speculation(walk, repeated).follow()):
                return  # Something outlives each step, say.
            # Each loop has results of the full length, so there can be only a few.
            if rolled >= _PATIENCE + walk.steps.size // 32:
                patience = _PATIENCE
        before = guess
