"""Reordering, renaming, splitting and merging dims. No value moves unless it has to."""

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Annotated

from .. import rules
from ..core.primitives import views
from ..dims import Dim, listed, name_of
from ..errors import SizeError
from .base import AnyTensor, DimLike, DimsLike, Named
from .dispatch import operation
from .symbolic import arranged, axes, axis, expr, labelled, token


def _sizes(parts: Sequence[DimLike], old: Sequence[Dim]) -> list[int]:
    """The sizes of the dims that replace `old`. The one that is bare, if any, is inferred."""
    count = math.prod(old)
    known = math.prod(int(part) for part in parts if isinstance(part, Dim))
    bare = [part for part in parts if not isinstance(part, Dim)]
    if bare and not known:
        raise SizeError(f"any size of {bare[0]} fits {listed(parts)}. Give it one.")
    if count % known if bare else count != known:
        raise SizeError(
            f"{listed(old)} has {count} elements, which do not fill {listed(parts)}. "
            "Give sizes whose product is that, or leave one dim bare."
        )
    return [int(part) if isinstance(part, Dim) else count // known for part in parts]


class Rearranging(Named):
    """The results are cut from the tensor: they share its memory, and refuse writes."""

    __slots__ = ()

    @operation(cut=True)
    def swap_dims(self, a: DimLike, b: DimLike) -> Annotated[AnyTensor, rules.swap_dims]:
        """Put two dims in each other's places. Each value keeps its position on each name.

        >>> nt.zeros(Batch(2), Seq(3), Embed(4)).swap_dims(Batch, Embed).dims
        (Embed, Seq, Batch)
        """
        axes(self, (a, b))
        return labelled(expr(self), self.dims)

    @operation(cut=True)
    def permute(self, *dims: DimsLike | EllipsisType) -> Annotated[AnyTensor, rules.permute]:
        """Put the dims in this order. One `...` stands for the rest.

        >>> nt.zeros(Batch(2), Seq(3), Embed(4)).permute(Embed, ...).dims
        (Embed, Batch, Seq)
        """
        axes(self, [dim for dim in rules.spread(dims) if dim is not ...])
        return labelled(expr(self), self.dims)

    @property
    @operation(cut=True)
    def T(self) -> Annotated[AnyTensor, rules.reverse_dims]:
        """The tensor with all its dims in reverse order. A square matrix needs `transpose()`."""
        return labelled(expr(self), self.dims)

    @property
    @operation(cut=True)
    def mT(self) -> Annotated[AnyTensor, rules.swap_last]:
        """The tensor with its last two dims swapped. A square matrix needs `transpose()`."""
        return labelled(expr(self), self.dims)

    @operation(cut=True)
    def transpose(self) -> Annotated[AnyTensor, rules.transpose]:
        """The matrix transpose, over the last two dims.

        Two unrelated dims change places, as with `mT`. A dim and its twin keep their places and
        the values move, so `s + s.transpose()` is symmetric.

        >>> nt.zeros(Row(2), Col(3)).transpose().shape
        (Col(3), Row(2))
        >>> s = nt.tensor([[1, 2], [3, 4]], Row, nt.Twin[Row]).transpose()
        >>> s.dims, s.tolist()
        ((Row, Twin[Row]), [[1, 3], [2, 4]])
        """
        *leading, row, column = self.dims
        return labelled(arranged(self, (*leading, column, row)), rules.transpose(token(self)).dims)

    @operation(cut=True)
    def rename(self, old: DimLike, new: DimLike) -> Annotated[AnyTensor, rules.rename]:
        """Give a dim another name.

        >>> nt.zeros(Batch(2), Seq(3)).rename(Seq, Key).shape
        (Batch(2), Key(3))
        """
        return _replaced(self, [old], [new])

    @operation(cut=True)
    def flatten(self, *dims: DimsLike, into: DimLike) -> Annotated[AnyTensor, rules.flatten]:
        """Merge `dims`, wherever they sit, into one. The last named varies fastest.

        >>> nt.zeros(Heads(2), Seq(3), Head(4)).flatten(Heads, Head, into=Embed).shape
        (Seq(3), Embed(8))
        """
        return _replaced(self, rules.spread(dims), [into])

    @operation(cut=True)
    def unflatten(self, dim: DimLike, *, into: DimsLike) -> Annotated[AnyTensor, rules.unflatten]:
        """Split `dim` into several, of which one may be bare. The last named varies fastest.

        >>> nt.zeros(Seq(3), Embed(8)).unflatten(Embed, into=(Heads(2), Head)).shape
        (Seq(3), Heads(2), Head(4))
        """
        return _replaced(self, [dim], rules.spread(into))

    @operation(cut=True)
    def reshape(self, *dims: DimsLike) -> Annotated[AnyTensor, rules.reshape]:
        """Between the dims that stay, split one or merge several, row-major.

        >>> nt.zeros(Batch(2), Seq(3), Embed(8)).reshape(Batch, Seq, Heads(2), Head).shape
        (Batch(2), Seq(3), Heads(2), Head(4))
        """
        new, old = rules.spread(dims), self._layout.shape
        stays = [(axis(self, dim), j) for j, dim in enumerate(new) if name_of(dim) in self.dims]
        shape: list[int] = []
        i_done = j_done = 0
        for i, j in [*stays, (len(old), len(new))]:
            shape += _sizes(new[j_done:j], old[i_done:i]) + [int(size) for size in old[i : i + 1]]
            i_done, j_done = i + 1, j + 1
        return labelled(views.reshape(expr(self), shape), new)


def _replaced(x: Named, old: Sequence[DimLike], new: Sequence[DimLike]) -> AnyTensor:
    """`x` with the elements of `old`, taken in that order, laid out as `new`."""
    merged = [x._layout.shape[position] for position in axes(x, old)]
    names = tuple(map(type, merged))
    place = x.dims.index(names[-1])
    before, after = (rules.without(part, *names) for part in (x.dims[:place], x.dims[place:]))
    ordered = arranged(x, (*before, *names, *after))
    shape = list(ordered.shape)
    shape[len(before) : len(before) + len(names)] = _sizes(new, merged)
    return labelled(views.reshape(ordered, shape), (*before, *new, *after))
