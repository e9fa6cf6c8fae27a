"""Sharing one machine's cores and GPUs among the ranks that run on it."""

import os

from ..backends import backend_for, cuda_available
from ..errors import DeviceError
from .link import Link


def share_cores(link: Link) -> None:
    """Limit this rank's threads to its share of the cores, unless the user has set a number."""
    from threadpoolctl import threadpool_limits

    has_affinity = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
    rivals = sum(not cores.isdisjoint(other) for other in link.machine.allgather(cores))
    if rivals > 1 and not os.environ.get("OMP_NUM_THREADS"):
        threads = max(1, len(cores) // rivals)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        threadpool_limits(threads)  # BLAS has read the variable already.


def choose_device(link: Link | None, wanted: str | None) -> str:
    """This rank's device. By default it is a GPU if every rank of the job can have its own."""
    if wanted not in (None, "cuda"):
        return backend_for(wanted).device
    if link is None:
        return backend_for("cuda").device if wanted or cuda_available() else "cpu"
    visible: list[str] = []
    if cuda_available():
        from .cuda import bus_ids

        visible = bus_ids()
    index = link.machine.rank % max(len(visible), 1)
    taken = link.machine.allgather(visible[index] if visible else None)
    if all(link.comm.allgather(None not in taken and len(set(taken)) == len(taken))):
        return backend_for(f"cuda:{index}").device
    if wanted:
        raise DeviceError(
            f"init(device='cuda'): some rank has no GPU of its own. This one sees {len(visible)}, "
            f"on a machine with {link.machine.size} ranks. Start fewer, or use device='cpu'."
        )
    return "cpu"
