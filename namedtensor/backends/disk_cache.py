"""Generated machine code, kept in files so that the next process need not compile it."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


def cached(device: str, key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, for a key whose `repr` holds all that this depends on.

    A file that is damaged, or cannot be written, only costs time.
    """
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("NAMEDTENSOR_CACHE") or caches / "namedtensor") / device
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    with contextlib.suppress(OSError):
        content = (folder / name).read_bytes()
        if _digest(name, code := content[_DIGEST_BYTES:]) == content[:_DIGEST_BYTES]:
            return code
    code, partial = build(), folder / f"{name}.{os.urandom(8).hex()}"
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(_digest(name, code) + code)
            partial.replace(folder / name)
        finally:
            partial.unlink(missing_ok=True)
    return code


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
