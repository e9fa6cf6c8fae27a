"""Timing contenders side by side on a machine that may be noisy, and reading peak memory."""

import sys
import time
import timeit
from pathlib import Path

_BURST_SECONDS = 0.001


def race(contenders, rounds=7, rest=0.0, warm_up=0.0, timer=time.perf_counter):
    """The least seconds per call of each, over interleaved bursts. A missing one gives None.

    Each library's threads spin for a while after a call. Resting that many seconds before a burst
    keeps them out of the next contender's way. The first, which compiles what is called often,
    runs for `warm_up` seconds beforehand.
    """
    bursts, warm = {}, time.perf_counter() + warm_up
    while time.perf_counter() < warm:
        contenders[0]()
    for contender in filter(None, contenders):
        contender()
        start = time.perf_counter()
        contender()
        bursts[contender] = max(1, int((_BURST_SECONDS + rest) / (time.perf_counter() - start)))

    def burst(contender):
        time.sleep(rest)
        contender()
        return timeit.timeit(contender, timer=timer, number=bursts[contender]) / bursts[contender]

    times = [{contender: burst(contender) for contender in bursts} for _ in range(rounds)]
    return [contender and min(each[contender] for each in times) for contender in contenders]


def resident_megabytes(afresh=False):
    """The most memory that the process has had. Only Linux can count `afresh` from now on."""
    if sys.platform != "linux":
        import resource  # Windows has none.

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if afresh:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
