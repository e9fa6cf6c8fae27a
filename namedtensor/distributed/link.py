"""The connection between the ranks: MPI and NCCL, with a check before each exchange."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..backends import Array, backend_for
from ..errors import DeviceError, DimError, DTypeError, GradientError, NamedTensorError, SizeError

Kind: TypeAlias = Literal["sum", "gather", "broadcast", "check"]

_LAUNCHERS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_SPIN_SECONDS, _GRACE_SECONDS = 0.02, 2.0
MOST_BYTES = 1 << 28
"""A larger exchange goes in pieces, since Open MPI counts elements in 32 bits."""


class Claim(NamedTuple):
    """What a rank is about to do. Every rank must claim the same."""

    call: str
    keys: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    gradients: tuple[str, ...] = ()
    values: tuple[str, ...] = ()


_DISAGREEMENTS: dict[str, tuple[type[NamedTensorError], str]] = {
    "keys": (NamedTensorError, "Build the same objects on every rank."),
    "names": (DimError, "Give every rank the same dims."),
    "sizes": (SizeError, "Pad or trim to one size."),
    "dtypes": (DTypeError, "Convert with astype()."),
    "devices": (DeviceError, "Use world.device on every rank."),
    "gradients": (GradientError, "Use the same parameters on every rank, or set grad to zeros."),
    "values": (
        NamedTensorError,
        "One file could not resume them all. Seed every rank alike, and draw what should differ "
        "with generator=world.generator.",
    ),
}
_EXIT = Claim("the end of the program")


@functools.lru_cache(256)
def digest(claim: Claim) -> int:
    """A claim in 63 bits, which is all that travels while the ranks agree."""
    import hashlib

    return int.from_bytes(hashlib.blake2b(repr(claim).encode(), digest_size=8).digest()) >> 1


def _disagreement(claims: list[Claim]) -> NamedTensorError:
    first = claims[0]
    rank, other = next((rank, claim) for rank, claim in enumerate(claims) if claim != first)
    if other.call != first.call:
        return NamedTensorError(
            f"rank 0 has reached {first.call}, but rank {rank} has reached {other.call}. "
            "Every rank must make the same calls on the world, in the same order."
        )
    field = next(name for name in _DISAGREEMENTS if getattr(first, name) != getattr(other, name))
    pairs = itertools.zip_longest(getattr(first, field), getattr(other, field), fillvalue="no more")
    ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
    error, way_out = _DISAGREEMENTS[field]
    return error(f"{first.call}: rank 0 has {ours}, but rank {rank} has {theirs}. {way_out}")


class Link:
    """This process's end of the job. There is one."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        # Our own communicators, so that a user's MPI calls never meet ours.
        self.comm, self._failures = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self.machine = self.comm.Split_type(mpi.COMM_TYPE_SHARED)
        """The ranks on this machine."""
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self._mine, self._all = np.zeros(1, np.int64), np.zeros(self.size, np.int64)
        self._gpus: Gpus | None = None
        self._pid = os.getpid()
        sys.excepthook = functools.partial(self._fail, sys.excepthook)
        atexit.register(self._leave)

    def agree(self, claim: Claim) -> None:
        """Wait for every rank, and raise the same error on all unless they make the same claim."""
        if claims := self._differing(claim):
            raise _disagreement(claims)

    def _differing(self, claim: Claim) -> list[Claim]:
        self._mine[0] = digest(claim)
        _wait(self.comm.Iallgather(self._mine, self._all))
        return [] if len(set(self._all.tolist())) == 1 else list(self.comm.allgather(claim))

    def exchange(self, kind: Kind, claim: Claim, device: str, array: Array) -> Array:
        """The sum of the ranks' arrays, all of them stacked, or rank 0's, as a new array."""
        self.agree(claim)
        if kind == "check":
            return array
        backend = backend_for(device)
        sent = backend.bind(backend.xp.asarray)(array, None, "C")
        shape = (self.size, *sent.shape) if kind == "gather" else sent.shape
        received = backend.bind(backend.xp.empty)(shape, sent.dtype)
        if sent.size:
            (self._on_cpu if device == "cpu" else self._on_gpu(device))(kind, sent, received)
        return received

    def _on_cpu(self, kind: Kind, sent: Array, received: Array) -> None:
        sent, received = sent.reshape(-1), received.reshape(-1)
        if kind != "sum":  # As bytes, since MPI has no half precision.
            sent, received = sent.view(np.uint8), received.view(np.uint8)
        rows = received.reshape(-1, sent.size)
        length = max(1, MOST_BYTES // (sent.itemsize * len(rows)))
        for start in range(0, sent.size, length):
            ours, theirs = sent[start : start + length], rows[:, start : start + length]
            if kind == "sum":
                self.comm.Allreduce(ours, theirs)
            elif kind == "broadcast":
                theirs[...] = ours
                self.comm.Bcast(theirs)
            elif theirs.flags.c_contiguous:
                self.comm.Allgather(ours, theirs)
            else:
                together = np.empty(theirs.shape, np.uint8)
                self.comm.Allgather(ours, together)
                theirs[...] = together

    def _on_gpu(self, device: str) -> Callable[[Kind, Array, Array], None]:
        if self._gpus is None:
            self._gpus = Gpus(device, self.rank, self.size, self.comm.bcast)
        return self._gpus.exchange

    def _fail(self, report: Callable[..., None], *error: Any) -> None:
        """End the job, since the other ranks would wait for this one for ever."""
        try:
            print(f"Rank {self.rank} of {self.size} failed:", file=sys.stderr)
            report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            if os.getpid() == self._pid:
                # Ranks that fail together all get to say why, and the launcher to pass that on.
                _wait(self._failures.Ibarrier(), _GRACE_SECONDS)
                time.sleep(0.1)
        finally:
            if os.getpid() == self._pid:
                self._mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        """Answer those that still expect us, so that they raise, until all are leaving."""
        while os.getpid() == self._pid and not self._mpi.Is_finalized() and self._differing(_EXIT):
            pass


def _wait(request: Any, most: float = float("inf")) -> None:
    """Wait without holding a core, as MPI's own `Wait` does, or holding back Ctrl-C."""
    began = time.monotonic()
    while not request.Test() and (waited := time.monotonic() - began) < most:
        if waited < _SPIN_SECONDS and hasattr(os, "sched_yield"):
            os.sched_yield()
        else:
            time.sleep(min(waited / 100, 0.01))


@functools.cache
def connect() -> Link | None:
    """The link to the other ranks, or None if no launcher started any."""
    launched = next((int(os.environ[name]) for name in _LAUNCHERS if name in os.environ), 0)
    if launched == 1 or not (launched or "PMIX_RANK" in os.environ):
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"distributed.init(): a launcher started this process, but MPI could not be loaded "
            f"({error}). Install mpi4py and threadpoolctl, and mpich if the machine has no MPI."
        ) from None
    if MPI.COMM_WORLD.size == 1 < launched:
        raise RuntimeError(
            f"distributed.init(): the launcher started {launched} processes, but MPI sees this one "
            "alone, so each would train by itself. Use the mpiexec of the MPI that mpi4py loads, "
            "or srun --mpi=pmi2."
        )
    return Link(MPI) if MPI.COMM_WORLD.size > 1 else None


def bus_ids() -> list[str]:
    """What tells apart the GPUs that this process sees, whatever numbers it knows them by."""
    import cupy

    return [cupy.cuda.Device(i).pci_bus_id for i in range(cupy.cuda.runtime.getDeviceCount())]


class Gpus:
    """One GPU of each rank, linked by NCCL. `share` gives every rank what rank 0 has."""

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
        import cupy

        nccl, stream = self._nccl, cupy.cuda.get_current_stream().ptr
        buffers = sent.data.ptr, received.data.ptr
        if kind == "sum":
            dtype = getattr(nccl, f"NCCL_{sent.dtype.name.upper()}")
            self._comm.allReduce(*buffers, sent.size, dtype, nccl.NCCL_SUM, stream)
        elif kind == "gather":
            self._comm.allGather(*buffers, sent.nbytes, nccl.NCCL_UINT8, stream)
        else:
            self._comm.broadcast(*buffers, sent.nbytes, nccl.NCCL_UINT8, 0, stream)
