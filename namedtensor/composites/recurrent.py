"""The steps of a GRU and an LSTM, with PyTorch's gates in PyTorch's order.

    projected  [time, batch, gates * hidden]    the input's share of the gates, for every step
    state      [parts, batch, hidden]           h, and for an LSTM also c
    weight     [gates * hidden, hidden]
    mask       [time, batch, 1], or None        where it is False, a step keeps its state
    result     [time, parts, batch, hidden]     the state after every step

Once the states are known, the gates of all steps follow at once. So the backward pass leaves only a
product and a few multiplications in its loop, and takes the weight's gradient in one product.
"""

from collections.abc import Callable, Sequence

from ..core.ir import Expr
from ..core.primitives.contraction import contract
from ..core.primitives.creation import full, positions
from ..core.primitives.indexing import Window, window
from ..core.primitives.pointwise import equal, tanh, where
from ..core.primitives.reductions import reduce_sum
from ..core.primitives.views import custom_vjp, reshape
from .activations import sigmoid
from .joining import concat, resized, split, stack
from .loops import loop


def picked(x: Expr, position: int, axis: int = 0) -> Expr:
    """One position along an axis, which is dropped."""
    return reshape(window(x, {axis: Window(position, 1)}), resized(x.shape, axis))


def _gates(x: Expr, count: int) -> Sequence[Expr]:
    return split(x, x.rank - 1, [x.shape[-1] // count] * count)


def _recurrent(h: Expr, weight: Expr) -> Expr:
    rows = list(range(h.rank - 1))
    return contract(h, [*rows, "hidden"], weight, ["gate", "hidden"], [*rows, "gate"])


def _masked(mask: Expr | None, new: Expr, old: Expr | float) -> Expr:
    return new if mask is None else where(mask, new, old)


def _history(
    step: Callable[..., Sequence[Expr]],
    projected: Expr,
    state: Expr,
    mask: Expr | None,
    *shared: Expr,
) -> Expr:
    """The state after each `step(projected slice, *state, *shared)`."""
    count = state.shape[0]

    def turn(*given: Expr) -> list[Expr]:
        parts, (x, *live) = given[:count], given[count : len(given) - len(shared)]
        stepped = zip(step(x, *parts, *shared), parts, strict=True)
        parts = tuple(_masked(live[0] if live else None, new, old) for new, old in stepped)
        return [*parts, stack(parts)]

    parts = [picked(state, i) for i in range(count)]
    return loop(turn, projected.shape[0], parts, [projected, *_if_any(mask)], shared)[-1]


def _if_any(mask: Expr | None) -> list[Expr]:
    return [] if mask is None else [mask]


def _before(state: Expr, history: Expr) -> Expr:
    """The state that each step started from."""
    earlier = window(history, {0: Window(0, history.shape[0] - 1)})
    return concat([reshape(state, (1, *state.shape)), earlier], 0)


def _factors(mask: Expr | None, *factors: Expr) -> Expr:
    """[time, batch, gate, hidden], from a factor for each gate."""
    return stack([_masked(mask, factor, 0) for factor in factors], 2)


def _by_gate(x: Expr) -> Expr:
    """[..., hidden], to broadcast against [..., gate, hidden]."""
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def _back(gates: Expr, weight: Expr) -> Expr:
    """From the gradient of one step's gates, [batch, gate, hidden], that of its `h`."""
    return contract(reshape(gates, (gates.shape[0], weight.shape[0])), "bg", weight, "gh", "bh")


def _gru_gates(projected: Expr, h: Expr, weight: Expr, bias: Expr) -> tuple[Expr, ...]:
    x_reset, x_keep, x_new = _gates(projected, 3)
    h_reset, h_keep, h_new = _gates(_recurrent(h, weight) + bias, 3)
    reset = sigmoid(x_reset + h_reset)
    return reset, sigmoid(x_keep + h_keep), tanh(x_new + reset * h_new), h_new


def _gru_vjp(
    grad: Expr, out: Expr, projected: Expr, state: Expr, weight: Expr, bias: Expr, mask: Expr | None
) -> tuple[Expr, ...]:
    h, grad = picked(_before(state, out), 0, 1), picked(grad, 0, 1)
    reset, keep, new, h_new = _gru_gates(projected, h, weight, bias)
    # How much of the gradient of the next state reaches each gate, before its activation.
    to_new = (1 - keep) * (1 - new * new)
    to_keep = (h - new) * keep * (1 - keep)
    to_reset = to_new * h_new * reset * (1 - reset)
    to_recurrent, keep = _factors(mask, to_reset, to_keep, to_new * reset), _masked(mask, keep, 1)

    def turn(carried: Expr, grad: Expr, keep: Expr, to_gates: Expr, weight: Expr) -> list[Expr]:
        dh = grad + carried
        return [dh * keep + _back(_by_gate(dh) * to_gates, weight), dh]

    start, xs = [full(0, picked(state, 0).spec)], [grad, keep, to_recurrent]
    carried, flowing = loop(turn, grad.shape[0], start, xs, [weight], reverse=True)
    dh = _by_gate(flowing)
    recurrent = reshape(dh * to_recurrent, projected.shape)
    is_new = equal(positions((3, 1), 0, grad.device), 2)
    to_projected = where(is_new, _by_gate(_masked(mask, to_new, 0)), to_recurrent)
    return (
        reshape(dh * to_projected, projected.shape),
        reshape(carried, state.shape),
        contract(recurrent, "tbg", h, "tbh", "gh"),
        reduce_sum(recurrent, (0, 1)),
    )


@custom_vjp(_gru_vjp)
def gru(projected: Expr, state: Expr, weight: Expr, bias: Expr, mask: Expr | None) -> Expr:
    """A gated recurrent unit. `bias` is the recurrent one, part of which the reset gate scales."""

    def step(x: Expr, h: Expr, weight: Expr, bias: Expr) -> list[Expr]:
        _, keep, new, _ = _gru_gates(x, h, weight, bias)
        return [new + keep * (h - new)]

    return _history(step, projected, state, mask, weight, bias)


def _lstm_gates(projected: Expr, h: Expr, weight: Expr) -> tuple[Expr, ...]:
    write, keep, new, show = _gates(projected + _recurrent(h, weight), 4)
    return sigmoid(write), sigmoid(keep), tanh(new), sigmoid(show)


def _lstm_vjp(
    grad: Expr, out: Expr, projected: Expr, state: Expr, weight: Expr, mask: Expr | None
) -> tuple[Expr, ...]:
    before = _before(state, out)
    h, c, squashed = picked(before, 0, 1), picked(before, 1, 1), tanh(picked(out, 1, 1))
    write, keep, new, show = _lstm_gates(projected, h, weight)
    # The first three gates get their gradient from that of `c`, and the last from that of `h`.
    to_gates = _factors(
        mask,
        new * write * (1 - write),
        c * keep * (1 - keep),
        write * (1 - new * new),
        squashed * show * (1 - show),
    )
    from_h = equal(positions((4, 1), 0, grad.device), 3)
    h_to_c, keep = _masked(mask, show * (1 - squashed * squashed), 0), _masked(mask, keep, 1)

    def turn(dh: Expr, dc: Expr, grad: Expr, *rest: Expr) -> list[Expr]:
        to_gates, h_to_c, keep, *live, weight = rest
        dh = dh + picked(grad, 0)
        dc = dc + picked(grad, 1) + dh * h_to_c
        gates = where(from_h, _by_gate(dh), _by_gate(dc)) * to_gates
        return [_masked(live[0] if live else None, _back(gates, weight), dh), dc * keep, gates]

    start, xs = [full(0, picked(state, 0).spec)] * 2, [grad, to_gates, h_to_c, keep, *_if_any(mask)]
    *carried, flowing = loop(turn, grad.shape[0], start, xs, [weight], reverse=True)
    gates = reshape(flowing, projected.shape)
    return gates, stack(carried), contract(gates, "tbg", h, "tbh", "gh")


@custom_vjp(_lstm_vjp)
def _lstm(projected: Expr, state: Expr, weight: Expr, mask: Expr | None) -> Expr:
    def step(x: Expr, h: Expr, c: Expr, weight: Expr) -> list[Expr]:
        write, keep, new, show = _lstm_gates(x, h, weight)
        c = keep * c + write * new
        return [show * tanh(c), c]

    return _history(step, projected, state, mask, weight)


def lstm(projected: Expr, state: Expr, weight: Expr, bias: Expr, mask: Expr | None) -> Expr:
    """A long short-term memory. Its recurrent `bias` simply joins the input's."""
    return _lstm(projected + bias, state, weight, mask)
