"""Making tensors from nothing but sized dims."""

from collections.abc import Sequence
from typing import Annotated

from .. import rules
from ..backends import backend_for
from ..core.expr import Expr, Spec
from ..core.primitives import sources
from ..core.primitives.views import contiguous, expand
from ..dims import Dim
from ..dtypes import DType, Float32
from .base import AnyTensor, Named, Number
from .dispatch import operation
from .settings import scalar
from .symbolic import labelled, token


def spec_of(dims: Sequence[object], dtype: type[DType] | None, device: str) -> Spec:
    """The spec of a new tensor with sized dims, given one by one or as a tuple."""
    return Spec(tuple(map(int, rules.spread(dims))), dtype or Float32, backend_for(device).device)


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


@operation
def empty(
    *dims: Dim, dtype: type[DType] = Float32, device: str = "cpu", requires_grad: bool = False
) -> Annotated[AnyTensor, rules.create]:
    """A tensor to fill in. It holds zeros, so that no result depends on stale memory."""
    return labelled(sources.full(0, spec_of(dims, dtype, device)), rules.spread(dims))


def _filled(value: object, spec: Spec) -> Expr:
    return contiguous(expand(scalar(value, spec), spec.shape))


@operation
def full(
    value: Number,
    *dims: Dim,
    dtype: type[DType] | None = None,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.filled]:
    """A tensor of one value. A float gives Float32, an int Int64 and a bool Bool.

    >>> nt.full(0.5, Batch(2)).tolist()
    [0.5, 0.5]
    """
    spec = spec_of(dims, dtype or rules.promote(token(value)), device)
    return labelled(_filled(value, spec), rules.spread(dims))


def spec_like(x: Named, dtype: type[DType] | None, device: str | None) -> Spec:
    """The spec of `x`, but for what is given."""
    spec = x._layout.spec
    return spec_of(spec.shape, dtype or spec.dtype, spec.device if device is None else device)


@operation
def zeros_like(
    x: AnyTensor,
    *,
    dtype: type[DType] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.like]:
    """Zeros with the dims, dtype and device of `x`."""
    return labelled(sources.full(0, spec_like(x, dtype, device)), x.dims)


@operation
def ones_like(
    x: AnyTensor,
    *,
    dtype: type[DType] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.like]:
    """Ones with the dims, dtype and device of `x`."""
    return labelled(sources.full(1, spec_like(x, dtype, device)), x.dims)


@operation
def empty_like(
    x: AnyTensor,
    *,
    dtype: type[DType] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.like]:
    """`empty` with the dims, dtype and device of `x`."""
    return labelled(sources.full(0, spec_like(x, dtype, device)), x.dims)


@operation
def full_like(
    x: AnyTensor,
    value: Number,
    *,
    dtype: type[DType] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.filled_like]:
    """One value, with the dims, dtype and device of `x`."""
    return labelled(_filled(value, spec_like(x, dtype, device)), x.dims)
