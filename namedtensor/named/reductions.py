"""Reductions, which remove the dims that they are given."""

import math
from collections.abc import Sequence
from typing import Annotated

from .. import rules
from ..core.expr import Expr
from ..core.primitives import reductions
from ..dims import listed
from ..errors import SizeError
from .base import AnyTensor, DimLike, DimsLike, Named
from .dispatch import operation
from .symbolic import axes, axis, expr, floats, labelled


def remaining(x: Named, removed: Sequence[int], result: Expr) -> AnyTensor:
    """`result`, named with the dims of `x` that were not removed."""
    return labelled(result, (dim for i, dim in enumerate(x.dims) if i not in removed))


def not_empty(x: Named, over: Sequence[int]) -> Expr:
    """The expression of `x`, for a reduction that has no answer over nothing."""
    for position in over:
        if not x._layout.shape[position]:
            raise SizeError(
                f"the tensor has {listed(x._layout.shape)}, so {x.dims[position]} has no "
                "element to pick. Check its size first."
            )
    return expr(x)


class Reductions(Named):
    """Each takes dims one by one or as a tuple. With none it reduces all, and with `()` nothing."""

    __slots__ = ()

    @operation
    def sum(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.total]:
        """Add up over `dims`. Bool and integers give Int64.

        >>> nt.ones(Batch(2), Seq(3)).sum(Seq).tolist()
        [3.0, 3.0]
        """
        over, x = axes(self, dims), expr(self, rules.accumulated(expr(self).dtype))
        return remaining(self, over, reductions.total(x, over))

    @operation
    def mean(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.average]:
        """Average over `dims`. Bool and integers give Float32.

        >>> nt.ones(Batch(2), Seq(3)).mean(Seq).dims
        (Batch,)
        """
        over, x = axes(self, dims), floats(self)
        count = math.prod(x.shape[position] for position in over)
        return remaining(self, over, reductions.total(x, over) / count)

    @operation
    def max(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.extreme]:
        """The largest value over `dims`. Tied values share the gradient evenly."""
        over = axes(self, dims)
        return remaining(self, over, reductions.largest(not_empty(self, over), over))

    @operation
    def min(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.extreme]:
        """The smallest value over `dims`. Tied values share the gradient evenly."""
        over = axes(self, dims)
        return remaining(self, over, reductions.smallest(not_empty(self, over), over))

    @operation
    def argmax(self, dim: DimLike) -> Annotated[AnyTensor, rules.arg_extreme]:
        """The position of the largest value along `dim`, the first if several tie.

        >>> nt.tensor([1, 7, 7], Vocab).argmax(Vocab).item()
        1
        """
        over = [axis(self, dim)]
        return remaining(self, over, reductions.argmax(not_empty(self, over), *over))

    @operation
    def argmin(self, dim: DimLike) -> Annotated[AnyTensor, rules.arg_extreme]:
        """The position of the smallest value along `dim`, the first if several tie."""
        over = [axis(self, dim)]
        return remaining(self, over, reductions.argmin(not_empty(self, over), *over))
