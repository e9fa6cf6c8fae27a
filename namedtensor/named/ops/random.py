"""Random tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from ... import rules
from ...composites import random as formulas
from ...composites.random import formula_for
from ...core.ir import Expr
from ...core.primitives.casts import cast
from ...dims import Dim, size_of
from ...distributions import Distribution, Integers, Poisson
from ...dtypes import Bool, Complex, DType, Float32, Float64, Floating, Int64, Integer
from ..base import AnyTensor, DimLike, Named, Number
from ..checks import check, naming_the_call
from ..dispatch import op
from ..generator import Generator, default_generator
from ..limits import require_representable
from ..tracing import axis, expr, floats, labelled
from .creation import spec_of
from .reductions import not_empty, remaining


def _stream(generator: object) -> Generator:
    if generator is None:
        return default_generator()
    if not isinstance(generator, Generator):
        found = rules.describe(generator)
        raise TypeError(f"the generator is {found}. Make one with nt.Generator(seed).")
    return generator


@op(name="rand")
def _rand(
    *dims: Dim, key: AnyTensor, dtype: type[DType], requires_grad: bool
) -> Annotated[AnyTensor, rules.random_floats]:
    spec = spec_of(dims, dtype, key.device)
    return labelled(formulas.uniform(expr(key), spec), rules.spread(dims))


@op(name="randn")
def _randn(
    *dims: Dim, key: AnyTensor, dtype: type[DType], requires_grad: bool
) -> Annotated[AnyTensor, rules.random_floats]:
    spec = spec_of(dims, dtype, key.device)
    return labelled(formulas.normal(expr(key), spec), rules.spread(dims))


def rand(
    *dims: Dim,
    dtype: type[Floating] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random_floats]:
    """Uniform on [0, 1)."""
    return _stream(generator).draw(
        device, lambda key: _rand(*dims, key=key, dtype=dtype, requires_grad=requires_grad)
    )


def randn(
    *dims: Dim,
    dtype: type[Floating | Complex] = Float32,
    device: str = "cpu",
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random_floats]:
    """Standard normal. Each part of a complex number has the variance 1/2.

    >>> nt.randn(Batch(2), Embed(3)).shape
    (Batch(2), Embed(3))
    """
    return _stream(generator).draw(
        device, lambda key: _randn(*dims, key=key, dtype=dtype, requires_grad=requires_grad)
    )


def rand_like(
    x: AnyTensor,
    *,
    dtype: type[Floating] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random_floats_like]:
    """`rand` with the dims, dtype and device of `x`."""
    stored = check(rules.random_floats_like, "rand_like", x, dtype=dtype).dtype
    device = device or x.device
    return rand(
        *x.shape, dtype=stored, device=device, requires_grad=requires_grad, generator=generator
    )


def randn_like(
    x: AnyTensor,
    *,
    dtype: type[Floating | Complex] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random_floats_like]:
    """`randn` with the dims, dtype and device of `x`."""
    stored = check(rules.random_floats_like, "randn_like", x, dtype=dtype).dtype
    device = device or x.device
    return randn(
        *x.shape, dtype=stored, device=device, requires_grad=requires_grad, generator=generator
    )


@op(name="random")
def _sample(
    *dims: Dim,
    formula: Callable[..., Expr],
    parameters: Sequence[Number],
    key: Named,
    dtype: type[DType],
    requires_grad: bool,
) -> AnyTensor:
    settings = (expr(parameter, expr(parameter).dtype, key.device) for parameter in parameters)
    drawn = formula(expr(key), spec_of(dims, dtype, key.device), *settings)
    return labelled(cast(drawn, dtype), rules.spread(dims))


def _aval(distribution: object, call: str) -> rules.Array:
    """To a rule, a distribution is so many values of its dtype."""
    if (
        not isinstance(distribution, Distribution)
        or type(distribution).__module__ != Integers.__module__
    ):
        raise TypeError(
            f"{call}(): expected a distribution, but got {rules.describe(distribution)}. "
            "Make one, as in nt.distributions.Normal(mean=0, std=1)."
        )
    return rules.Array(distribution.dtype)


_IN_UNITS_OF_THE_DRAWS = {"low", "high", "mean", "std", "loc", "scale", "df", "n"}


def _extremes(distribution: Distribution[Any]) -> tuple[float, ...]:
    """What a dtype must hold to store the draws: their bounds, or else their place and scale."""
    given = vars(distribution)
    if isinstance(distribution, Integers):
        return given["low"], given["high"] - 1
    if isinstance(distribution, Poisson):
        return (math.ceil(given["rate"] + 9 * math.sqrt(given["rate"]) + 20),)
    return tuple(given[name] for name in given if name in _IN_UNITS_OF_THE_DRAWS)


def _drawn(
    call: str,
    distribution: Distribution[Any],
    dims: Sequence[Dim],
    dtype: type[DType],
    device: str,
    requires_grad: bool,
    generator: Generator | None,
) -> AnyTensor:
    if dtype not in (Bool, Int64, Float64):
        with naming_the_call(call, *dims):
            require_representable(_extremes(distribution), dtype)
    exact = int if type(distribution) is Integers else float
    formula, parameters = formula_for(distribution), tuple(map(exact, vars(distribution).values()))
    return _stream(generator).draw(
        device,
        lambda key: _sample(
            *dims,
            formula=formula,
            parameters=parameters,
            key=key,
            dtype=dtype,
            requires_grad=requires_grad,
        ),
    )


def random(
    distribution: Distribution[Any],
    *dims: Dim,
    dtype: type[DType] | None = None,
    device: str = "cpu",
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random]:
    """Draw from one of `nt.distributions`. Counts are Int64, `Bernoulli` Bool, the rest Float32.

    >>> nt.random(nt.distributions.Uniform(low=-1, high=1), Batch(2)).shape
    (Batch(2),)
    """
    stored = check(rules.random, "random", _aval(distribution, "random"), *dims, dtype=dtype).dtype
    return _drawn("random", distribution, dims, stored, device, requires_grad, generator)


def random_like(
    x: AnyTensor,
    distribution: Distribution[Any],
    *,
    dtype: type[DType] | None = None,
    device: str | None = None,
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random_like]:
    """`random` with the dims, dtype and device of `x`."""
    call = "random_like"
    stored = check(rules.random_like, call, x, _aval(distribution, call), dtype=dtype).dtype
    return _drawn(call, distribution, x.shape, stored, device or x.device, requires_grad, generator)


def randint(
    *dims: Dim,
    low: int = 0,
    high: int,
    dtype: type[Integer] = Int64,
    device: str = "cpu",
    generator: Generator | None = None,
) -> Annotated[AnyTensor, rules.random_integers]:
    """Integers from `low` up to but not including `high`, each as likely.

    >>> nt.randint(Batch(2), low=3, high=4).tolist()
    [3, 3]
    """
    stored = check(rules.random_integers, "randint", *dims, dtype=dtype).dtype
    with naming_the_call("randint", *dims):
        distribution = Integers(low=low, high=high)
    return _drawn("randint", distribution, dims, stored, device, False, generator)


@op(name="randperm")
def _randperm(dim: Dim, *, key: Named) -> Annotated[AnyTensor, rules.random_integers]:
    return labelled(formulas.permutation(expr(key), size_of(dim)), (dim,))


def randperm(
    dim: Dim, *, device: str = "cpu", generator: Generator | None = None
) -> Annotated[AnyTensor, rules.random_integers]:
    """Every position on `dim` once, in a random order: `x[Sample, nt.randperm(n)]` shuffles."""
    return _stream(generator).draw(device, lambda key: _randperm(dim, key=key))


@op(name="categorical")
def _categorical(
    logits: Named, dim: DimLike, *, key: Named
) -> Annotated[AnyTensor, rules.categorical]:
    over = [axis(logits, dim)]
    not_empty(logits, over)
    refusal = (
        f"categorical({logits.dims[over[0]]}): a row of the logits holds NaN or inf, or nothing "
        "but -inf. Give each row a finite logit, and mask only with -inf."
    )
    return remaining(
        logits, over, formulas.categorical(expr(key), floats(logits), over[0], refusal)
    )


def categorical(
    logits: AnyTensor, dim: DimLike, *, generator: Generator | None = None
) -> Annotated[AnyTensor, rules.categorical]:
    """Draw a position on `dim` for each row, with the probabilities of `logits.softmax(dim)`.

    >>> nt.categorical(nt.tensor([float("-inf"), 0.0], Vocab), Vocab).item()
    1
    """
    device = logits.device if isinstance(logits, Named) else "cpu"
    return _stream(generator).draw(device, lambda key: _categorical(logits, dim, key=key))
