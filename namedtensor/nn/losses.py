"""Losses. Each is the mean over the elements not ignored, unless `reduction` is "sum" or "none"."""

import math
from typing import Annotated, Literal, TypeAlias

from .. import rules
from ..composites import losses as formulas
from ..core.ir import Expr
from ..core.primitives.casts import cast, widen
from ..core.primitives.pointwise import bounds_checked, not_equal, where
from ..core.primitives.reductions import reduce_sum
from ..core.primitives.views import reshape
from ..dtypes import Int64
from ..named.base import AnyTensor, DimLike, Number
from ..named.dispatch import op
from ..named.ops.reductions import not_empty
from ..named.tracing import aligned, arranged, aval_of, axis, expr, labelled, sizes_of
from ..rules import layers
from ..rules.promotion import averaged
from .arguments import whole, within

ReductionMode: TypeAlias = Literal["mean", "sum", "none"]


def _reduced(
    each: Expr, dims: rules.Dims, reduction: ReductionMode, count: Expr | None = None
) -> AnyTensor:
    if reduction == "none":
        return labelled(each, dims)
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}. Pass 'mean', 'sum' or 'none'.")
    summed = reduce_sum(each, range(each.rank))
    if reduction == "sum":
        return labelled(summed, ())
    return labelled(summed / (each.size if count is None else count), ())


def _error(prediction: AnyTensor, target: AnyTensor) -> Expr:
    common = rules.promote(aval_of(prediction), aval_of(target))
    (guess, truth), _ = aligned(prediction, target, dtype=averaged(common))
    return widen(cast(guess - truth, rules.floating(common)))


@op
def mse_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: ReductionMode = "mean"
) -> Annotated[AnyTensor, layers.regression]:
    """The squared error. The two have the same dims, in any order.

    >>> nn.mse_loss(nt.tensor([1.0, 3.0], Batch), nt.zeros(Batch(2))).item()
    5.0
    """
    error = _error(prediction, target)
    return _reduced(error * error, prediction.dims, reduction)


@op
def mae_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: ReductionMode = "mean"
) -> Annotated[AnyTensor, layers.regression]:
    """The absolute error."""
    return _reduced(abs(_error(prediction, target)), prediction.dims, reduction)


@op(name="huber_loss")
def _huber_loss(
    prediction: AnyTensor, target: AnyTensor, *, delta: Number, reduction: ReductionMode
) -> Annotated[AnyTensor, layers.regression]:
    error = _error(prediction, target)
    each = formulas.huber(error, expr(delta, error.dtype, error.device))
    return _reduced(each, prediction.dims, reduction)


def huber_loss(
    prediction: AnyTensor,
    target: AnyTensor,
    *,
    delta: float = 1.0,
    reduction: ReductionMode = "mean",
) -> Annotated[AnyTensor, layers.regression]:
    """Half the squared error up to `delta`, and a straight line beyond."""
    delta = within("huber_loss", "delta", delta, math.inf)
    return _huber_loss(prediction, target, delta=delta, reduction=reduction)


@op
def binary_cross_entropy_with_logits(
    logits: AnyTensor, targets: AnyTensor, *, reduction: ReductionMode = "mean"
) -> Annotated[AnyTensor, layers.binary]:
    """The cross-entropy of `logits.sigmoid()` against targets that are Bool, or from 0 to 1."""
    (scores, truth), dims = aligned(logits, targets)
    return _reduced(widen(formulas.binary_cross_entropy(scores, truth)), dims, reduction)


class _LabelledLogits:
    """Logits and their labels, which keep the classes' axis with size 1."""

    def __init__(
        self, call: str, logits: AnyTensor, labels: AnyTensor, over: DimLike, ignored: int
    ) -> None:
        sizes_of(logits, labels)
        self.axis = axis(logits, over)
        self.logits = widen(not_empty(logits, (self.axis,)))
        self.dims = rules.without(logits.dims, rules.as_dim(over))
        self.shape = arranged(labels, self.dims).shape
        kept = (*self.shape[: self.axis], 1, *self.shape[self.axis :])
        given = cast(reshape(arranged(labels, self.dims), kept), Int64)
        self.counted = not_equal(given, whole("ignore_index", ignored, least=None))
        classes, count = logits.dims[self.axis], self.logits.shape[self.axis]
        message = (
            f"{call}(over={classes}): label {{}} is out of range for {classes}({{limit}}). Labels "
            f"start at 0 and end below {{limit}}, or are ignore_index ({ignored})."
        )
        self.labels = bounds_checked(where(self.counted, given, 0), count, message)

    def reduced(self, each: Expr, reduction: ReductionMode) -> AnyTensor:
        """The loss over the rows that count."""
        count = reduce_sum(cast(self.counted, Int64), range(each.rank))
        each = reshape(where(self.counted, each, 0), self.shape)
        return _reduced(each, self.dims, reduction, cast(count, each.dtype))


@op(name="cross_entropy")
def _cross_entropy(
    logits: AnyTensor,
    labels: AnyTensor,
    *,
    over: DimLike,
    ignore_index: int,
    smoothing: Number | None,
    reduction: ReductionMode,
) -> Annotated[AnyTensor, layers.classification]:
    rows = _LabelledLogits("cross_entropy", logits, labels, over, ignore_index)
    share = None if smoothing is None else expr(smoothing, rows.logits.dtype, logits.device)
    each = formulas.cross_entropy(rows.logits, rows.labels, share, rows.axis)
    return rows.reduced(each, reduction)


def cross_entropy(
    logits: AnyTensor,
    labels: AnyTensor,
    *,
    over: DimLike,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: ReductionMode = "mean",
) -> Annotated[AnyTensor, layers.classification]:
    """Minus the log-probability that `logits.softmax(over)` gives each label.

    The labels are integers, with the other dims of the logits. One that is out of range raises
    IndexError, unless it is `ignore_index`.

    >>> logits, labels = nt.zeros(Batch(3), Vocab(2)), nt.tensor([0, 1, 1], Batch)
    >>> round(nn.cross_entropy(logits, labels, over=Vocab).item(), 3)
    0.693
    """
    smoothing = within("cross_entropy", "label_smoothing", label_smoothing) or None
    return _cross_entropy(
        logits,
        labels,
        over=over,
        ignore_index=ignore_index,
        smoothing=smoothing,
        reduction=reduction,
    )


@op
def sparsemax_loss(
    logits: AnyTensor,
    labels: AnyTensor,
    *,
    over: DimLike,
    ignore_index: int = -100,
    reduction: ReductionMode = "mean",
) -> Annotated[AnyTensor, layers.classification]:
    """The loss whose gradient is `logits.sparsemax(over)` less the one-hot label.

    It is 0 once the label leads every other class by 1 (Martins and Astudillo, 2016).
    """
    rows = _LabelledLogits("sparsemax_loss", logits, labels, over, ignore_index)
    return rows.reduced(formulas.sparsemax_loss(rows.logits, rows.labels, rows.axis), reduction)
