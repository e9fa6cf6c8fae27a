"""Choosing each element from one operand or another."""

from typing import Annotated

from .. import rules
from ..composites.activations import at_least, at_most
from ..core.primitives import pointwise
from ..core.primitives.casts import convert
from .arithmetic import combined
from .base import AnyTensor, Named, Operand
from .dispatch import operation
from .symbolic import aligned, arranged, labelled, sizes_of, token


def _chosen(mask: Named, a: object, b: object, result: rules.TensorType) -> AnyTensor:
    sizes_of(mask, a, b)
    choices = (convert(arranged(x, result.dims), result.dtype, mask.device) for x in (a, b))
    return labelled(pointwise.where(arranged(mask, result.dims), *choices), result.dims)


class Choosing(Named):
    """Masks and bounds are aligned by name."""

    __slots__ = ()

    @operation
    def mask_fill(self, mask: AnyTensor, value: Operand) -> Annotated[AnyTensor, rules.mask_fill]:
        """A copy with `value` wherever `mask` is True.

        >>> x = nt.tensor([[1, 2], [3, 4]], Batch, Seq)
        >>> x.mask_fill(nt.tensor([False, True], Seq), 0).tolist()
        [[1, 0], [3, 0]]
        """
        return _chosen(mask, value, self, token(self))

    @operation
    def clip(
        self, min: Operand | None = None, max: Operand | None = None
    ) -> Annotated[AnyTensor, rules.clip]:
        """The values held between the bounds that are given. If they cross, `max` wins.

        >>> nt.tensor([-2, 0, 2], Batch).clip(-1, 1).tolist()
        [-1, 0, 1]
        """
        given = [(hold, x) for hold, x in ((at_least, min), (at_most, max)) if x is not None]
        if not given:
            raise ValueError("no bound was given. Pass min, max or both.")
        (values, *bounds), dims = aligned(self, *(bound for _, bound in given))
        for (hold, _), bound in zip(given, bounds, strict=True):
            values = hold(values, bound)
        return labelled(values, dims)


@operation
def where(mask: AnyTensor, a: Operand, b: Operand) -> Annotated[AnyTensor, rules.where]:
    """`a` where `mask` is True and `b` elsewhere. One of the three holds the dims of the others.

    >>> x = nt.tensor([-1.0, 2.0], Batch)
    >>> nt.where(x > 0, x, 0).tolist()
    [0.0, 2.0]
    """
    return _chosen(mask, a, b, rules.where(*token((mask, a, b))))


@operation
def maximum(a: Operand, b: Operand) -> Annotated[AnyTensor, rules.aligned]:
    """The larger of each pair. NaN wins, and a tie splits the gradient evenly."""
    return combined(pointwise.maximum, a, b)


@operation
def minimum(a: Operand, b: Operand) -> Annotated[AnyTensor, rules.aligned]:
    """The smaller of each pair. NaN wins, and a tie splits the gradient evenly."""
    return combined(pointwise.minimum, a, b)
