"""Mathematical functions of each element."""

from collections.abc import Callable
from typing import Annotated

from ... import rules
from ...core.ir import Expr
from ...core.primitives import pointwise
from ...dtypes import Floating
from ..base import AnyTensor, Named
from ..dispatch import op
from ..tracing import expr, floats, labelled


def _rounded(x: Named, rounding: Callable[[Expr], Expr]) -> AnyTensor:
    values = expr(x)
    return labelled(rounding(values) if issubclass(values.dtype, Floating) else values, x.dims)


class Math(Named):
    """Each keeps the dims. Integers give Float32, unless the result is always whole."""

    __slots__ = ()

    @op
    def abs(self) -> Annotated[AnyTensor, rules.part]:
        """The magnitude, which is real, and whose gradient at 0 is 0."""
        return labelled(abs(expr(self)), self.dims)

    @op
    def sign(self) -> Annotated[AnyTensor, rules.numeric]:
        """-1, 0 or 1. NaN stays NaN."""
        return labelled(pointwise.sign(expr(self)), self.dims)

    @op
    def square(self) -> Annotated[AnyTensor, rules.numeric]:
        """`x * x`."""
        return labelled(expr(self) * expr(self), self.dims)

    @op
    def sqrt(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The square root.

        >>> nt.tensor([4, 9], Batch).sqrt().tolist()
        [2.0, 3.0]
        """
        return labelled(pointwise.sqrt(floats(self)), self.dims)

    @op
    def rsqrt(self) -> Annotated[AnyTensor, rules.to_floating]:
        """`1 / sqrt(x)`."""
        return labelled(1 / pointwise.sqrt(floats(self)), self.dims)

    @op
    def reciprocal(self) -> Annotated[AnyTensor, rules.to_floating]:
        """`1 / x`."""
        return labelled(1 / floats(self), self.dims)

    @op
    def exp(self) -> Annotated[AnyTensor, rules.to_floating]:
        """`e ** x`."""
        return labelled(pointwise.exp(floats(self)), self.dims)

    @op
    def expm1(self) -> Annotated[AnyTensor, rules.to_floating]:
        """`exp(x) - 1`, accurate near 0."""
        return labelled(pointwise.expm1(floats(self)), self.dims)

    @op
    def log(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The natural logarithm."""
        return labelled(pointwise.log(floats(self)), self.dims)

    @op
    def log1p(self) -> Annotated[AnyTensor, rules.to_floating]:
        """`log(1 + x)`, accurate near 0."""
        return labelled(pointwise.log1p(floats(self)), self.dims)

    @op
    def sin(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The sine of an angle in radians."""
        return labelled(pointwise.sin(floats(self)), self.dims)

    @op
    def cos(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The cosine of an angle in radians."""
        return labelled(pointwise.cos(floats(self)), self.dims)

    @op
    def tan(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The tangent of an angle in radians."""
        return labelled(pointwise.tan(floats(self)), self.dims)

    @op
    def tanh(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The hyperbolic tangent."""
        return labelled(pointwise.tanh(floats(self)), self.dims)

    @op
    def erf(self) -> Annotated[AnyTensor, rules.to_floating]:
        """The error function."""
        return labelled(pointwise.erf(floats(self)), self.dims)

    @op
    def floor(self) -> Annotated[AnyTensor, rules.numeric]:
        """The whole number at or below, in the same dtype."""
        return _rounded(self, pointwise.floor)

    @op
    def ceil(self) -> Annotated[AnyTensor, rules.numeric]:
        """The whole number at or above, in the same dtype."""
        return _rounded(self, pointwise.ceil)

    @op
    def round(self) -> Annotated[AnyTensor, rules.numeric]:
        """The nearest whole number, in the same dtype. Halves go to the even one."""
        return _rounded(self, pointwise.rint)
