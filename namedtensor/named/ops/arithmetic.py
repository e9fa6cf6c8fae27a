"""Arithmetic between tensors and numbers, aligned by name."""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from ... import rules
from ...core.ir import Expr
from ...core.primitives import pointwise
from ...core.primitives.casts import copied
from ...core.primitives.pointwise import equal, refuse, where
from ...core.primitives.views import expand
from ...dtypes import Bool, Integer
from ..base import AnyTensor, Named, Number, Operand
from ..dispatch import in_place, op
from ..tracing import aligned, arranged, aval_of, expr, labelled
from .indexing import fitted


def combined(function: Callable[..., Expr], *operands: object) -> AnyTensor:
    """A pointwise function of operands that are broadcast by name and promoted."""
    expressions, dims = aligned(*operands)
    return labelled(function(*expressions), dims)


def _product(a: object, b: object) -> AnyTensor:
    (x, y), dims = aligned(a, b)
    if x.dtype is Bool:
        return labelled(x & y, dims)
    for mask, values in ((a, y), (b, x)):
        if expr(mask).dtype is Bool and expr(mask).device == values.device:
            # Selecting, unlike multiplying, clears NaN and infinity too.
            return labelled(where(arranged(mask, dims), values, 0), dims)
    return labelled(x * y, dims)


def _quotient(a: object, b: object) -> AnyTensor:
    (x, y), dims = aligned(a, b, dtype=rules.floating(rules.promote(aval_of(a), aval_of(b))))
    return labelled(x / y, dims)


def overwritten(x: Named, value: object) -> AnyTensor:
    """`value` in the shape and dtype of `x`."""
    return labelled(copied(expand(fitted(value, x, x._spec.shape), expr(x).shape)), x.dims)


def dividing(primitive: pointwise.Pointwise) -> Callable[[Expr, Expr], Expr]:
    """A division that refuses an integer zero, for which there is no right answer."""

    def divide(a: Expr, b: Expr) -> Expr:
        if issubclass(b.dtype, Integer):
            message = "integer division by zero. Mask the zeros, or convert to a floating dtype."
            b = refuse(b, equal(b, 0), message, ZeroDivisionError)
        return primitive(a, b)

    return divide


_NEGATIVE_POWER = "an integer has no negative integer power. Convert it with astype(Float32)."


def _power(base: Expr, exponent: Expr) -> Expr:
    if issubclass(exponent.dtype, Integer) and exponent.dtype.signed:
        exponent = refuse(exponent, exponent < 0, _NEGATIVE_POWER, ValueError)
    return pointwise.power(base, exponent)


_SIMPLE_POWERS: dict[float, Callable[[Expr], Expr]] = {
    1: copied,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: pointwise.sqrt,
    -0.5: lambda x: 1 / pointwise.sqrt(x),
    -1.0: lambda x: 1 / x,
    -2.0: lambda x: 1 / (x * x),
}
"""A general power is a hundred times slower than these."""


def _simple_power(x: AnyTensor, exponent: float) -> Annotated[AnyTensor, rules.arithmetic]:
    base = expr(x, rules.promote(aval_of(x), exponent))
    if issubclass(base.dtype, Integer) and exponent < 0:
        raise ValueError(_NEGATIVE_POWER)
    return labelled(_SIMPLE_POWERS[exponent](base), x.dims)


def _general_power(x: AnyTensor, exponent: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
    return combined(_power, x, exponent)


def _raising(name: str) -> Callable[[Any, Any], AnyTensor]:
    """A power whose errors say `name`. Common exponents have their own plans."""
    simple, general = op(name=name)(_simple_power), op(name=name)(_general_power)

    def power(x: Any, exponent: Any) -> AnyTensor:
        is_simple = type(exponent) in (int, float) and exponent in _SIMPLE_POWERS
        return simple(x, exponent) if is_simple else general(x, exponent)

    return power


_power_operator, _power_method = _raising("__pow__"), _raising("pow")


class Arithmetic(Named):
    """The arithmetic operators. One operand must hold all the dims of the other."""

    __slots__ = ()

    @op
    def __add__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(operator.add, self, other)

    @op
    def __radd__(self, other: Number | complex) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(operator.add, other, self)

    @op
    def __sub__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(operator.sub, self, other)

    @op
    def __rsub__(self, other: Number | complex) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(operator.sub, other, self)

    @op
    def __mul__(self, other: Operand) -> Annotated[AnyTensor, rules.multiply]:
        return _product(self, other)

    @op
    def __rmul__(self, other: Number | complex) -> Annotated[AnyTensor, rules.multiply]:
        return _product(other, self)

    @op
    def __truediv__(self, other: Operand) -> Annotated[AnyTensor, rules.divide]:
        return _quotient(self, other)

    @op
    def __rtruediv__(self, other: Number | complex) -> Annotated[AnyTensor, rules.divide]:
        return _quotient(other, self)

    @op
    def __floordiv__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(dividing(pointwise.floor_div), self, other)

    @op
    def __rfloordiv__(self, other: Number) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(dividing(pointwise.floor_div), other, self)

    @op
    def __mod__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(dividing(pointwise.remainder), self, other)

    @op
    def __rmod__(self, other: Number) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(dividing(pointwise.remainder), other, self)

    def __pow__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        return _power_operator(self, other)

    @op
    def __rpow__(self, other: Number | complex) -> Annotated[AnyTensor, rules.arithmetic]:
        return combined(_power, other, self)

    @op
    def __neg__(self) -> Annotated[AnyTensor, rules.numeric]:
        return labelled(-expr(self), self.dims)

    @op
    def __pos__(self) -> Annotated[AnyTensor, rules.numeric]:
        return labelled(expr(self), self.dims)

    @op
    def __abs__(self) -> Annotated[AnyTensor, rules.part]:
        return labelled(abs(expr(self)), self.dims)

    @in_place(augmented=True)
    def __iadd__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic_in_place]:
        return combined(operator.add, self, other)

    @in_place(augmented=True)
    def __isub__(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic_in_place]:
        return combined(operator.sub, self, other)

    @in_place(augmented=True)
    def __imul__(self, other: Operand) -> Annotated[AnyTensor, rules.multiply_in_place]:
        return _product(self, other)

    @in_place(augmented=True)
    def __itruediv__(self, other: Operand) -> Annotated[AnyTensor, rules.divide_in_place]:
        return _quotient(self, other)

    @op
    def add(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        """`x + other`."""
        return combined(operator.add, self, other)

    @op
    def sub(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        """`x - other`."""
        return combined(operator.sub, self, other)

    @op
    def mul(self, other: Operand) -> Annotated[AnyTensor, rules.multiply]:
        """`x * other`. A Bool operand is a mask: False gives 0, even against NaN."""
        return _product(self, other)

    @op
    def div(self, other: Operand) -> Annotated[AnyTensor, rules.divide]:
        """`x / other`. Integers give Float32."""
        return _quotient(self, other)

    def pow(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        """`x ** other`."""
        return _power_method(self, other)

    @op
    def neg(self) -> Annotated[AnyTensor, rules.numeric]:
        """`-x`."""
        return labelled(-expr(self), self.dims)

    @op
    def fmod(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic]:
        """The remainder with the sign of `x`, where `%` has the sign of `other`."""
        return combined(dividing(pointwise.fmod), self, other)

    @in_place()
    def add_(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic_in_place]:
        """Add to this tensor and return it. No other tensor or array changes.

        >>> x = nt.zeros(Seq(2))
        >>> first = x[Seq, 0]
        >>> x.add_(1).tolist(), first.item()
        ([1.0, 1.0], 0.0)
        """
        return combined(operator.add, self, other)

    @in_place()
    def sub_(self, other: Operand) -> Annotated[AnyTensor, rules.arithmetic_in_place]:
        """Subtract from this tensor and return it."""
        return combined(operator.sub, self, other)

    @in_place()
    def mul_(self, other: Operand) -> Annotated[AnyTensor, rules.multiply_in_place]:
        """Multiply this tensor and return it."""
        return _product(self, other)

    @in_place()
    def div_(self, other: Operand) -> Annotated[AnyTensor, rules.divide_in_place]:
        """Divide this tensor and return it."""
        return _quotient(self, other)

    @in_place()
    def copy_(self, other: Operand) -> Annotated[AnyTensor, rules.copy_in_place]:
        """Give this tensor the values of `other`, aligned by name, and return it."""
        return overwritten(self, other)
