"""Rules for reading and writing a part of a tensor."""

from typing import Any

from ..dims import Dim, is_dim
from ..dtypes import Bool, Int64, Integer
from ..errors import DimError, DTypeError
from .abstract import (
    ANY_DIMS,
    SLICE,
    UNKNOWN,
    Dims,
    Many,
    Name,
    Scalar,
    Sized,
    TensorType,
    Undecidable,
    describe,
)
from .arguments import as_dim, as_dims, as_operand, as_tensor, dims_of
from .names import broadcast_dims, named_dims, replace, require, require_within, unknown, without
from .promotion import may_be, require_dtype, require_mask, require_storable


def index_pairs(key: object) -> tuple[tuple[Name, Any], ...]:
    """The key of `x[Seq, 0, Batch, 1:5]` as `((Seq, 0), (Batch, 1:5))`."""
    items = key if isinstance(key, tuple) else (key,)
    if any(item is UNKNOWN or isinstance(item, Many) for item in items[::2]):
        raise Undecidable
    if len(items) % 2 or not all(is_dim(dim) or isinstance(dim, Dim | Sized) for dim in items[::2]):
        way_out = "Write x[Seq, 0] or x[Seq, 1:5, Batch, 0]."
        if isinstance(key, TensorType) and key.dtype is Bool:
            way_out = "For a mask, write x[Seq, mask] or x.select(mask, into=Kept)."
        raise DimError(f"a tensor is indexed by name, in pairs of a dim and an index. {way_out}")
    return tuple(zip(as_dims(items[::2]), items[1::2], strict=True))


def index(x: TensorType, key: object) -> TensorType:
    """`x` less the dims given an integer or a tensor, plus the new dims of those tensors.

    A mask keeps its dim.
    """
    pairs = index_pairs(key)
    require(x, *(dim for dim, _ in pairs), way_out="Index one of those.")
    if any(value is UNKNOWN for _, value in pairs):
        return TensorType(x.dtype, (ANY_DIMS,))
    for dim, value in pairs:
        _require_index(dim, value)
    picked = [dim for dim, value in pairs if isinstance(value, Scalar | Sized)]
    tensors = {dim: value for dim, value in pairs if isinstance(value, TensorType)}
    if len(tensors) > 1 and any(_may_be_either(*pair) for pair in tensors.items()):
        return TensorType(x.dtype, (ANY_DIMS,))
    gathered = {dim: value.dims for dim, value in tensors.items() if value.dtype is not Bool}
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


def select(x: TensorType, mask: object, *, into: object) -> TensorType:
    """`x` with `into` in place of the dims of `mask`, or in front if that has none."""
    chosen, new = as_tensor(mask), (as_dim(into),)
    require_mask(chosen)
    require_within(chosen.dims, x.dims, "the mask")

    def selected(dims: Dims, masked: Dims) -> Dims:
        return replace(TensorType(x.dtype, dims), masked, new) if masked else new + dims

    dims = selected(x.dims, chosen.dims)
    if unknown(dims) or named_dims(dims) != selected(*map(named_dims, (x.dims, chosen.dims))):
        return TensorType(x.dtype, (ANY_DIMS,))  # Its place depends on whether `*B` is empty.
    return TensorType(x.dtype, dims)


def size(x: TensorType, dim: object) -> None:
    """`x` has `dim`."""
    require(x, as_dim(dim), way_out="Ask for one of those.")


def _may_be_either(dim: Name, value: TensorType) -> bool:
    """Whether the type checker cannot tell this index from a mask."""
    return value.dtype is not Bool and may_be(value.dtype, Bool) and value.dims == (dim,)


def _require_index(dim: Name, value: object) -> None:
    subject = f"the index for {dim}"
    if isinstance(value, TensorType) and value.dtype is Bool:
        if value.dims != (dim,) and not unknown(value.dims, (dim,)):
            raise DimError(
                f"the mask for {dim} has {value}, but must have [{dim}] alone. "
                "For any other mask, write x.select(mask, into=Kept)."
            )
    elif isinstance(value, TensorType):
        require_dtype(value, Integer, subject=subject, way_out="Convert it with astype(Int64).")
    elif isinstance(value, bool) or (isinstance(value, Scalar) and not may_be(value.dtype, Int64)):
        found = describe(as_operand(value))
        raise DTypeError(f"{subject} is {found}, but must be an integer. Convert it with int().")
    elif not (value is SLICE or isinstance(value, Scalar | Sized)):
        raise DimError(
            f"{subject} is {describe(value)}. "
            "Pass an integer, a slice, or a named tensor of integers."
        )
