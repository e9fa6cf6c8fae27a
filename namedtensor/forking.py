"""Holding back a fork while another thread does what a child could never finish."""

import os
import threading

no_fork = threading.RLock()
"""Held while importing on first use, since a module's lock would stay taken, and inside LLVM."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire,
        after_in_parent=no_fork.release,
        after_in_child=no_fork._at_fork_reinit,  # type: ignore[attr-defined]
    )
