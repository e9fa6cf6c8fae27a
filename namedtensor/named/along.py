"""Operations that work along a dim, and keep it."""

from typing import Annotated

from .. import rules
from ..composites import joining, softmax
from ..core.primitives import sequential, sorting
from ..core.primitives.indexing import gather
from ..dims import Dim, name_of
from ..dtypes import Int64
from ..errors import SizeError
from .base import AnyTensor, DimLike, DimsLike, Named, Number
from .dispatch import operation
from .symbolic import axes, axis, expr, floats, labelled


class Along(Named):
    """Each row along the dim is treated on its own."""

    __slots__ = ()

    @operation
    def softmax(self, dim: DimLike) -> Annotated[AnyTensor, rules.floating_along]:
        """Probabilities along `dim`. A row that is all `-inf` gives zeros.

        >>> nt.zeros(Vocab(4)).softmax(Vocab).tolist()
        [0.25, 0.25, 0.25, 0.25]
        """
        return labelled(softmax.softmax(floats(self), axis(self, dim)), self.dims)

    @operation
    def log_softmax(self, dim: DimLike) -> Annotated[AnyTensor, rules.floating_along]:
        """The logarithm of `softmax`, computed without underflow."""
        return labelled(softmax.log_softmax(floats(self), axis(self, dim)), self.dims)

    @operation
    def sparsemax(self, dim: DimLike) -> Annotated[AnyTensor, rules.floating_along]:
        """The nearest probabilities along `dim`, of which many may be exactly 0.

        >>> nt.tensor([1.0, 0.5, -1.0], Vocab).sparsemax(Vocab).tolist()
        [0.75, 0.25, 0.0]
        """
        return labelled(softmax.sparsemax(floats(self), axis(self, dim)), self.dims)

    @operation
    def cumsum(self, dim: DimLike) -> Annotated[AnyTensor, rules.running_total]:
        """The running sum along `dim`. Bool and integers give Int64."""
        x = expr(self, rules.accumulated(expr(self).dtype))
        return labelled(sequential.cumsum(x, axis(self, dim)), self.dims)

    @operation
    def sort(self, dim: DimLike, descending: bool = False) -> Annotated[AnyTensor, rules.along]:
        """The values in order along `dim`. NaN counts as the largest."""
        return labelled(sorting.sort(expr(self), axis(self, dim), descending), self.dims)

    @operation
    def argsort(
        self, dim: DimLike, descending: bool = False
    ) -> Annotated[AnyTensor, rules.argsort]:
        """The positions that `sort` takes its values from. Ties keep their order.

        >>> nt.tensor([3, 1, 3], Seq).argsort(Seq, descending=True).tolist()
        [0, 2, 1]
        """
        return labelled(sorting.argsort(expr(self), axis(self, dim), descending), self.dims)

    @operation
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
        if k > x.shape[position]:
            raise SizeError(
                f"{k!r} is more than the tensor's {self._layout.shape[position]!r}. "
                f"Ask for at most {x.shape[position]}."
            )
        order = sorting.argsort(x, position, largest, int(k))
        dims = [k if each is name_of(dim) else each for each in self.dims]
        return labelled(gather(x, sorting.along(order, position)), dims), labelled(order, dims)

    @operation
    def roll(self, dim: DimLike, shift: Number) -> Annotated[AnyTensor, rules.counted_along]:
        """Move each element `shift` places on along `dim`, wrapping round at the end.

        >>> nt.tensor([1, 2, 3], Seq).roll(Seq, 1).tolist()
        [3, 1, 2]
        """
        places = expr(shift, Int64, self.device)
        return labelled(sequential.roll(expr(self), axis(self, dim), places), self.dims)

    @operation
    def flip(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.flip]:
        """Reverse the order along `dims`, or along all if none is given."""
        return labelled(joining.flip(expr(self), axes(self, dims)), self.dims)
