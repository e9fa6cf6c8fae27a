"""The file format. Every later release must read what this one writes: see docs/checkpoints.md.

A safetensors file is the length of its header in 8 bytes, the header as JSON, and then the values
of each tensor, row-major and little-endian, with no gaps.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeAlias

from ..backends import numpy_dtype
from ..dtypes import CONCRETE, DType
from ..errors import CheckpointError

Lists: TypeAlias = Mapping[str, Sequence[str | None]]

VERSION = 1
METADATA = "__metadata__"
_VERSION, _DIMS, _PARAMETERS = "namedtensor.version", "namedtensor.dims", "namedtensor.parameters"
_LONGEST_HEADER = 100_000_000

_KINDS = {"Bool": "BOOL", "Int": "I{}", "UInt": "U{}", "Float": "F{}", "BFloat": "BF{}"}
_CODES = {x: _KINDS[x.__name__.rstrip("0123456789")].format(x.bits) for x in CONCRETE}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


class Entry(NamedTuple):
    """What a header says of one tensor."""

    dims: Sequence[str | None] | None
    shape: tuple[int, ...]
    dtype: type[DType] | str
    """The file's own word, if it is not one of ours."""
    start: int
    """Where its values begin in the file."""


def byte_count(shape: Sequence[int], dtype: type[DType]) -> int:
    """The room that a tensor's values take."""
    return math.prod(shape) * numpy_dtype(dtype).itemsize


def encoded(
    tensors: Mapping[str, tuple[Sequence[int], type[DType]]], dims: Lists, parameters: Lists
) -> bytes:
    """All that comes before the values of these tensors, which follow in the same order."""
    import json

    ours = {_VERSION: str(VERSION), _DIMS: json.dumps(dims), _PARAMETERS: json.dumps(parameters)}
    table: dict[str, object] = {METADATA: ours}
    end = 0
    for key, (shape, dtype) in tensors.items():
        start, end = end, end + byte_count(shape, dtype)
        table[key] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(table, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def decoded(call: str, file: IO[bytes], size: int) -> tuple[dict[str, Entry], Lists]:
    """The tensors of a file of `size` bytes, and the keys of each optimizer group's parameters."""
    length = int.from_bytes(file.read(8), "little")
    table = _table(file.read(length)) if length <= min(size - 8, _LONGEST_HEADER) else None
    metadata = table and table.pop(METADATA, None)
    if table is None or not isinstance(metadata or {}, dict) or not _fill(table, size - 8 - length):
        raise CheckpointError(
            f"{call}: the file is cut short, or is not safetensors. Copy it again, or convert it "
            "with the library that wrote it."
        )
    metadata = metadata or {}
    version = metadata.get(_VERSION, "1")
    if version not in map(str, range(1, VERSION + 1)):
        raise CheckpointError(
            f"{call}: the file has format version {version}, and this release reads up to "
            f"{VERSION}. Use a newer release of namedtensor."
        )
    names, entries = _lists(call, metadata, _DIMS, str), {}
    for key, row in sorted(table.items()):
        dims, shape, (start, end) = names.get(key), tuple(row["shape"]), row["data_offsets"]
        dtype = _DTYPES.get(row["dtype"], row["dtype"])
        if dims is not None and len(dims) != len(shape):
            raise _damaged(call, f"{key} has shape {shape}, but the names {dims}")
        if not isinstance(dtype, str) and byte_count(shape, dtype) != end - start:
            raise _damaged(call, f"{key} is {dtype} of shape {shape}, but has {end - start} bytes")
        entries[key] = Entry(dims, shape, dtype, 8 + length + start)
    return entries, _lists(call, metadata, _PARAMETERS, str | None)


def _table(text: Any) -> dict[str, Any] | None:
    import json

    try:
        table = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return None
    return table if isinstance(table, dict) else None


def _is_row(row: Any) -> bool:
    if not (isinstance(row, dict) and isinstance(row.get("dtype"), str)):
        return False
    shape, span = row.get("shape"), row.get("data_offsets")
    if not (isinstance(shape, list) and isinstance(span, list) and len(span) == 2):
        return False
    return all(type(number) is int and number >= 0 for number in shape + span)


def _fill(rows: Mapping[str, Any], size: int) -> bool:
    """Whether these describe tensors that lie end to end over exactly `size` bytes."""
    if not all(map(_is_row, rows.values())):
        return False
    spans = sorted(row["data_offsets"] for row in rows.values())
    return [*(start for start, _ in spans), size] == [0, *(end for _, end in spans)]


def _lists(call: str, metadata: Mapping[str, str], name: str, item: Any) -> Lists:
    lists = _table(metadata.get(name, "{}"))
    if lists is None or not all(
        isinstance(each, list) and all(isinstance(x, item) for x in each) for each in lists.values()
    ):
        raise _damaged(call, f"its {name} is not a table of names")
    return lists


def _damaged(call: str, how: str) -> CheckpointError:
    return CheckpointError(f"{call}: the file is damaged: {how}. Use another copy.")
