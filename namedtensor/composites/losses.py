"""Losses, element by element or row by row. Each has a gradient that is one pass over its input."""

from ..core.ir import Expr
from ..core.primitives.casts import cast
from ..core.primitives.creation import iota, positions
from ..core.primitives.indexing import gather
from ..core.primitives.pointwise import chain, equal, exp, expm1, log1p, maximum, where
from ..core.primitives.reductions import reduce_sum
from ..core.primitives.views import custom_vjp
from ..dtypes import Int32
from .activations import log_softmax, peak_of, sigmoid_slope, softmax, sparsemax, through_softmax


def huber(error: Expr, delta: Expr) -> Expr:
    """Half the squared error up to `delta`, and a straight line beyond."""
    size = abs(error)
    return where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


@custom_vjp(lambda grad, out, x, targets: (chain(grad, sigmoid_slope(x)), -grad))
def _binary_error(logits: Expr, targets: Expr) -> Expr:
    """`sigmoid(logits) - targets`, taken from the nearer of 0 and 1 so that it does not cancel."""
    odds = exp(-abs(logits))
    tail = odds / (1 + odds)
    return where(logits < 0, tail - targets, (1 - targets) - tail)


def _binary_vjp(grad: Expr, out: Expr, logits: Expr, targets: Expr) -> tuple[Expr, Expr]:
    return chain(grad, _binary_error(logits, targets)), -chain(grad, logits)


@custom_vjp(_binary_vjp)
def binary_cross_entropy(logits: Expr, targets: Expr) -> Expr:
    """`-t log(sigmoid(x)) - (1 - t) log(sigmoid(-x))`, which is 0 for an infinite, right guess."""
    size, wrong = abs(logits), where(logits < 0, targets, 1 - targets)
    return where(equal(wrong, 0), 0, wrong * size) + log1p(exp(-size))


def _at(x: Expr, labels: Expr, axis: int) -> Expr:
    """The element of each row that its label names. Labels keep `axis`, with size 1."""
    return gather(
        x, [labels if i == axis else positions(x.shape, i, x.device) for i in range(x.rank)]
    )


def _is_label(x: Expr, labels: Expr, axis: int) -> Expr:
    classes = positions(x.shape, axis, x.device)
    if classes.size < 1 << 31:  # Twice as many fit in a vector.
        classes = iota(classes.shape, x.device, Int32)
    return equal(classes, cast(labels, classes.dtype))


def _rivals(logits: Expr, labels: Expr, axis: int) -> tuple[Expr, Expr, Expr]:
    """The logits less their peak, the label's among those, and the sum of `exp` of the others.

    Once the label wins, that sum is all there is to the loss. Added to 1, it would be lost.
    """
    peak = peak_of(logits, (axis,))
    shifted, is_label = logits - peak, _is_label(logits, labels, axis)
    others = reduce_sum(where(is_label, 0, exp(shifted)), (axis,), keep=True)
    return shifted, _at(logits, labels, axis) - peak, others


@custom_vjp(lambda grad, out, x, labels, axis: through_softmax(grad, softmax(x, axis), (axis,)))
def _class_error(logits: Expr, labels: Expr, axis: int) -> Expr:
    """`softmax(logits)` less 1 at the label."""
    shifted, score, others = _rivals(logits, labels, axis)
    mass = maximum(others + exp(score), 1)  # Only a fully masked row has less.
    missed = where(score < 0, exp(score) - mass, -others)
    return where(_is_label(logits, labels, axis), missed, exp(shifted)) * (1 / mass)


def _cross_entropy_vjp(
    grad: Expr, out: Expr, logits: Expr, labels: Expr, smoothing: Expr | None, axis: int
) -> Expr:
    error = _class_error(logits, labels, axis)
    if smoothing is not None:
        share = smoothing / logits.shape[axis]
        error = error + where(_is_label(logits, labels, axis), smoothing - share, -share)
    return chain(grad, error)


@custom_vjp(_cross_entropy_vjp)
def cross_entropy(logits: Expr, labels: Expr, smoothing: Expr | None, axis: int) -> Expr:
    """Minus the log-probability of each label, mixed with that of every class by `smoothing`."""
    shifted, score, others = _rivals(logits, labels, axis)
    log_mass = log1p(maximum(others + expm1(score), 0))
    if smoothing is not None:
        average = reduce_sum(shifted, (axis,), keep=True) / logits.shape[axis]
        score = score * (1 - smoothing) + average * smoothing
    return log_mass - score


def surprises(
    logits: Expr, shares: Expr, smoothing: Expr | None, weights: Expr | None, axis: int
) -> Expr:
    """Each class's term of the cross-entropy. One with no share gives 0, even if it is masked."""
    if smoothing is not None:
        shares = shares * (1 - smoothing) + smoothing / logits.shape[axis]
    return chain(shares if weights is None else shares * weights, -log_softmax(logits, axis))


def _sparsemax_vjp(grad: Expr, out: Expr, logits: Expr, labels: Expr, axis: int) -> Expr:
    return chain(grad, sparsemax(logits, axis) - cast(_is_label(logits, labels, axis), grad.dtype))


@custom_vjp(_sparsemax_vjp)
def sparsemax_loss(logits: Expr, labels: Expr, axis: int) -> Expr:
    """`p . (logits - the label's logit) + (1 - p . p) / 2`, where `p` is the sparsemax."""
    p = sparsemax(logits, axis)
    terms = where(equal(p, 0), 0, p * (logits - _at(logits, labels, axis) - 0.5 * p))
    return reduce_sum(terms, (axis,), keep=True) + 0.5
