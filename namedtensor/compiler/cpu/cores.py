"""How many threads this process can keep busy."""

import contextlib
import functools
import math
import os
from pathlib import Path


def thread_count() -> int:
    """The least of its cores, its container's CPU quota and `OMP_NUM_THREADS`."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return math.ceil(min(cores, cpu_quota(), (asked.isdecimal() and int(asked)) or cores))


@functools.cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux's control groups allow, of version 1 or 2."""
    quotas = [math.inf]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            # Any group above may set the limit. A container may see its own group as the top one.
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError):
                    quota, period = " ".join((mount / group / x).read_text() for x in names).split()
                    if quota.isdecimal():  # No limit is "max" or -1.
                        quotas.append(int(quota) / int(period))
    return min(quotas)
