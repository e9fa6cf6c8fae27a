"""Losses, element by element or row by row. Each has a gradient that is one pass over its input."""

from ..core.expr import Expr
from ..core.primitives.casts import cast
from ..core.primitives.indexing import gather
from ..core.primitives.pointwise import equal, exp, log, log1p, where
from ..core.primitives.reductions import total
from ..core.primitives.sources import positions
from ..core.primitives.views import differentiated
from .activations import sigmoid
from .softmax import mass_of, peak_of, softmax, sparsemax


def huber(error: Expr, delta: Expr) -> Expr:
    """Half the squared error up to `delta`, and a straight line beyond."""
    size = abs(error)
    return where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


def _binary_gradient(grad: Expr, out: Expr, logits: Expr, targets: Expr) -> tuple[Expr, Expr]:
    return grad * (sigmoid(logits) - targets), -grad * logits


@differentiated(_binary_gradient)
def binary_cross_entropy(logits: Expr, targets: Expr) -> Expr:
    """`-t log(sigmoid(x)) - (1 - t) log(sigmoid(-x))`, which is 0 for an infinite, right guess."""
    size, wrong = abs(logits), where(logits < 0, targets, 1 - targets)
    return where(equal(wrong, 0), 0, wrong * size) + log1p(exp(-size))


def _at(x: Expr, labels: Expr, axis: int) -> Expr:
    """The element of each row that its label names. Labels keep `axis`, with size 1."""
    return gather(
        x, [labels if i == axis else positions(x.shape, i, x.device) for i in range(x.rank)]
    )


def _one_hot(x: Expr, labels: Expr, axis: int) -> Expr:
    return cast(equal(positions(x.shape, axis, x.device), labels), x.dtype)


def _cross_entropy_gradient(
    grad: Expr, out: Expr, logits: Expr, labels: Expr, smoothing: Expr | None, axis: int
) -> Expr:
    target = _one_hot(logits, labels, axis)
    if smoothing is not None:
        target = target * (1 - smoothing) + smoothing / logits.shape[axis]
    return grad * (softmax(logits, axis) - target)


@differentiated(_cross_entropy_gradient)
def cross_entropy(logits: Expr, labels: Expr, smoothing: Expr | None, axis: int) -> Expr:
    """Minus the log-probability of each label, mixed with that of every class by `smoothing`."""
    peak = peak_of(logits, (axis,))
    shifted = logits - peak
    score = _at(logits, labels, axis) - peak
    if smoothing is not None:
        average = total(shifted, (axis,), keep=True) / logits.shape[axis]
        score = score * (1 - smoothing) + average * smoothing
    return log(mass_of(shifted, (axis,))) - score


def _sparsemax_gradient(grad: Expr, out: Expr, logits: Expr, labels: Expr, axis: int) -> Expr:
    return grad * (sparsemax(logits, axis) - _one_hot(logits, labels, axis))


@differentiated(_sparsemax_gradient)
def sparsemax_loss(logits: Expr, labels: Expr, axis: int) -> Expr:
    """`p . (logits - the label's logit) + (1 - p . p) / 2`, where `p` is the sparsemax."""
    p = sparsemax(logits, axis)
    terms = where(equal(p, 0), 0, p * (logits - _at(logits, labels, axis) - 0.5 * p))
    return total(terms, (axis,), keep=True) + 0.5
