"""Operations that work along a dim, and keep it."""

from typing import Annotated

from .. import rules
from ..composites import softmax
from .base import AnyTensor, DimLike, Named
from .dispatch import operation
from .symbolic import axis, floats, labelled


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
