"""Adding, dropping, lengthening and masking dims."""

import operator
from collections.abc import Callable, Sequence
from typing import Annotated

from .. import rules
from ..composites import joining
from ..core.expr import Expr, Shape, Spec
from ..core.primitives import views
from ..core.primitives.indexing import gather
from ..core.primitives.pointwise import maximum, where
from ..core.primitives.sources import iota, positions
from ..dims import Dim, listed, name_of
from ..dtypes import Int64
from ..errors import SizeError
from .base import AnyTensor, DimLike, DimsLike, Named, Number
from .dispatch import operation
from .reductions import remaining
from .settings import scalar
from .symbolic import arranged, axes, axis, expr, labelled, sizes_of


def banded(
    relation: Callable[[Expr, Expr], Expr], shape: Shape, plane: Shape, k: object, device: str
) -> Expr:
    """`relation(col - k, row)` at each place in the `plane` of a row axis and a column axis."""
    row, col = (positions(shape, position, device) for position in plane)
    offset = maximum(scalar(k, Spec((), Int64, device)), -shape[plane[0]])  # Nothing may overflow.
    return relation(col - offset, row)


def _spread(x: Named, shape: Sequence[Dim]) -> AnyTensor:
    aligned = arranged(x, [type(size) for size in shape])
    return labelled(views.expand(aligned, tuple(map(int, shape))), shape)


def _count(name: str, count: int) -> int:
    if count < 0:
        raise SizeError(f"{name} is {count}. Pass 0 or more, or shorten the dim with a slice.")
    return int(count)


class Spreading(Named):
    """Those that only add or drop a dim are cut from the tensor, and refuse writes."""

    __slots__ = ()

    @operation(cut=True)
    def squeeze(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.squeeze]:
        """Drop `dims`, each of which has size 1."""
        x, dropped = expr(self), axes(self, dims)
        for position in dropped:
            if x.shape[position] != 1:
                raise SizeError(
                    f"the tensor has {listed(self._layout.shape)}, and only a dim of size 1 can be "
                    f"dropped. Pick a position, as in x[{self.dims[position]}, 0], or reduce it."
                )
        shape = (size for i, size in enumerate(x.shape) if i not in dropped)
        return remaining(self, dropped, views.reshape(x, shape))

    @operation(cut=True)
    def unsqueeze(self, dim: DimLike) -> Annotated[AnyTensor, rules.unsqueeze]:
        """Add `dim` in front, with size 1."""
        if isinstance(dim, Dim) and dim != 1:
            raise SizeError(f"the new dim has size 1. For {dim!r}, use expand({dim!r}).")
        return labelled(views.reshape(expr(self), (1, *expr(self).shape)), (dim, *self.dims))

    @operation(cut=True)
    def expand(self, *dims: Dim | tuple[Dim, ...]) -> Annotated[AnyTensor, rules.expand]:
        """Repeat the tensor along new dims in front. It takes no memory.

        >>> nt.zeros(Embed(4)).expand(Batch(2), Seq(3)).shape
        (Batch(2), Seq(3), Embed(4))
        """
        return _spread(self, (*rules.spread(dims), *self._layout.shape))

    @operation(cut=True)
    def expand_as(self, other: AnyTensor) -> Annotated[AnyTensor, rules.expand_as]:
        """Repeat the tensor along the dims that only `other` has, and take its order."""
        sizes_of(self, other)
        return _spread(self, other._layout.shape)

    @operation
    def tile(self, dim: DimLike, n: int) -> Annotated[AnyTensor, rules.counted_along]:
        """Repeat the whole of `dim`.

        >>> nt.tensor([1, 2], Seq).tile(Seq, 2).tolist()
        [1, 2, 1, 2]
        """
        return labelled(joining.repeated(expr(self), axis(self, dim), _count("n", n), 1), self.dims)

    @operation
    def repeat_interleave(self, dim: DimLike, n: int) -> Annotated[AnyTensor, rules.counted_along]:
        """Repeat each element along `dim`.

        >>> nt.tensor([1, 2], Seq).repeat_interleave(Seq, 2).tolist()
        [1, 1, 2, 2]
        """
        return labelled(joining.repeated(expr(self), axis(self, dim), 1, _count("n", n)), self.dims)

    @operation
    def pad(
        self, dim: DimLike, before: int, after: int, value: Number = 0
    ) -> Annotated[AnyTensor, rules.pad]:
        """Lengthen `dim` at both ends with `value`.

        >>> nt.tensor([1, 2], Seq).pad(Seq, 1, 2).tolist()
        [0, 1, 2, 0, 0]
        """
        x, ends = expr(self), (_count("before", before), _count("after", after))
        return labelled(joining.pad(x, axis(self, dim), *ends, scalar(value, x)), self.dims)

    @operation
    def tril(
        self, row: DimLike, col: DimLike, k: Number = 0
    ) -> Annotated[AnyTensor, rules.triangle]:
        """Keep the elements whose position on `col` is at most that on `row` plus `k`.

        >>> nt.ones(Row(2), Col(2)).tril(Row, Col).tolist()
        [[1.0, 0.0], [1.0, 1.0]]
        """
        x = expr(self)
        kept = banded(operator.le, x.shape, axes(self, (row, col)), k, x.device)
        return labelled(where(kept, x, 0), self.dims)

    @operation
    def triu(
        self, row: DimLike, col: DimLike, k: Number = 0
    ) -> Annotated[AnyTensor, rules.triangle]:
        """Keep the elements whose position on `col` is at least that on `row` plus `k`."""
        x = expr(self)
        kept = banded(operator.ge, x.shape, axes(self, (row, col)), k, x.device)
        return labelled(where(kept, x, 0), self.dims)

    @operation(cut=True)
    def diagonal(self, row: DimLike, col: DimLike) -> Annotated[AnyTensor, rules.diagonal]:
        """The elements at equal positions on both dims, along `row`.

        >>> nt.tensor([[1, 2], [3, 4]], Row, Col).diagonal(Row, Col).tolist()
        [1, 4]
        """
        length = min(expr(self).shape[position] for position in axes(self, (row, col)))
        plane, steps = (name_of(row), name_of(col)), iota((length,), self.device)
        rest = rules.without(self.dims, *plane)
        return labelled(gather(arranged(self, plane + rest), [steps, steps]), (row, *rest))


@operation(cut=True)
def broadcast(
    a: AnyTensor, b: AnyTensor
) -> Annotated[tuple[AnyTensor, AnyTensor], rules.broadcast]:
    """Both tensors with the dims of `a` and then the new ones of `b`. They take no memory.

    >>> a, b = nt.broadcast(nt.zeros(Batch(2), Seq(3)), nt.zeros(Batch(2), Embed(4)))
    >>> (a + b).shape
    (Batch(2), Seq(3), Embed(4))
    """
    shape = [dim(size) for dim, size in sizes_of(a, b).items()]
    return _spread(a, shape), _spread(b, shape)
