"""Moving values between files and memory: quickly, and so that a failure loses nothing.

The safetensors library is not used, as it cannot read into our memory or overlap its writes.
"""

from __future__ import annotations

import collections
import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from ..backends import numpy_dtype
from ..backends.pool import allocator
from ..errors import CheckpointError
from ..named.loading import Source
from .header import decoded

Path: TypeAlias = str | os.PathLike[str]
HostArray: TypeAlias = np.ndarray[Any, Any]

_PART = 1 << 22
"""The most bytes in one read or write."""
_PARTS_FOR_A_THREAD = 4
_MOST_THREADS = min(os.cpu_count() or 1, 8)


class File:
    """An open file, of which only the header has been read. Errors begin with `call`.

    It is not mapped: mapped pages count as a second copy, and crash if the file is cut.
    """

    def __init__(self, call: str, path: Path) -> None:
        self._call, self._lock = call, threading.Lock()
        self._file = open(path, "rb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        size = os.fstat(self._file.fileno()).st_size
        self._entries, self.parameters = decoded(call, self._file, size)
        self._expected: Collection[str] = ()
        self._ahead: dict[str, HostArray] = {}

    def sources(self) -> dict[str, Source]:
        """The tensors by key. The file stays open while one of these is kept."""
        return {
            key: Source(x.dims, x.shape, x.dtype, functools.partial(self._take, key))
            for key, x in self._entries.items()
        }

    def expect(self, keys: Iterable[str]) -> None:
        """Once one of these is asked for, read them all, so that several threads have work."""
        self._expected = dict.fromkeys(keys)

    def _take(self, key: str) -> HostArray:
        if key in self._expected:
            self._ahead, self._expected = self._read(self._expected), ()
        return self._ahead.pop(key) if key in self._ahead else self._read([key])[key]

    def _read(self, keys: Collection[str]) -> dict[str, HostArray]:
        arrays, parts, size = {}, [], 0
        for key in keys:
            _, shape, dtype, start = self._entries[key]
            assert not isinstance(dtype, str)
            stored = numpy_dtype(dtype)
            flat = allocator((math.prod(shape),), stored, (stored.itemsize,))()
            arrays[key], size = flat.reshape(shape), size + flat.nbytes
            parts += [functools.partial(self._fill, key, x, start + at) for at, x in _parts(flat)]
        _share(parts, threads=min(size // (_PART * _PARTS_FOR_A_THREAD), _MOST_THREADS))
        return arrays

    def _fill(self, key: str, memory: memoryview, start: int) -> None:
        while memory:
            if hasattr(os, "preadv"):  # It leaves alone the position, which forks share.
                count = os.preadv(self._file.fileno(), [memory], start)
            else:
                with self._lock:
                    self._file.seek(start)
                    count = self._file.readinto(memory)
            if not count:
                raise CheckpointError(
                    f"{self._call}: {key} could not be read, as the file was cut short after it "
                    "was opened. Use another copy."
                )
            memory, start = memory[count:], start + count


def _parts(array: HostArray) -> list[tuple[int, memoryview]]:
    """An array's bytes in row-major order, as pieces with their offsets."""
    memory = np.ravel(array).view(np.uint8).data
    return [(at, memory[at : at + _PART]) for at in range(0, len(memory), _PART)]


def _share(tasks: Iterable[Callable[[], None]], threads: int) -> None:
    """Run the tasks on that many threads. This is one of them, so a slow helper delays little."""
    waiting = collections.deque(tasks)
    failures: list[BaseException] = []

    def work() -> None:
        while not failures:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            try:
                task()
            except BaseException as error:
                failures.append(error)

    helpers = [threading.Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def write(call: str, path: Path, header: bytes, arrays: Iterable[HostArray]) -> None:
    """Put a whole new file at `path`, or leave the old one."""
    import shutil
    import tempfile

    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    if not os.path.basename(path) or (os.path.exists(target) and not os.path.isfile(target)):
        raise OSError(f"{call}: that is not a regular file. Give a file's name.")
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{name[:48]}.", folder) as scratch:
            draft = os.path.join(scratch, "draft")
            _write_to_disk(draft, header, arrays)
            if os.path.exists(target):
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        raise OSError(
            f"{call}: the file could not be written ({error}), and any earlier one is as it was. "
            "Check the disk's free space and the folder's permissions."
        ) from error


def _write_to_disk(path: str, header: bytes, arrays: Iterable[HostArray]) -> None:
    with open(path, "xb") as file:
        file.write(header)
        sent = 0
        for array in arrays:
            for _, memory in _parts(array):
                file.write(memory)
                if file.tell() - sent >= _PART and hasattr(os, "posix_fadvise"):
                    # The disk begins on this part while we copy the next.
                    os.posix_fadvise(file.fileno(), sent, 0, os.POSIX_FADV_DONTNEED)
                    sent = file.tell()
        file.flush()
        os.fsync(file.fileno())
