"""Making ranges of numbers."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from .. import rules
from ..core.expr import Expr, Spec
from ..core.primitives.casts import cast
from ..core.primitives.pointwise import equal, exp, log, power, sign, where
from ..core.primitives.sources import iota
from ..dims import Dim, name_of
from ..dtypes import DType, Float32, Float64, Int64, Integer
from .base import AnyTensor, DimLike, Number
from .checks import check, naming_the_call
from .creation import spec_of
from .dispatch import operation
from .importing import require_representable
from .settings import scalar
from .symbolic import labelled


@operation(name="arange")
def _arange(
    dim: Dim, start: Number, step: Number, *, dtype: type[DType], device: str, requires_grad: bool
) -> AnyTensor:
    spec = spec_of((dim,), dtype, device)
    steps = cast(iota(spec.shape, spec.device), Int64 if issubclass(dtype, Integer) else Float64)
    return labelled(cast(steps * scalar(step, steps) + scalar(start, steps), dtype), (dim,))


def arange(
    dim: DimLike,
    start: Number = 0,
    step: Number = 1,
    *,
    stop: Number | None = None,
    dtype: type[DType] | None = None,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.arange]:
    """Numbers `step` apart: as many as the size of `dim`, or all that come before `stop`.

    >>> nt.arange(Seq(3)).tolist(), nt.arange(Seq, start=1, stop=2, step=0.5).tolist()
    ([0, 1, 2], [1.0, 1.5])
    """
    dtype = check(rules.arange, "arange", dim, start, step, stop=stop, dtype=dtype).dtype
    with naming_the_call("arange", dim):
        sized: Any = dim if stop is None else name_of(dim)(_length(start, stop, step))
        if sized and issubclass(dtype, Integer):
            require_representable((int(start), int(start) + (sized - 1) * int(step)), dtype)
    return _arange(sized, start, step, dtype=dtype, device=device, requires_grad=requires_grad)


def _length(start: Any, stop: Any, step: Any) -> int:
    if not (step and all(map(math.isfinite, (start, stop, step)))):
        raise ValueError(
            f"steps of {step} never lead from {start} to {stop}. "
            "Pass finite numbers, and a step other than 0."
        )
    if all(hasattr(number, "__index__") for number in (start, stop, step)):
        return len(range(start, stop, step))
    return max(math.ceil((float(stop) - float(start)) / float(step)), 0)


def _unchanged(x: Expr) -> Expr:
    return x


def _between(
    ends: tuple[object, object],
    spec: Spec,
    endpoint: bool,
    scale: Callable[[Expr], Expr] = _unchanged,
    unscale: Callable[[Expr], Expr] = _unchanged,
) -> Expr:
    """Float64 that is evenly spaced on some scale, and hits its ends exactly."""
    steps = cast(iota(spec.shape, spec.device), Float64)
    gaps = max(steps.size - bool(endpoint), 1)
    first, last = (scalar(end, steps) for end in ends)
    inner = unscale(steps * ((scale(last) - scale(first)) / gaps) + scale(first))
    return where(equal(steps, 0), first, where(equal(steps, gaps), last, inner))


@operation
def linspace(
    start: Number,
    stop: Number,
    dim: Dim,
    endpoint: bool = True,
    *,
    dtype: type[DType] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.spaced]:
    """Evenly spaced numbers from `start` to `stop`, or with no `endpoint` to one step short.

    >>> nt.linspace(0, 1, Seq(3)).tolist()
    [0.0, 0.5, 1.0]
    """
    return labelled(_between((start, stop), spec_of((dim,), dtype, device), endpoint), (dim,))


@operation
def logspace(
    start: Number,
    stop: Number,
    dim: Dim,
    endpoint: bool = True,
    *,
    base: Number = 10.0,
    dtype: type[DType] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.spaced]:
    """`base ** linspace(start, stop, dim)`.

    >>> nt.logspace(0, 2, Seq(3)).tolist()
    [1.0, 10.0, 100.0]
    """
    exponents = _between((start, stop), spec_of((dim,), dtype, device), endpoint)
    return labelled(power(scalar(base, exponents), exponents), (dim,))


@operation(name="geomspace")
def _geomspace(
    start: Number,
    stop: Number,
    dim: Dim,
    endpoint: bool,
    *,
    dtype: type[DType],
    device: str,
    requires_grad: bool,
) -> AnyTensor:
    spec = spec_of((dim,), dtype, device)
    side = sign(scalar(start, spec._replace(dtype=Float64)))
    values = _between((start, stop), spec, endpoint, lambda x: log(abs(x)), lambda x: exp(x) * side)
    return labelled(cast(values, spec.dtype), (dim,))


def geomspace(
    start: Number,
    stop: Number,
    dim: Dim,
    endpoint: bool = True,
    *,
    dtype: type[DType] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Annotated[AnyTensor, rules.spaced]:
    """Numbers in one ratio from `start` to `stop`, which are on the same side of 0.

    >>> nt.geomspace(1, 8, Seq(4)).tolist()
    [1.0, 2.0, 4.0, 8.0]
    """
    dtype = check(rules.spaced, "geomspace", start, stop, dim, dtype=dtype).dtype
    low, high = sorted((float(start), float(stop)))
    if not (0 < low <= high or low <= high < 0):
        raise ValueError(
            f"geomspace({type(dim)}): no ratio leads from {start} to {stop}. "
            "Pass two numbers on the same side of 0."
        )
    return _geomspace(
        start, stop, dim, endpoint, dtype=dtype, device=device, requires_grad=requires_grad
    )
