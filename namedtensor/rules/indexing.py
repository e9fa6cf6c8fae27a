"""Rules for reading and writing a part of a tensor."""

from typing import Any

from ..dims import Dim, is_dim
from ..dtypes import Bool, Int64, Integer
from ..errors import DimError, DTypeError
from .abstract import (
    ANY_DIMS,
    SLICE,
    UNKNOWN,
    Many,
    Name,
    Scalar,
    Sized,
    TensorType,
    Undecidable,
    describe,
)
from .arguments import as_dim, as_dims, as_operand, dims_of
from .names import broadcast_dims, replace, require, require_within, unknown, without
from .promotion import may_be, require_dtype, require_storable


def index_pairs(key: object) -> tuple[tuple[Name, Any], ...]:
    """The key of `x[Seq, 0, Batch, 1:5]` as `((Seq, 0), (Batch, 1:5))`."""
    items = key if isinstance(key, tuple) else (key,)
    if any(item is UNKNOWN or isinstance(item, Many) for item in items[::2]):
        raise Undecidable
    if len(items) % 2 or not all(is_dim(dim) or isinstance(dim, Dim | Sized) for dim in items[::2]):
        way_out = "Write x[Seq, 0] or x[Seq, 1:5, Batch, 0]."
        if isinstance(key, TensorType) and key.dtype is Bool:
            way_out = "For a mask, use mask_fill or nt.where, or nonzero(dim, into=Kept)."
        raise DimError(f"a tensor is indexed by name, in pairs of a dim and an index. {way_out}")
    return tuple(zip(as_dims(items[::2]), items[1::2], strict=True))


def index(x: TensorType, key: object) -> TensorType:
    """`x` less the dims given an integer or a tensor, plus the new dims of those tensors."""
    pairs = index_pairs(key)
    require(x, *(dim for dim, _ in pairs), way_out="Index one of those.")
    if any(value is UNKNOWN for _, value in pairs):
        return TensorType(x.dtype, (ANY_DIMS,))
    for dim, value in pairs:
        _require_index(dim, value)
    picked = [dim for dim, value in pairs if isinstance(value, Scalar | Sized)]
    gathered = {dim: value.dims for dim, value in pairs if isinstance(value, TensorType)}
    rest = TensorType(x.dtype, without(x.dims, *picked))
    if not gathered or unknown(rest.dims):
        return rest
    new = without(broadcast_dims(*gathered.values()), *without(rest.dims, *gathered))
    return TensorType(x.dtype, replace(rest, tuple(gathered), new))


def assign(x: TensorType, key: object, value: object) -> None:
    """`value` adds no dim to `x[key]`, and is of no higher kind."""
    part = index(x, key)
    for dims in dims_of((value,)):
        require_within(dims, part.dims, "the value", "the indexed part")
    require_storable(as_operand(value), x)


def size(x: TensorType, dim: object) -> None:
    """`x` has `dim`."""
    require(x, as_dim(dim), way_out="Ask for one of those.")


def _require_index(dim: Name, value: object) -> None:
    subject = f"the index for {dim}"
    if isinstance(value, TensorType):
        way_out = "Convert it with astype(Int64)."
        if value.dtype is Bool:
            way_out = "Turn a mask into indices with nonzero(dim, into=Kept)."
        require_dtype(value, Integer, subject=subject, way_out=way_out)
    elif isinstance(value, bool) or (isinstance(value, Scalar) and not may_be(value.dtype, Int64)):
        found = describe(as_operand(value))
        raise DTypeError(f"{subject} is {found}, but must be an integer. Convert it with int().")
    elif not (value is SLICE or isinstance(value, Scalar | Sized)):
        raise DimError(
            f"{subject} is {describe(value)}. "
            "Pass an integer, a slice, or a named tensor of integers."
        )
