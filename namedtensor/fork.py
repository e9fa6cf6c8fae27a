"""Holding back a fork while another thread does what a child could never finish."""

import os
import threading
from collections.abc import Callable
from typing import Any


def hold_at_fork(lock: Any, then: Callable[[], object] = tuple) -> None:
    """Have each fork take `lock` and `then` call a function. The last one given is taken first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=then)
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
        )


no_fork = threading.RLock()
"""Held while importing on first use, since a module's lock would stay taken, and inside LLVM."""
hold_at_fork(no_fork)
