"""Whole programs on disk, since scheduling a large graph takes as long as compiling its kernels."""

from __future__ import annotations

import hashlib
import io
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...backends import disk_cache
from ...core.ir import Graph, Primitive, Several
from ..ir.schedule import Schedule
from .cores import thread_count
from .executable import Executable, parts_of
from .llvm import Machine, NativeFunction
from .tables import Pointer, Table

FEWEST_NODES = 32
"""A smaller graph is scheduled in about the time that its file would take."""


def _version() -> str | None:
    """A hash of the Python that decides what a program is, or None if that is not on disk."""
    package = Path(__file__).parents[2]
    patterns = "dtypes.py", "backends/*.py", "core/**/*.py", "compiler/**/*.py"
    paths = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest() if paths else None


_VERSION = _version()


def cached_executable(
    graph: Graph, settings: object, machine: Machine, schedule: Callable[[], Schedule]
) -> Executable:
    """The executable of `schedule()`, which depends only on the graph and the `settings`."""
    if len(graph.nodes) < FEWEST_NODES or _VERSION is None:
        return Executable(*parts_of(schedule(), machine))

    def build() -> bytes:
        return zlib.compress(_Pickler.dumps(parts_of(schedule(), machine)), 1)

    key = _VERSION, np.__version__, machine, thread_count(), settings, fingerprint(graph)
    return Executable(*pickle.loads(zlib.decompress(disk_cache.cached("cpu", key, build))))


def fingerprint(graph: Graph) -> bytes:
    """A hash of all of a graph, in any process. A `repr` of params might leave something out."""
    position = {x: i for i, x in enumerate((*graph.inputs, *graph.nodes))}
    specs = [x.specs if isinstance(x, Several) else (x.shape, x.dtype, x.device) for x in position]
    nodes = [(x.primitive, x.params, x.turn, *map(position.get, x.operands)) for x in position]
    whole = specs, nodes, [position[x] for x in graph.outputs]
    return hashlib.sha256(_Pickler.dumps(whole, shares=False)).digest()


class _Pickler(pickle.Pickler):
    """Writes a pointer as the function or table that it points to, which must have come before."""

    _pointees: dict[int, object]

    @classmethod
    def dumps(cls, thing: object, shares: bool = True) -> bytes:
        """Unless it `shares`, the bytes do not depend on which equal parts are one object."""
        pickler = cls(file := io.BytesIO(), protocol=5)
        pickler.fast, pickler._pointees = not shares, {}
        pickler.dump(thing)
        return file.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Primitive):
            return str, (thing.name,)
        if isinstance(thing, Pointer):
            return getattr, (self._pointees[thing], "address")
        if isinstance(thing, int | float):  # Of a user's own class, which may not be importable.
            return (int, (int(thing),)) if isinstance(thing, int) else (float, (float(thing),))
        if isinstance(thing, np.dtype):
            return np.dtype, (thing.type,)  # NumPy's own pickle gives a copy, which is slower.
        if isinstance(thing, NativeFunction | Table):
            self._pointees[thing.address] = thing
        return NotImplemented
