"""Rules for operations that work element by element, with operands aligned by name."""

from ..dtypes import Bool, DType, Integer
from ..errors import DTypeError
from .arguments import as_operand, as_tensor, dims_of
from .names import broadcast_dims, merge, require_within
from .promotion import (
    floating,
    may_be,
    promote,
    require_mask,
    require_numeric,
    require_storable,
)
from .tokens import TensorType


def same(x: object) -> TensorType:
    """The type of `x`."""
    return as_tensor(x)


def numeric(x: object) -> TensorType:
    """The type of `x`, which is not Bool."""
    require_numeric(as_tensor(x))
    return as_tensor(x)


def to_floating(x: object) -> TensorType:
    """The dims of `x`. Integers give Float32."""
    tensor = numeric(x)
    return TensorType(floating(tensor.dtype), tensor.dims)


def to_bool(x: object) -> TensorType:
    """The dims of `x`, as Bool."""
    return TensorType(Bool, as_tensor(x).dims)


def bitwise_not(x: object) -> TensorType:
    """The type of `x`, which is Bool or an integer."""
    _require_bits(as_tensor(x).dtype)
    return as_tensor(x)


def aligned(*operands: object) -> TensorType:
    """Tensors and numbers broadcast by name, and promoted."""
    dims = broadcast_dims(*dims_of(operands))
    return TensorType(promote(*map(as_operand, operands)), dims)


def arithmetic(a: object, b: object) -> TensorType:
    """Broadcast and promoted. Neither operand is a Bool tensor."""
    result = aligned(a, b)
    require_numeric(a, b)
    return result


def multiply(a: object, b: object) -> TensorType:
    """Broadcast and promoted. A Bool operand is a mask."""
    return aligned(a, b)


def divide(a: object, b: object) -> TensorType:
    """Like `arithmetic`, and integers give Float32."""
    result = arithmetic(a, b)
    return TensorType(floating(result.dtype), result.dims)


def compare(a: object, b: object) -> TensorType:
    """Broadcast, as Bool. The operands have a common dtype."""
    return TensorType(Bool, aligned(a, b).dims)


def bitwise(a: object, b: object) -> TensorType:
    """Broadcast and promoted. The operands are Bool or integers."""
    result = aligned(a, b)
    _require_bits(result.dtype)
    return result


def logical(a: object, b: object) -> TensorType:
    """Broadcast, as Bool, whatever the operands' dtypes."""
    return TensorType(Bool, broadcast_dims(*dims_of((a, b))))


def where(mask: object, a: object, b: object) -> TensorType:
    """All three broadcast, with the common dtype of `a` and `b`."""
    require_mask(as_tensor(mask))
    dims = broadcast_dims(*dims_of((mask, a, b)))
    return TensorType(promote(as_operand(a), as_operand(b)), dims)


def mask_fill(x: TensorType, mask: object, value: object) -> TensorType:
    """The type of `x`, which holds the dims of `mask` and can store `value`."""
    require_mask(as_tensor(mask))
    require_within(as_tensor(mask).dims, x.dims, "the mask")
    return copy_in_place(x, value)


def clip(x: TensorType, min: object = None, max: object = None) -> TensorType:
    """Like `arithmetic`, on `x` and the bounds that are given."""
    operands = [each for each in (x, min, max) if each is not None]
    result = aligned(*operands)
    require_numeric(*operands)
    return result


def copy_in_place(x: TensorType, value: object) -> TensorType:
    """The type of `x`. `value` adds no dim, and is of no higher kind."""
    _require_no_new_dims(x, value)
    require_storable(as_operand(value), x)
    return x


def arithmetic_in_place(x: TensorType, value: object) -> TensorType:
    """The type of `x`, which can store the result of `arithmetic`."""
    _require_no_new_dims(x, value)
    require_storable(arithmetic(x, value), x)
    return x


def multiply_in_place(x: TensorType, value: object) -> TensorType:
    """The type of `x`, which can store the result of `multiply`."""
    _require_no_new_dims(x, value)
    require_storable(multiply(x, value), x)
    return x


def divide_in_place(x: TensorType, value: object) -> TensorType:
    """The type of `x`, which can store the result of `divide`."""
    _require_no_new_dims(x, value)
    require_storable(divide(x, value), x)
    return x


def broadcast(a: object, b: object) -> tuple[TensorType, TensorType]:
    """Both with the dims of `a`, then the new ones of `b`. Each keeps its dtype."""
    left, right = as_tensor(a), as_tensor(b)
    dims = merge(left.dims, right.dims)
    return TensorType(left.dtype, dims), TensorType(right.dtype, dims)


def _require_no_new_dims(x: TensorType, value: object) -> None:
    for dims in dims_of((value,)):
        require_within(dims, x.dims, "the value")


def _require_bits(dtype: type[DType]) -> None:
    if not may_be(dtype, Bool, Integer):
        raise DTypeError(
            f"& | ^ and ~ need Bool or integers, but got {dtype}. Compare first, as in x > 0."
        )
