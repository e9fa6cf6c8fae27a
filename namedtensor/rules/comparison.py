"""Rules for comparisons, logic and choosing."""

from ..dtypes import Bool, DType, Integer
from ..errors import DTypeError
from .abstract import TensorType
from .arguments import as_operand, as_tensor, dims_of
from .arithmetic import aligned, copy_in_place
from .names import broadcast_dims, require_same, require_within
from .promotion import may_be, promote, require_dtype, require_mask, require_numeric


def to_bool(x: object) -> TensorType:
    """The dims of `x`, as Bool."""
    return TensorType(Bool, as_tensor(x).dims)


def bitwise_not(x: object) -> TensorType:
    """The type of `x`, which is Bool or an integer."""
    _require_bits(as_tensor(x).dtype)
    return as_tensor(x)


def compare(a: object, b: object) -> TensorType:
    """Broadcast, as Bool. The operands have a common dtype."""
    return TensorType(Bool, aligned(a, b).dims)


def bitwise(a: object, b: object) -> TensorType:
    """Broadcast and promoted. The operands are Bool or integers."""
    result = aligned(a, b)
    _require_bits(result.dtype)
    return result


def shift(a: object, b: object) -> TensorType:
    """Broadcast and promoted. The operands are integers."""
    result = aligned(a, b)
    for operand in (result, *filter(lambda x: isinstance(x, TensorType), (a, b))):
        require_dtype(
            as_tensor(operand), Integer, subject="an operand", way_out="Convert it with astype()."
        )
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


def _require_bits(dtype: type[DType]) -> None:
    if not may_be(dtype, Bool, Integer):
        raise DTypeError(
            f"& | ^ and ~ need Bool or integers, but got {dtype}. Compare first, as in x > 0."
        )


def close(a: object, b: object) -> None:
    """The operands can be compared."""
    compare(as_tensor(a), b)


def identical(a: object, b: object) -> None:
    """Two tensors with the same dims, in any order, and a common dtype."""
    require_same(as_tensor(a).dims, as_tensor(b).dims, ("the left", "the right"))
    compare(a, b)
