"""Rules for losses. Their arguments have the same set of dims: nothing is broadcast."""

from ..dtypes import Floating, Integer
from ..errors import DimError
from .arguments import as_dim, as_tensor
from .names import require, require_same, unknown, without
from .promotion import floating, promote, require_dtype, require_numeric
from .tokens import ANY_DIMS, UNKNOWN, TensorType

_TO_FLOAT = "Convert it with astype(Float32)."


def _reduced(each: TensorType, reduction: object) -> TensorType:
    if reduction is UNKNOWN:
        return TensorType(each.dtype, (ANY_DIMS,))
    return each if reduction == "none" else TensorType(each.dtype, ())


def regression(prediction: object, target: object, *, reduction: object) -> TensorType:
    """No dims, or with `reduction="none"` those of the prediction."""
    guess, truth = as_tensor(prediction), as_tensor(target)
    require_same(guess.dims, truth.dims, ("the prediction", "the target"))
    require_numeric(guess, truth)
    return _reduced(TensorType(floating(promote(guess, truth)), guess.dims), reduction)


def binary(logits: object, targets: object, *, reduction: object) -> TensorType:
    """Like `regression`, but the targets may be Bool."""
    scores, truth = as_tensor(logits), as_tensor(targets)
    require_same(scores.dims, truth.dims, ("`logits`", "`targets`"))
    require_dtype(scores, Floating, subject="`logits`", way_out=_TO_FLOAT)
    return _reduced(TensorType(promote(scores, truth), scores.dims), reduction)


def classification(
    logits: object, labels: object, *, over: object, reduction: object
) -> TensorType:
    """No dims, or with `reduction="none"` those of the logits less `over`, as the labels have."""
    scores, truth, classes = as_tensor(logits), as_tensor(labels), as_dim(over)
    require(scores, classes, subject="`logits`", way_out="Pass the dim of the classes as `over`.")
    if classes in truth.dims and not unknown(truth.dims):
        raise DimError(
            f"`labels` has {truth}, but a label is a position along {classes}. "
            f"Turn one-hot rows into labels with argmax({classes})."
        )
    each = TensorType(scores.dtype, without(scores.dims, classes))
    require_same(each.dims, truth.dims, (f"`logits` without {classes}", "`labels`"))
    require_dtype(scores, Floating, subject="`logits`", way_out=_TO_FLOAT)
    require_dtype(truth, Integer, subject="`labels`", way_out="Convert it with astype(Int64).")
    return _reduced(each, reduction)
