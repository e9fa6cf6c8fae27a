"""Making tensors from nothing but sized dims."""

from collections.abc import Sequence
from typing import Annotated

from .. import rules
from ..backends import backend_for
from ..core.expr import Spec
from ..core.primitives import sources
from ..dims import Dim
from ..dtypes import DType, Float32
from ..errors import SizeError
from .base import AnyTensor
from .dispatch import operation
from .symbolic import labelled

_MOST_DIMS = 24
"""NumPy and CuPy allow 64, and an operation's intermediate values may need more than its own."""


def spec_of(dims: Sequence[object], dtype: type[DType], device: str) -> Spec:
    """The spec of a new tensor with sized dims, given one by one or as a tuple."""
    shape = tuple(map(int, rules.spread(dims)))
    if len(shape) > _MOST_DIMS:
        raise SizeError(f"a tensor has at most {_MOST_DIMS} dims, not {len(shape)}. Merge some.")
    return Spec(shape, dtype, backend_for(device).device)


@operation
def zeros(
    *dims: Dim, dtype: type[DType] = Float32, device: str = "cpu", requires_grad: bool = False
) -> Annotated[AnyTensor, rules.create]:
    """A tensor of zeros.

    >>> nt.zeros(Batch(2), Seq(3)).shape
    (Batch(2), Seq(3))
    """
    return labelled(sources.full(0, spec_of(dims, dtype, device)), rules.spread(dims))


@operation
def ones(
    *dims: Dim, dtype: type[DType] = Float32, device: str = "cpu", requires_grad: bool = False
) -> Annotated[AnyTensor, rules.create]:
    """A tensor of ones."""
    return labelled(sources.full(1, spec_of(dims, dtype, device)), rules.spread(dims))
