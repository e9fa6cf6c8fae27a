"""Which numbers a dtype can hold, and which of an operation's numbers have to fit in one."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.ir import HOST, Expr, Graph
from ..core.primitives.casts import CAST
from ..core.primitives.complex import is_complex
from ..core.primitives.indexing import SCATTER, UPDATE
from ..core.primitives.pointwise import WHERE
from ..dtypes import INEXACT, BFloat16, DType, Float16, Float32, Float64, Integer
from ..errors import DTypeError
from ..rules.promotion import real_part

_FORMATS: dict[type[DType], tuple[int, int]] = {
    Float16: (11, 16),
    BFloat16: (8, 128),
    Float32: (24, 128),
    Float64: (53, 1024),
}
"""The significant bits, and the power of 2 at which the numbers end."""


def spacing(size: float, dtype: type[DType]) -> float:
    """The gap between the numbers of a floating dtype that lie just below `size`."""
    digits, top = _FORMATS[dtype]
    exponent = math.frexp(math.nextafter(size, 0) or math.ulp(0))[1]
    return math.ldexp(1, max(exponent, 3 - top) - digits)


def largest(dtype: type[DType]) -> float:
    """The largest finite number of a floating dtype."""
    digits, top = _FORMATS[dtype]
    return float(2**top - 2 ** (top - digits))


@functools.cache
def bounds_of(dtype: type[DType]) -> tuple[float, float]:
    """The nearest numbers on either side that would wrap around, or round to infinity."""
    if issubclass(dtype, Integer):
        count = 1 << dtype.bits
        lowest = -count // 2 if dtype.signed else 0
        return lowest - 1, lowest + count
    digits, top = _FORMATS[dtype]
    limit: int = 2**top - 2 ** (top - digits - 1)
    return (-limit, limit) if dtype is Float64 else (-float(limit), float(limit))


def require_representable(extremes: Iterable[float], dtype: type[DType]) -> None:
    """Refuse values that would wrap around in an integer dtype, or overflow a floating one."""
    low, high = bounds_of(dtype)
    for extreme in extremes:
        if not low < extreme < high and (issubclass(dtype, Integer) or abs(extreme) < math.inf):
            raise DTypeError(f"{extreme} does not fit in {dtype}. Use a wider dtype.")


class _OnBothParts(float):
    """A bound that both parts of a complex number have to keep to."""

    def __lt__(self, z: complex) -> bool:
        return float(self) < min(z.real, z.imag)

    def __gt__(self, z: complex) -> bool:
        return float(self) > max(z.real, z.imag)


class Limit(NamedTuple):
    """The input at `position` is a Python number that has to lie between `low` and `high`."""

    position: int
    low: float
    high: float
    dtype: type[DType]

    def refuse(self, call: str, number: float) -> None:
        """Raise for a number that is not between the two, unless it is a float's NaN or inf."""
        if issubclass(self.dtype, Integer):
            raise DTypeError(
                f"{call}: {int(number)} does not fit in {self.dtype}. "
                "Widen the tensor with astype() first."
            )
        number = max(number.real, number.imag, key=abs)
        if math.isfinite(number):
            raise DTypeError(
                f"{call}: {number} does not fit in {self.dtype}. Use a wider dtype, or pass "
                f"{'-' * (number < 0)}math.inf if that is what you mean."
            )


def limits_of(graph: Graph) -> list[Limit]:
    """The limits of the numbers that meet integers, and of those that a result stores as floats.

    Arithmetic on floats has none: it may well bring a large number back into range.
    """
    found = []
    stored = {x: real_part(x.dtype) for x in graph.outputs if issubclass(x.dtype, INEXACT)}
    for node in reversed(graph.nodes):
        if node.primitive is CAST and (number := node.operands[0]).device == HOST:
            dtype = node.dtype if issubclass(node.dtype, Integer) else stored.get(node, Float64)
            if dtype is not number.dtype and dtype is not Float64:
                low, high = bounds_of(dtype)
                if issubclass(dtype, Integer) and number.dtype is Float64:
                    low = high = 0  # Only an int that is too long for Int64 arrives as a float.
                if is_complex(number):
                    low, high = _OnBothParts(low), _OnBothParts(high)
                found.append(Limit(graph.inputs.index(number), low, high, dtype))
        elif node in stored:
            for x in _passed_on(node):
                if issubclass(x.dtype, INEXACT):
                    dtypes = (real_part(x.dtype), stored[node], stored.get(x, Float64))
                    stored[x] = min(dtypes, key=lambda dtype: _FORMATS[dtype][::-1])
    return found[::-1]


def _passed_on(node: Expr) -> Sequence[Expr]:
    """The operands whose elements appear in the result as they are."""
    if node.primitive is WHERE:
        return node.operands[1:]
    if node.primitive is UPDATE or node.primitive is SCATTER:
        return node.operands[: 1 if node.params.add else 2]
    return node.operands[:1] if node.primitive.view or node.primitive is CAST else ()
