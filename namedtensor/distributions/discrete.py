"""Distributions of counts and choices. The first type argument is the dtype of the parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Generic

from ..composites import densities, random, rejection
from ..composites.activations import log_sigmoid, log_softmax, sigmoid
from ..composites.densities import is_whole, within, xlog1py
from ..composites.special import xlogy
from ..core.ir import ArraySpec, Expr
from ..core.primitives.casts import cast
from ..core.primitives.creation import positions
from ..core.primitives.indexing import gather
from ..core.primitives.pointwise import chain, equal, log, log1p, where
from ..core.primitives.reductions import reduce_max, reduce_sum
from ..core.primitives.views import reshape
from ..dtypes import Bool, DType, Float64, Floating, Int64, UInt64
from ..named.base import AnyTensor, DimLike, Named, Operand
from ..named.tracing import expr
from ..rules import distributions as rule
from .base import Dims, Distribution, F
from .ranges import needs, whole

_CHANCES = (
    needs("0 <= p <= 1", lambda p: (p >= 0) & (p <= 1)),
    needs("logits that are not NaN", lambda logits: logits <= math.inf),
)


def _chance(p: Expr | None = None, logits: Expr | None = None) -> Expr:
    found = p if logits is None else sigmoid(logits)
    assert found is not None
    return found


class Integers(Distribution[Int64, *Dims], Generic[F, *Dims]):
    """Each integer from `low` up to but not including `high` is as likely.

    >>> round(nt.distributions.Integers(high=4).log_prob(3).exp().item(), 3)
    0.25
    """

    _ranges = (*whole("low", "high"), needs("low < high", lambda low, high: low < high))
    _drawn_as = Int64

    def __init__(self, *, low: Operand = 0, high: Operand) -> Annotated[None, rule.parameters]:
        super().__init__(low=low, high=high)

    @staticmethod
    def _draw(key: Expr, spec: ArraySpec, low: Expr, high: Expr) -> Expr:
        return random.wide_integers(key, spec.shape, cast(low, Int64), cast(high, Int64))

    @staticmethod
    def _log_density(x: Expr, low: Expr, high: Expr) -> Expr:
        count = cast(cast(cast(high, Int64) - cast(low, Int64), UInt64), Float64)
        if x.dtype is Int64:
            return where((low <= x) & (x < high), -log(count), -math.inf)
        return within(x, (low <= x) & (x < high) & is_whole(x), -log(count))

    @staticmethod
    def _draw_few(key: Expr, spec: ArraySpec, low: Expr, high: Expr) -> Expr:
        return random.integers(key, spec.shape, low, high)

    def _formula(self) -> Callable[..., Expr]:
        low, high = vars(self).values()
        is_known = not (isinstance(low, Named) or isinstance(high, Named))
        return self._draw_few if is_known and int(high) - int(low) <= 1 << 32 else self._draw

    @classmethod
    def _working(cls, precision: type[DType], operands: Sequence[object]) -> type[DType]:
        # Float64 would round the large ones.
        return Float64 if any(issubclass(expr(x).dtype, Floating) for x in operands) else Int64


class Bernoulli(Distribution[Bool, *Dims], Generic[F, *Dims]):
    """True with probability `p`, which is 1/2 by default.

    Args:
        logits: In place of `p`, `log(p / (1 - p))`, which keeps its digits near 0 and 1.

    >>> round(nt.distributions.Bernoulli(p=0.9).log_prob(False).exp().item(), 3)
    0.1
    """

    _ranges = _CHANCES
    _drawn_as = Bool

    def __init__(
        self, *, p: Operand | None = None, logits: Operand | None = None
    ) -> Annotated[None, rule.parameters]:
        super().__init__(
            **self._either(p=0.5 if p is None and logits is None else p, logits=logits)
        )

    @staticmethod
    def _draw(key: Expr, spec: ArraySpec, **chance: Expr) -> Expr:
        return random.open_uniform(key, spec.shape) < _chance(**chance)

    @staticmethod
    def _log_density(x: Expr, p: Expr | None = None, logits: Expr | None = None) -> Expr:
        is_one = equal(x, 1)
        if logits is None:
            found = where(is_one, log(_chance(p)), log1p(-_chance(p)))
        else:
            found = log_sigmoid(where(is_one, logits, -logits))
        return within(x, is_one | equal(x, 0), found)


class Binomial(Distribution[Int64, *Dims], Generic[F, *Dims]):
    """The number of successes in `n` trials. `p` and `logits` are as in `Bernoulli`.

    >>> round(nt.distributions.Binomial(n=4, p=0.5).log_prob(2).exp().item(), 3)
    0.375
    """

    _ranges = (*whole("n"), needs("0 <= n <= 2**53", lambda n: (n >= 0) & (n <= 2**53)), *_CHANCES)
    _drawn_as = Int64
    _cancels = _by_rejection = True

    def __init__(
        self, *, n: Operand, p: Operand | None = None, logits: Operand | None = None
    ) -> Annotated[None, rule.parameters]:
        super().__init__(n=n, **self._either(p=p, logits=logits))

    @staticmethod
    def _draw(key: Expr, spec: ArraySpec, n: Expr, **chance: Expr) -> Expr:
        return rejection.binomial(key, spec, n, _chance(**chance))

    @staticmethod
    def _log_density(x: Expr, n: Expr, p: Expr | None = None, logits: Expr | None = None) -> Expr:
        if logits is None:
            one_way = xlogy(x, _chance(p)) + xlog1py(n - x, -_chance(p))
        else:
            one_way = chain(x, log_sigmoid(logits)) + chain(n - x, log_sigmoid(-logits))
        ways = where((x > 0) & (x < n), -log1p(n) - densities.log_beta(x + 1, n - x + 1), 0)
        return within(x, (x >= 0) & (x <= n) & is_whole(x), ways + one_way)


class Poisson(Distribution[Int64, *Dims], Generic[F, *Dims]):
    """Counts with mean `rate`.

    >>> round(nt.distributions.Poisson(rate=1).log_prob(0).exp().item(), 3)
    0.368
    """

    _ranges = (needs("0 <= rate <= 1e18", lambda rate: (rate >= 0) & (rate <= 1e18)),)
    _drawn_as = Int64
    _cancels = _by_rejection = True

    def __init__(self, *, rate: Operand) -> Annotated[None, rule.parameters]:
        super().__init__(rate=rate)

    @staticmethod
    def _draw(key: Expr, spec: ArraySpec, rate: Expr) -> Expr:
        return rejection.poisson(key, spec, rate)

    @staticmethod
    def _log_density(x: Expr, rate: Expr) -> Expr:
        return within(x, (x >= 0) & is_whole(x), xlogy(x, rate) - rate - densities.lgamma(x + 1))


class Zipf(Distribution[Int64, *Dims], Generic[F, *Dims]):
    """Each `k` from 1 to `n`, with probability proportional to `k ** -exponent`.

    >>> round(nt.distributions.Zipf(n=2, exponent=1).log_prob(2).exp().item(), 3)
    0.333
    """

    _ranges = (
        *whole("n"),
        needs("1 <= n <= 2**53", lambda n: (n >= 1) & (n <= 2**53)),
        needs("exponent >= 0", lambda exponent: exponent >= 0),
    )
    _drawn_as = Int64
    _cancels = _by_rejection = True

    def __init__(self, *, n: Operand, exponent: Operand) -> Annotated[None, rule.parameters]:
        super().__init__(n=n, exponent=exponent)

    @staticmethod
    def _draw(key: Expr, spec: ArraySpec, n: Expr, exponent: Expr) -> Expr:
        return rejection.zipf(key, spec, n, exponent)

    @staticmethod
    def _log_density(x: Expr, n: Expr, exponent: Expr) -> Expr:
        found = log(x) * -exponent - log(densities.harmonic(n, exponent))
        return within(x, (x >= 1) & (x <= n) & is_whole(x), found)


def _peak(weights: Expr) -> Expr:
    return reduce_max(weights, (weights.rank - 1,), keep=True)


class Categorical(Distribution[Int64, *Dims], Generic[F, *Dims]):
    """A position on the dim `over`, which the draws and `log_prob` do not have.

    Args:
        logits: The probabilities are their `softmax`, so -inf rules a position out.
        p: In place of `logits`, weights that are divided by their sum.
        over: It may be left out if the tensor has one dim.

    >>> choice = nt.distributions.Categorical(p=nt.tensor([1.0, 3.0], Vocab))
    >>> round(choice.log_prob(1).exp().item(), 3)
    0.75
    """

    _ranges = (
        needs("p >= 0", lambda p: p >= 0),
        needs("some p > 0 in each row", lambda p: _peak(p) > 0),
        needs(
            "a finite logit in each row, and no NaN or inf",
            lambda logits: abs(_peak(logits)) < math.inf,
        ),
    )
    _drawn_as = Int64
    _indexes = True

    def __init__(
        self,
        *,
        logits: AnyTensor | None = None,
        p: AnyTensor | None = None,
        over: DimLike | None = None,
    ) -> Annotated[None, rule.categories]:
        super().__init__(**self._either(logits=logits, p=p), over=over)

    @staticmethod
    def _draw(
        key: Expr, spec: ArraySpec, p: Expr | None = None, logits: Expr | None = None
    ) -> Expr:
        scores = log(_chance(p)) if logits is None else logits
        scores = reshape(scores, (1,) * (len(spec.shape) + 1 - scores.rank) + scores.shape)
        return random.choices(key, scores, len(spec.shape), (*spec.shape, 1))

    @staticmethod
    def _log_density(x: Expr, p: Expr | None = None, logits: Expr | None = None) -> Expr:
        weights = _chance(p) if logits is None else logits
        *batch, count = weights.shape
        is_position = (x >= 0) & (x < count) & is_whole(x)
        rows = [positions(tuple(batch), axis, x.device) for axis in range(len(batch))]
        index = [*rows, cast(where(is_position, x, 0), Int64)]
        if logits is None:
            found = log(gather(weights, index) / reduce_sum(weights, (len(batch),)))
        else:
            found = gather(log_softmax(weights, len(batch)), index)
        return within(x, is_position, cast(found, x.dtype))
