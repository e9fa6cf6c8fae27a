"""Rules for arithmetic, with operands aligned by name."""

from .abstract import FLOAT, TensorType
from .arguments import as_operand, dims_of
from .names import broadcast_dims, require_within
from .promotion import promote, require_numeric, require_storable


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
    return real_function(a, b)


def real_function(*operands: object) -> TensorType:
    """Like `divide`, for any number of operands."""
    dims = aligned(*operands).dims
    require_numeric(*operands)
    # With a float among them from the start, it does not matter whether a number is an int.
    return TensorType(promote(FLOAT, *map(as_operand, operands)), dims)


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


def _require_no_new_dims(x: TensorType, value: object) -> None:
    for dims in dims_of((value,)):
        require_within(dims, x.dims, "the value")
