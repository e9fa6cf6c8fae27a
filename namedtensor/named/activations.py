"""Activation functions."""

from typing import Annotated

from .. import rules
from ..composites import activations
from .base import AnyTensor, Named
from .dispatch import operation
from .symbolic import expr, labelled


class Activations(Named):
    """The nonlinearities of neural networks."""

    __slots__ = ()

    @operation
    def relu(self) -> Annotated[AnyTensor, rules.numeric]:
        """`max(x, 0)`.

        >>> nt.tensor([-1.0, 2.0], Batch).relu().tolist()
        [0.0, 2.0]
        """
        return labelled(activations.relu(expr(self)), self.dims)
