"""What runs, but is rarely meant. `namedtensor check --strict` reports it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..dtypes import CONCRETE, HALVES, DType, Float32, Float64, Floating, Int64
from ..errors import DTypeError, NamedTensorError
from .abstract import Callee, Layer, Many, TensorType, leaves
from .calls import Rule, describe_call, evaluate
from .layers import require_no_wider
from .names import unknown


def widening(
    rule: Rule, name: str, positional: Sequence[object], keywords: Mapping[str, object], result: Any
) -> str | None:
    """The complaint, if a call puts narrower floats into a Float64 result or target."""
    found = list(leaves((*positional, *keywords.values())))
    narrow = next((dtype for dtype in (Float32, *HALVES) if dtype in found), None)
    if narrow is None or Float64 not in found or any(isinstance(x, Callee) for x in found):
        return None
    # With integers in place of Float64, only a call that merges the values would notice.
    options = {key: _as_integers(aval) for key, aval in keywords.items()}
    is_wide = isinstance(result, TensorType) and result.dtype is Float64
    try:
        other = evaluate(rule, name, _as_integers(tuple(positional)), options)
        merges = is_wide and isinstance(other, TensorType) and other.dtype in (Float32, *HALVES)
    except NamedTensorError:
        merges = is_wide or (result is None and _dtype(positional) is Float64)
    if not merges:
        return None
    return (
        f"{describe_call(name, positional, keywords)}: {narrow} values go into a Float64 result, "
        f"with the digits of {narrow}. Compute them in Float64 from the start, or accept that "
        "with astype(Float64)."
    )


def narrow_weights(name: str, positional: Sequence[object]) -> str | None:
    """The complaint, if a layer's type says that it will refuse this input as too wide.

    No rule refuses that, since the type is stale once `astype` has converted the layer in place.
    """
    layer, x = (*positional, None)[:2]
    if isinstance(layer, Layer) and isinstance(x, TensorType):
        try:
            if all(
                each in CONCRETE and issubclass(each, Floating) for each in (x.dtype, layer.dtype)
            ):
                require_no_wider(x.dtype, layer.dtype)
        except DTypeError as refusal:
            return f"{name}(): {refusal}"
    return None


def _dtype(positional: Sequence[object]) -> type[DType] | None:
    return positional[0].dtype if positional and isinstance(positional[0], TensorType) else None


def _as_integers(aval: Any) -> Any:
    if isinstance(aval, tuple):
        return tuple(map(_as_integers, aval))
    if isinstance(aval, Many):
        return Many(_as_integers(aval.item))
    is_wide = isinstance(aval, TensorType) and aval.dtype is Float64
    return TensorType(Int64, aval.dims) if is_wide else aval


def one_element(x: TensorType, use: str, is_condition: bool) -> str | None:
    """The complaint, if a tensor with dims is used as one number."""
    if not x.dims or unknown(x.dims):
        return None
    way_out = "Reduce it, as with sum(), or index it."
    if is_condition:
        way_out = "Say which you mean: x.any(), x.all() or `x is not None`."
    return f"{use}: the tensor has {x}, so this works only if it has one element. {way_out}"
