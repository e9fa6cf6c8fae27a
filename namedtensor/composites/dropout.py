"""Dropout. Its mask is a pure function of the key, so a fused backward pass need not store it."""

from ..core.expr import Expr, Spec
from ..core.primitives.casts import convert, narrow, widen
from ..core.primitives.pointwise import where
from ..dtypes import Float32
from .random import uniform


def dropout(x: Expr, rate: Expr, key: Expr) -> Expr:
    """Zero each element with probability `rate`, a Python number, and scale up the rest."""
    kept = uniform(key, Spec(x.shape, Float32, x.device)) >= convert(rate, Float32, x.device)
    rate = convert(rate, widen(x).dtype, x.device)
    return narrow(where(kept, widen(x), 0) * where(rate < 1, 1 / (1 - rate), 0), x.dtype)
