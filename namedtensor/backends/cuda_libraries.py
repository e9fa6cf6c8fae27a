"""Finding NVIDIA's libraries, and the form in which their work is queued."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ..errors import DeviceError

Queue: TypeAlias = Callable[[Sequence[int], int], None]
"""Queues some work, given its pointers and a stream. The caller holds the device's lock."""


class Routine(NamedTuple):
    """A library's work, whose last pointer is to `scratch` bytes that it may use."""

    queue: Queue
    scratch: int


@functools.cache
def library(name: str, package: str) -> ctypes.CDLL:
    """The copy of a library that CuPy would use too."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise DeviceError(
            f"this operation on a GPU needs NVIDIA's {name} library, which could not be loaded. "
            f"Install {package}, or our cuda12 or cuda13 extra, to match your driver."
        ) from error
