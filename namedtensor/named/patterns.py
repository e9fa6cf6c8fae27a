"""Making matrices with a pattern of ones."""

import operator
from collections.abc import Callable
from typing import Annotated

from .. import rules
from ..core.expr import Expr
from ..core.primitives.pointwise import equal
from ..dims import Dim, twin
from ..dtypes import DType, Float32
from .base import AnyTensor, Number
from .creation import spec_of
from .dispatch import operation
from .spreading import banded
from .symbolic import labelled


def _pattern(
    relation: Callable[[Expr, Expr], Expr], dims: tuple[Dim, Dim], k: object, device: str
) -> AnyTensor:
    spec = spec_of(dims, Float32, device)
    return labelled(banded(relation, spec.shape, (0, 1), k, spec.device), dims)


@operation
def eye(
    row: Dim,
    col: Dim,
    k: Number = 0,
    *,
    dtype: type[DType] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.matrix]:
    """Ones where the position on `col` is that on `row` plus `k`, and zeros elsewhere.

    >>> nt.eye(Row(2), Col(3), k=1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    return _pattern(equal, (row, col), k, device)


@operation
def identity(
    dim: Dim, *, dtype: type[DType] = Float32, device: str = "cpu", requires_grad: bool = False
) -> Annotated[AnyTensor, rules.identity]:
    """The identity matrix over `dim` and its twin.

    >>> nt.identity(Seq(2)).dims
    (Seq, Twin[Seq])
    """
    return _pattern(equal, (dim, twin(dim)), 0, device)


@operation
def tri(
    row: Dim,
    col: Dim,
    k: Number = 0,
    lower: bool = True,
    *,
    dtype: type[DType] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.matrix]:
    """Ones on diagonal `k` and below it, or above it if not `lower`.

    >>> nt.tri(Seq(2), Key(2), dtype=Bool).tolist()
    [[True, False], [True, True]]
    """
    return _pattern(operator.le if lower else operator.ge, (row, col), k, device)
