"""SGD, Adam and AdamW, with PyTorch's defaults and results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from typing_extensions import override

from ..core.ir import Expr
from ..core.primitives.pointwise import power, sqrt
from .group import Formula, amount
from .optimizer import Optimizer, Parameters


@dataclass(unsafe_hash=True)
class _Descent(Formula):
    momentum: float
    nesterov: bool
    weight_decay: float

    def __post_init__(self) -> None:
        self.momentum = amount("SGD()", "momentum", self.momentum)
        self.weight_decay = amount("SGD()", "weight_decay", self.weight_decay)
        if self.nesterov and not self.momentum:
            raise ValueError("SGD(): nesterov=True needs a momentum. Pass one, such as 0.9.")

    @property
    @override
    def state(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    @override
    def update(
        self, weight: Expr, grad: Expr, state: Sequence[Expr], rates: Sequence[Expr]
    ) -> Sequence[Expr]:
        (lr,) = rates
        if self.weight_decay:
            grad += self.weight_decay * weight
        if not self.momentum:
            return (weight - lr * grad,)
        velocity = self.momentum * state[0] + grad
        direction = grad + self.momentum * velocity if self.nesterov else velocity
        return weight - lr * direction, velocity


@dataclass(unsafe_hash=True)
class _Adam(Formula):
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    decoupled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        call = "AdamW()" if self.decoupled else "Adam()"
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"{call}: betas is {self.betas!r}. Pass a pair, such as (0.9, 0.999).")
        first, second = (amount(call, "a beta", beta, below=1) for beta in self.betas)
        self.betas = first, second
        self.eps = amount(call, "eps", self.eps)
        self.weight_decay = amount(call, "weight_decay", self.weight_decay)

    @property
    @override
    def state(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    @override
    def rates(self, lr: Expr, steps: Expr) -> Sequence[Expr]:
        first, second = (1 - power(beta, steps) for beta in self.betas)
        return lr / first, 1 / sqrt(second), 1 - lr * self.weight_decay

    @override
    def update(
        self, weight: Expr, grad: Expr, state: Sequence[Expr], rates: Sequence[Expr]
    ) -> Sequence[Expr]:
        (beta1, beta2), (mean, square), (step_size, unbias, decay) = self.betas, state, rates
        if self.weight_decay and self.decoupled:
            weight *= decay
        elif self.weight_decay:
            grad += self.weight_decay * weight
        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad * grad
        return weight - step_size * mean / (sqrt(square) * unbias + self.eps), mean, square


class _AdamW(_Adam):
    decoupled = True


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    >>> w = nn.parameter(nt.tensor([1.0, 2.0], Embed))
    >>> optimizer = optim.SGD([w], lr=0.25)
    >>> (w * w).sum().backward()
    >>> optimizer.step()
    >>> w.tolist()
    [0.5, 1.0]
    """

    __slots__ = ()

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr, _Descent(momentum, nesterov, weight_decay))


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). Its weight decay is added to the gradient."""

    __slots__ = ()

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr, _Adam(betas, eps, weight_decay))


class AdamW(Optimizer):
    """Adam with decay that shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    __slots__ = ()

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, _AdamW(betas, eps, weight_decay))
