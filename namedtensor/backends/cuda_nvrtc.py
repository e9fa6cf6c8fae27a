"""From CUDA C++ to machine code, which is kept on disk. It needs no GPU."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from . import disk_cache
from .cuda_driver import library

# With fused multiply-adds, one value computed in two kernels could differ from itself.
_OPTIONS = ("--std=c++17", "--fmad=false")


def _nvrtc() -> Any:
    return library("nvrtc", "nvidia-cuda-nvrtc")


@functools.cache
def _options(architecture: int) -> tuple[str, ...]:
    """A GPU newer than the compiler gets PTX, which its driver finishes."""
    count = c_int()
    _nvrtc().nvrtcGetNumSupportedArchs(byref(count))
    known = (c_int * count.value)()
    _nvrtc().nvrtcGetSupportedArchs(known)
    older = max((x for x in known if x <= architecture), default=architecture)
    return (*_OPTIONS, f"-arch=sm_{older}" if older == architecture else f"-arch=compute_{older}")


def _fetched(program: c_void_p, what: str) -> bytes:
    size = c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{what}Size")(program, byref(size))
    content = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{what}")(program, content)
    return content.raw


def compiled(source: str, architecture: int) -> bytes:
    """Code that a GPU of this architecture, such as 90, can load."""
    nvrtc, program, options = _nvrtc(), c_void_p(), _options(architecture)
    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        flags = (c_char_p * len(options))(*map(str.encode, options))
        if nvrtc.nvrtcCompileProgram(program, len(flags), flags):
            log = _fetched(program, "ProgramLog").rstrip(b"\0").decode()
            raise RuntimeError(f"NVRTC could not compile a generated kernel:\n{log}")
        return _fetched(program, "CUBIN" if "sm_" in options[-1] else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def cached(source: str, architecture: int) -> bytes:
    """`compiled`, through the disk cache."""
    major, minor = c_int(), c_int()
    _nvrtc().nvrtcVersion(byref(major), byref(minor))
    key = major.value, minor.value, _options(architecture), source
    return disk_cache.cached("cuda", key, lambda: compiled(source, architecture))
