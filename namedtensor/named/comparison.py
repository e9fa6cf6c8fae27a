"""Comparisons and logic."""

import operator
from collections.abc import Callable
from typing import Annotated

from .. import rules
from ..core.expr import HOST, Expr
from ..core.primitives.pointwise import equal, not_equal
from ..dtypes import Int64, Integer, UInt64
from .arithmetic import combined
from .base import AnyTensor, Named, Number, Operand
from .dispatch import operation
from .symbolic import aligned, expr, labelled, token


def compared(relation: Callable[[Expr, Expr], Expr], a: object, b: object) -> AnyTensor:
    """A comparison of operands that are broadcast by name."""
    dtype = rules.promote(token(a), token(b))
    if issubclass(dtype, Integer) and dtype is not UInt64 and expr(b).device == HOST:
        dtype = Int64  # `pixels > -1` has an answer, though -1 is no UInt8.
    expressions, dims = aligned(a, b, dtype=dtype)
    return labelled(relation(*expressions), dims)


class Comparison(Named):
    """The comparison and bitwise operators."""

    __slots__ = ()

    @operation
    def __eq__(self, other: Operand) -> Annotated[AnyTensor, rules.compare]:  # type: ignore[override]
        return compared(equal, self, other)

    @operation
    def __ne__(self, other: Operand) -> Annotated[AnyTensor, rules.compare]:  # type: ignore[override]
        return compared(not_equal, self, other)

    __hash__ = object.__hash__

    @operation
    def __lt__(self, other: Operand) -> Annotated[AnyTensor, rules.compare]:
        return compared(operator.lt, self, other)

    @operation
    def __le__(self, other: Operand) -> Annotated[AnyTensor, rules.compare]:
        return compared(operator.le, self, other)

    @operation
    def __gt__(self, other: Operand) -> Annotated[AnyTensor, rules.compare]:
        return compared(operator.gt, self, other)

    @operation
    def __ge__(self, other: Operand) -> Annotated[AnyTensor, rules.compare]:
        return compared(operator.ge, self, other)

    @operation
    def __and__(self, other: Operand) -> Annotated[AnyTensor, rules.bitwise]:
        return combined(operator.and_, self, other)

    @operation
    def __rand__(self, other: Number) -> Annotated[AnyTensor, rules.bitwise]:
        return combined(operator.and_, other, self)

    @operation
    def __or__(self, other: Operand) -> Annotated[AnyTensor, rules.bitwise]:
        return combined(operator.or_, self, other)

    @operation
    def __ror__(self, other: Number) -> Annotated[AnyTensor, rules.bitwise]:
        return combined(operator.or_, other, self)

    @operation
    def __xor__(self, other: Operand) -> Annotated[AnyTensor, rules.bitwise]:
        return combined(operator.xor, self, other)

    @operation
    def __rxor__(self, other: Number) -> Annotated[AnyTensor, rules.bitwise]:
        return combined(operator.xor, other, self)

    @operation
    def __invert__(self) -> Annotated[AnyTensor, rules.bitwise_not]:
        return labelled(~expr(self), self.dims)
