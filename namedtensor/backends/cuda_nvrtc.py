"""From CUDA C++ to machine code, which is kept on disk. It needs no GPU."""

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from .cuda_driver import library

# With fused multiply-adds, one value computed in two kernels could differ from itself.
_OPTIONS = ("--std=c++17", "--fmad=false")
_DIGEST_BYTES = 32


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


def cache_folder() -> Path:
    """Where compiled kernels are kept. It is safe to delete."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("NAMEDTENSOR_CACHE") or caches / "namedtensor") / "cuda"


def cached(source: str, architecture: int) -> bytes:
    """`compiled`, through files. One that is damaged, or cannot be written, only costs time."""
    major, minor = c_int(), c_int()
    _nvrtc().nvrtcVersion(byref(major), byref(minor))
    key = repr((major.value, minor.value, _options(architecture), source))
    path = cache_folder() / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    code = compiled(source, architecture)
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
    return code
