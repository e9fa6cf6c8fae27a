"""Random tensors."""

from typing import Annotated

from .. import rules
from ..composites import random
from ..dims import Dim
from ..dtypes import DType, Float32, Floating
from ..errors import DTypeError
from .base import AnyTensor
from .creation import spec_of
from .dispatch import operation
from .generator import Generator, default_generator
from .symbolic import expr, labelled


def _floating(dtype: type[DType]) -> type[DType]:
    if not issubclass(dtype, Floating):
        raise DTypeError(f"{dtype} is not a floating dtype. For integers, use nt.randint.")
    return dtype


@operation(name="rand")
def _rand(
    *dims: Dim, key: AnyTensor, dtype: type[DType], requires_grad: bool
) -> Annotated[AnyTensor, rules.create]:
    spec = spec_of(dims, _floating(dtype), key.device)
    return labelled(random.uniform(expr(key), spec), rules.spread(dims))


@operation(name="randn")
def _randn(
    *dims: Dim, key: AnyTensor, dtype: type[DType], requires_grad: bool
) -> Annotated[AnyTensor, rules.create]:
    spec = spec_of(dims, _floating(dtype), key.device)
    return labelled(random.normal(expr(key), spec), rules.spread(dims))


def rand(
    *dims: Dim,
    dtype: type[Floating] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.create]:
    """Uniform on [0, 1)."""
    return (generator or default_generator()).draw(
        device, lambda key: _rand(*dims, key=key, dtype=dtype, requires_grad=requires_grad)
    )


def randn(
    *dims: Dim,
    dtype: type[Floating] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.create]:
    """Standard normal.

    >>> nt.randn(Batch(2), Embed(3)).shape
    (Batch(2), Embed(3))
    """
    return (generator or default_generator()).draw(
        device, lambda key: _randn(*dims, key=key, dtype=dtype, requires_grad=requires_grad)
    )
