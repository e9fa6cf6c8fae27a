"""The file format. Every later release must read what this one writes: see docs/checkpoints.md."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from ..backends import numpy_dtype
from ..dtypes import CONCRETE, DType
from ..errors import CheckpointError
from ..named.loading import Source

Path: TypeAlias = str | os.PathLike[str]
Lists: TypeAlias = Mapping[str, Sequence[str | None]]

VERSION = 1
_VERSION, _DIMS, _PARAMETERS = "namedtensor.version", "namedtensor.dims", "namedtensor.parameters"

_CODES = {"Bool": "BOOL", "Int": "I{}", "UInt": "U{}", "Float": "F{}", "BFloat": "BF{}"}
_DTYPES = {_CODES[x.__name__.rstrip("0123456789")].format(x.bits): x for x in CONCRETE}


class File:
    """An open file, of which only the header has been read. Errors begin with `call`."""

    def __init__(self, call: str, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        self._call = call
        open(path, "rb").close()  # For the usual errors, which the library words obscurely.
        try:
            # Not mapped: mapped pages count as a second copy, and crash if the file is cut.
            self._handle = cast(Any, safe_open(path, "numpy", backend="pread"))
        except SafetensorError as error:
            raise CheckpointError(
                f"{call}: the file is cut short, or is not safetensors ({error}). Copy it again, "
                "or convert it with the library that wrote it."
            ) from None
        metadata = self._handle.metadata() or {}
        version = metadata.get(_VERSION, "1")
        if version not in map(str, range(1, VERSION + 1)):
            raise CheckpointError(
                f"{call}: the file has format version {version}, and this release reads up to "
                f"{VERSION}. Use a newer release of namedtensor."
            )
        self.parameters = self._lists(metadata, _PARAMETERS, str | None)
        """For each optimizer group, the keys of its parameters."""
        dims = self._lists(metadata, _DIMS, str)
        self.sources = {key: self._source(key, dims.get(key)) for key in self._handle.keys()}  # noqa: SIM118

    def _lists(self, metadata: Mapping[str, str], name: str, item: Any) -> Lists:
        import json

        try:
            lists = json.loads(metadata.get(name, "{}"))
        except (ValueError, RecursionError):
            lists = None
        if isinstance(lists, dict) and all(
            isinstance(each, list) and all(isinstance(x, item) for x in each)
            for each in lists.values()
        ):
            return lists
        raise self._damaged(f"its {name} is not a table of names")

    def _source(self, key: str, dims: Sequence[str | None] | None) -> Source:
        header = self._handle.get_slice(key)
        shape, code = tuple(header.get_shape()), header.get_dtype()
        if dims is not None and len(dims) != len(shape):
            raise self._damaged(f"{key} has shape {shape}, but the names {dims}")
        dtype = _DTYPES.get(code, code)
        return Source(
            dims, shape, dtype, functools.partial(_read, self._call, self._handle, key, dtype)
        )

    def _damaged(self, how: str) -> CheckpointError:
        return CheckpointError(f"{self._call}: the file is damaged: {how}. Use another copy.")


def _read(call: str, handle: Any, key: str, dtype: type[DType]) -> Any:
    from safetensors import SafetensorError

    numpy_dtype(dtype)  # NumPy learns of bfloat16 here.
    try:
        return handle.get_tensor(key)
    except SafetensorError as error:
        raise CheckpointError(
            f"{call}: {key} could not be read ({error}). Use another copy."
        ) from None


def write(
    path: Path, arrays: Mapping[str, np.ndarray[Any, Any]], dims: Lists, parameters: Lists
) -> None:
    """Put a whole new file at `path`, or leave the old one."""
    import json
    import shutil
    import tempfile

    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    metadata = {
        _VERSION: str(VERSION),
        _DIMS: json.dumps(dims),
        _PARAMETERS: json.dumps(parameters),
    }
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    if not os.path.basename(path) or (os.path.exists(target) and not os.path.isfile(target)):
        raise OSError(f"save({os.fspath(path)!r}): that is not a regular file. Give a file's name.")
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{name[:64]}.", folder) as scratch:
            draft, ordinary = os.path.join(scratch, "draft"), os.path.join(scratch, "ordinary")
            save_file({key: np.asarray(x, order="C") for key, x in arrays.items()}, draft, metadata)
            with open(draft, "rb+") as written, open(ordinary, "x"):
                os.fsync(written.fileno())
            # The library makes its files private to their owner.
            shutil.copymode(target if os.path.exists(target) else ordinary, draft)
            os.replace(draft, target)
    except (OSError, SafetensorError) as error:
        raise OSError(
            f"save({os.fspath(path)!r}): the file could not be written ({error}), and any earlier "
            "one is as it was. Check the disk's free space and the folder's permissions."
        ) from error
