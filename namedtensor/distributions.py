"""Distributions for `nt.random`. Parameters are keyword-only: libraries disagree on their order.

>>> nt.random(nt.distributions.Poisson(rate=3.0), Batch(2), Seq(3)).dtype
Int64
"""

import math
import numbers
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

from .dtypes import REALS, Bool, DType, Float32, Int64

DT = TypeVar("DT", bound=DType, covariant=True)

_INT64 = range(-(2**63), 2**63)


class Distribution(Generic[DT]):
    """The base of the distributions. `DT` is the dtype that one gives unless asked for another."""

    dtype: ClassVar[type[DType]] = Float32

    def __init__(self, **parameters: float) -> None:
        vars(self).update(parameters)
        for name, value in parameters.items():
            is_finite = isinstance(value, REALS) and math.isfinite(value)
            self._require(is_finite, f"a finite number for {name}")

    def _require(self, holds: bool, wanted: str) -> None:
        if not holds:
            raise ValueError(f"{self!r}: there is no such distribution. It needs {wanted}.")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            self._require(vars(self)[name] > 0, f"{name} > 0")

    def _require_whole(self, *names: str) -> None:
        for name in names:
            value = vars(self)[name]
            is_whole = isinstance(value, (int, numbers.Integral)) and int(value) in _INT64
            self._require(is_whole, f"an integer that Int64 holds for {name}")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"{self!r}: a distribution never changes. Make another.")

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({parameters})"


class Uniform(Distribution[Float32]):
    """From `low` up to but not including `high`."""

    def __init__(self, *, low: float = 0.0, high: float = 1.0) -> None:
        super().__init__(low=low, high=high)
        self._require(low <= high, "low <= high")


class Normal(Distribution[Float32]):
    """The Gaussian."""

    def __init__(self, *, mean: float = 0.0, std: float = 1.0) -> None:
        super().__init__(mean=mean, std=std)
        self._require(std >= 0, "std >= 0")


class Integers(Distribution[Int64]):
    """Each integer from `low` up to but not including `high` is as likely."""

    dtype = Int64

    def __init__(self, *, low: int = 0, high: int) -> None:
        super().__init__(low=low, high=high)
        self._require_whole("low", "high")
        self._require(low < high, "low < high")


class Bernoulli(Distribution[Bool]):
    """True with probability `p`."""

    dtype = Bool

    def __init__(self, *, p: float = 0.5) -> None:
        super().__init__(p=p)
        self._require(0 <= p <= 1, "0 <= p <= 1")


class Beta(Distribution[Float32]):
    """On [0, 1], with density proportional to `x ** (a - 1) * (1 - x) ** (b - 1)`."""

    def __init__(self, *, a: float, b: float) -> None:
        super().__init__(a=a, b=b)
        self._require_positive("a", "b")


class ChiSquare(Distribution[Float32]):
    """The sum of the squares of `df` standard normals."""

    def __init__(self, *, df: float) -> None:
        super().__init__(df=df)
        self._require_positive("df")


class Exponential(Distribution[Float32]):
    """Waiting times with mean `1 / rate`."""

    def __init__(self, *, rate: float = 1.0) -> None:
        super().__init__(rate=rate)
        self._require_positive("rate")


class Gamma(Distribution[Float32]):
    """With density proportional to `x ** (shape - 1) * exp(-x / scale)`."""

    def __init__(self, *, shape: float, scale: float = 1.0) -> None:
        super().__init__(shape=shape, scale=scale)
        self._require_positive("shape", "scale")


class Gumbel(Distribution[Float32]):
    """The limit of a maximum, with its mode at `loc`."""

    def __init__(self, *, loc: float = 0.0, scale: float = 1.0) -> None:
        super().__init__(loc=loc, scale=scale)
        self._require_positive("scale")


class LogNormal(Distribution[Float32]):
    """`exp` of a Gaussian that has this `mean` and `std`."""

    def __init__(self, *, mean: float = 0.0, std: float = 1.0) -> None:
        super().__init__(mean=mean, std=std)
        self._require(std >= 0, "std >= 0")


class Pareto(Distribution[Float32]):
    """At least `scale`, and above `x` with probability `(scale / x) ** shape`."""

    def __init__(self, *, shape: float, scale: float = 1.0) -> None:
        super().__init__(shape=shape, scale=scale)
        self._require_positive("shape", "scale")


class Poisson(Distribution[Int64]):
    """Counts with mean `rate`."""

    dtype = Int64

    def __init__(self, *, rate: float) -> None:
        super().__init__(rate=rate)
        self._require(0 <= rate <= 1e18, "0 <= rate <= 1e18")


class Weibull(Distribution[Float32]):
    """Above `x` with probability `exp(-((x / scale) ** shape))`."""

    def __init__(self, *, shape: float, scale: float = 1.0) -> None:
        super().__init__(shape=shape, scale=scale)
        self._require_positive("shape", "scale")


class Zipf(Distribution[Int64]):
    """Each `k` from 1 to `n`, with probability proportional to `k ** -exponent`."""

    dtype = Int64

    def __init__(self, *, n: int, exponent: float) -> None:
        super().__init__(n=n, exponent=exponent)
        self._require_whole("n")
        self._require(1 <= n <= 2**53 and exponent >= 0, "1 <= n <= 2**53 and exponent >= 0")


class Triangular(Distribution[Float32]):
    """With a density that rises straight from `low` to `mode`, and falls straight to `high`."""

    def __init__(self, *, low: float, mode: float, high: float) -> None:
        super().__init__(low=low, mode=mode, high=high)
        self._require(low <= mode <= high and low < high, "low <= mode <= high and low < high")
