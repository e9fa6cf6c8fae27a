"""Reductions, running sums and sorting, which work along the dims that they are given."""

from collections.abc import Sequence
from typing import Annotated

from ... import rules
from ...composites import activations, statistics
from ...core.ir import Expr
from ...core.primitives import reductions, sorting
from ...core.primitives.indexing import gather
from ...core.primitives.views import reshape
from ...dims import Dim, listed, name_of
from ...dtypes import Int64, UInt64
from ...errors import SizeError
from ...rules.promotion import averaged
from ..base import AnyTensor, DimLike, DimsLike, Named
from ..dispatch import op
from ..tracing import axes, axis, expr, labelled


def remaining(x: Named, removed: Sequence[int], result: Expr) -> AnyTensor:
    """`result`, named with the dims of `x` that were not removed. It may have kept their axes."""
    shape = reductions.reduced_shape(x._spec.array.shape, tuple(removed), keep=False)
    dims = (dim for i, dim in enumerate(x.dims) if i not in removed)
    return labelled(reshape(result, shape), dims)


def _averaged(x: Named) -> Expr:
    return expr(x, averaged(expr(x).dtype))


def _spread(x: Named, over: Sequence[int]) -> Expr:
    """Floats with the deviations that `x` has."""
    is_long = expr(x).dtype in (Int64, UInt64) and expr(x).size
    return statistics.from_the_first(expr(x), over) if is_long else _averaged(x)


def not_empty(x: Named, over: Sequence[int]) -> Expr:
    """The expression of `x`, for a reduction that has no answer over nothing."""
    for position in over:
        if not x._spec.shape[position]:
            raise SizeError(
                f"the tensor has {listed(x._spec.shape)}, so {x.dims[position]} has no "
                "element to pick. Check its size first."
            )
    return expr(x)


class Reductions(Named):
    """Each takes dims one by one or as a tuple. With none it reduces all, and with `()` nothing."""

    __slots__ = ()

    @op
    def sum(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.total]:
        """Add up over `dims`. Bool and integers give Int64.

        >>> nt.ones(Batch(2), Seq(3)).sum(Seq).tolist()
        [3.0, 3.0]
        """
        over, x = axes(self, dims), expr(self, rules.accumulated(expr(self).dtype))
        return remaining(self, over, reductions.reduce_sum(x, over))

    @op
    def mean(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.average]:
        """Average over `dims`. Integers of 32 or 64 bits give Float64, and others and Bool Float32.

        >>> nt.ones(Batch(2), Seq(3)).mean(Seq).dims
        (Batch,)
        """
        over = axes(self, dims)
        return remaining(self, over, statistics.mean(_averaged(self), over))

    @op
    def prod(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.total]:
        """Multiply over `dims`. Bool and integers give Int64."""
        over, x = axes(self, dims), expr(self, rules.accumulated(expr(self).dtype))
        return remaining(self, over, statistics.product(x, over))

    @op
    def var(self, *dims: DimsLike, correction: float = 1) -> Annotated[AnyTensor, rules.statistic]:
        """The variance over `dims`: the sum of squared deviations over `n - correction`.

        >>> x = nt.tensor([1.0, 3.0], Batch)
        >>> x.var().item(), x.var(correction=0).item()
        (2.0, 1.0)
        """
        over = axes(self, dims)
        return remaining(self, over, statistics.variance(_spread(self, over), over, correction))

    @op
    def std(self, *dims: DimsLike, correction: float = 1) -> Annotated[AnyTensor, rules.statistic]:
        """The square root of `var`. Where that is 0, so is the gradient."""
        over = axes(self, dims)
        deviation = statistics.standard_deviation(_spread(self, over), over, correction)
        return remaining(self, over, deviation)

    @op
    def norm(self, *dims: DimsLike, p: float = 2) -> Annotated[AnyTensor, rules.statistic]:
        """The `p`-norm over `dims`, for any `p` above 0, `math.inf` too. At 0 its gradient is 0.

        >>> nt.tensor([3.0, 4.0], Embed).norm(Embed).item()
        5.0
        """
        if not p > 0:
            raise ValueError(f"p is {p}. Pass a number above 0.")
        over = axes(self, dims)
        return remaining(self, over, statistics.norm(_averaged(self), over, p))

    @op
    def logsumexp(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.statistic]:
        """`log(sum(exp(x)))` over `dims`, computed without overflow."""
        over = axes(self, dims)
        return remaining(self, over, activations.logsumexp(_averaged(self), over))

    @op
    def any(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.truth]:
        """Whether any element over `dims` is true, or not zero."""
        over = axes(self, dims)
        return remaining(self, over, statistics.any_of(expr(self), over))

    @op
    def all(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.truth]:
        """Whether every element over `dims` is true, or not zero."""
        over = axes(self, dims)
        return remaining(self, over, statistics.all_of(expr(self), over))

    @op
    def sum_to(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.sum_to]:
        """Add up over every dim but `dims`, which stay in the order given.

        >>> nt.ones(Batch(2), Seq(3), Embed(4)).sum_to(Embed, Batch).shape
        (Embed(4), Batch(2))
        """
        kept = axes(self, (rules.spread(dims),))
        over = [position for position in range(self.ndim) if position not in kept]
        x = expr(self, rules.accumulated(expr(self).dtype))
        return remaining(self, over, reductions.reduce_sum(x, over))

    @op
    def max(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.extreme]:
        """The largest value over `dims`. Tied values share the gradient evenly."""
        over = axes(self, dims)
        return remaining(self, over, reductions.reduce_max(not_empty(self, over), over))

    @op
    def min(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.extreme]:
        """The smallest value over `dims`. Tied values share the gradient evenly."""
        over = axes(self, dims)
        return remaining(self, over, reductions.reduce_min(not_empty(self, over), over))

    @op
    def argmax(self, dim: DimLike) -> Annotated[AnyTensor, rules.arg_extreme]:
        """The position of the largest value along `dim`, the first if several tie.

        >>> nt.tensor([1, 7, 7], Vocab).argmax(Vocab).item()
        1
        """
        over = [axis(self, dim)]
        return remaining(self, over, reductions.argmax(not_empty(self, over), *over))

    @op
    def argmin(self, dim: DimLike) -> Annotated[AnyTensor, rules.arg_extreme]:
        """The position of the smallest value along `dim`, the first if several tie."""
        over = [axis(self, dim)]
        return remaining(self, over, reductions.argmin(not_empty(self, over), *over))

    @op
    def cumsum(self, dim: DimLike) -> Annotated[AnyTensor, rules.running_total]:
        """The running sum along `dim`. Bool and integers give Int64."""
        x = expr(self, rules.accumulated(expr(self).dtype))
        return labelled(reductions.cumsum(x, axis(self, dim)), self.dims)

    @op
    def sort(self, dim: DimLike, descending: bool = False) -> Annotated[AnyTensor, rules.along]:
        """The values in order along `dim`. NaN counts as the largest."""
        return labelled(sorting.sort(expr(self), axis(self, dim), descending), self.dims)

    @op
    def argsort(
        self, dim: DimLike, descending: bool = False
    ) -> Annotated[AnyTensor, rules.argsort]:
        """The positions that `sort` takes its values from. Ties keep their order.

        >>> nt.tensor([3, 1, 3], Seq).argsort(Seq, descending=True).tolist()
        [0, 2, 1]
        """
        return labelled(sorting.argsort(expr(self), axis(self, dim), descending), self.dims)

    @op
    def topk(
        self, dim: DimLike, k: Dim, largest: bool = True, sorted: bool = True
    ) -> Annotated[tuple[AnyTensor, AnyTensor], rules.topk]:
        """The largest or smallest values along `dim` and their positions, with `k` in its place.

        The first of tied values wins. They come in order even if `sorted` does not ask for it.

        >>> values, positions = nt.tensor([1, 9, 5], Vocab).topk(Vocab, Kept(2))
        >>> values.dims, values.tolist(), positions.tolist()
        ((Kept,), [9, 5], [1, 2])
        """
        x, position = expr(self), axis(self, dim)
        if int(k) > x.shape[position]:
            raise SizeError(
                f"{k!r} is more than the tensor's {self._spec.shape[position]!r}. "
                f"Ask for at most {x.shape[position]}."
            )
        order = sorting.argsort(x, position, largest, int(k))
        dims = [k if each is name_of(dim) else each for each in self.dims]
        return labelled(gather(x, sorting.along(order, position)), dims), labelled(order, dims)
