"""Exchanges between GPUs, through CuPy's NCCL bindings."""

from collections.abc import Callable
from typing import Any

import cupy

from ..backends import Array, backend_for
from ..errors import DeviceError
from .link import Kind


def bus_ids() -> list[str]:
    """What tells apart the GPUs that this process sees, whatever numbers it knows them by."""
    return [cupy.cuda.Device(i).pci_bus_id for i in range(cupy.cuda.runtime.getDeviceCount())]


class Gpus:
    """One GPU of each rank. Making it is collective: `share` gives every rank what rank 0 has."""

    def __init__(self, device: str, rank: int, size: int, share: Callable[[Any], Any]) -> None:
        try:
            from cupy.cuda import nccl

            name = nccl.get_unique_id() if rank == 0 else None
        except (ImportError, AttributeError) as error:
            raise DeviceError(
                f"tensors on {device!r} travel through NCCL, which CuPy could not load ({error}). "
                "Install nvidia-nccl-cu12 or nvidia-nccl-cu13 to match CuPy."
            ) from None
        self._nccl, self._backend = nccl, backend_for(device)
        self._comm = self._backend.bind(nccl.NcclCommunicator)(size, share(name), rank)

    def exchange(self, kind: Kind, sent: Array, received: Array) -> None:
        """Queue an exchange of row-major arrays on the current stream."""
        if backend_for(f"cuda:{sent.device.id}") is not self._backend:
            raise DeviceError(
                f"this rank exchanges tensors on {self._backend.device!r}, but one is on "
                f"'cuda:{sent.device.id}'. Move it to world.device."
            )
        self._backend.bind(self._queue)(kind, sent, received)

    def _queue(self, kind: Kind, sent: Array, received: Array) -> None:
        nccl, stream = self._nccl, cupy.cuda.get_current_stream().ptr
        buffers = sent.data.ptr, received.data.ptr
        if kind == "sum":
            dtype = getattr(nccl, f"NCCL_{sent.dtype.name.upper()}")
            self._comm.allReduce(*buffers, sent.size, dtype, nccl.NCCL_SUM, stream)
        elif kind == "gather":
            self._comm.allGather(*buffers, sent.nbytes, nccl.NCCL_UINT8, stream)
        else:
            self._comm.broadcast(*buffers, sent.nbytes, nccl.NCCL_UINT8, 0, stream)
