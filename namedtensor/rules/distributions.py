"""Rules for distributions: making one, drawing from it, and weighing values with it.

To a rule, a distribution is `Layer((dtype, parameters, event))`: the dtype of its draws, the type
that its parameters broadcast to without the dim that they are given over, and that dim, if any.
"""

from typing import Any, NamedTuple

from ..dims import twin
from ..dtypes import Bool, DType, Floating, Integer
from ..errors import DimError
from .abstract import ANY_DIMS, ANY_DTYPE, FLOAT, Dims, Layer, Name, TensorType
from .arguments import as_dim, as_dtype, as_operand, as_sized_dims, as_tensor, dims_of
from .creation import like
from .linalg import square_over
from .names import broadcast_dims, merge, require, require_within, unknown, without
from .promotion import may_be, promote, require_dtype, require_storable


class Law(NamedTuple):
    """The parts of a distribution's abstract value."""

    dtype: type[DType]
    parameters: TensorType
    event: Dims
    """The dim along which one draw is a vector, or none."""


def as_law(distribution: object) -> Law:
    """What is known of a distribution."""
    if isinstance(distribution, Layer):
        return Law(*distribution.args)
    return Law(ANY_DTYPE, TensorType(ANY_DTYPE, (ANY_DIMS,)), ())


def _real(subject: str, operand: object) -> None:
    if isinstance(operand := as_operand(operand), TensorType):
        way_out = "Convert it with astype()."
        require_dtype(operand, Floating, Integer, subject=subject, way_out=way_out)


def _given(**parameters: object) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}


def _precision(parameters: dict[str, Any]) -> type[DType]:
    for name, value in parameters.items():
        _real(name, value)
    return promote(FLOAT, *map(as_operand, parameters.values()))


def parameters(**given: object) -> TensorType:
    """Tensors and numbers broadcast by name, in a floating dtype."""
    found = _given(**given)
    return TensorType(_precision(found), broadcast_dims(*dims_of([*found.values()])))


def _over(x: TensorType, over: object) -> Name:
    """`over`, or else the only dim of `x`."""
    if over is not None:
        require(x, as_dim(over), way_out="Pass one of those as over=.")
        return as_dim(over)
    if len(x.dims) != 1 or getattr(x.dims[0], "role", None) == "variadic":
        raise DimError(f"the tensor has {x}. Pass over=, the dim that holds the categories.")
    return x.dims[0]


def categories(*, over: object, **given: object) -> TensorType:
    """The dims of a tensor of weights without `over`, in a floating dtype."""
    found = _given(**given)
    weights = as_tensor(next(iter(found.values()), None))
    return TensorType(_precision(found), without(weights.dims, _over(weights, over)))


def concentration(*, concentration: TensorType, over: object) -> TensorType:
    """As `categories`, with `over` in front."""
    batch = categories(over=over, concentration=concentration)
    return TensorType(batch.dtype, (_over(concentration, over), *batch.dims))


def covariance(*, mean: object, cov: object, scale_tril: object, over: object) -> TensorType:
    """The rows of the matrix, and then the other dims of it and of the mean, broadcast."""
    matrix = as_tensor(scale_tril if cov is None else cov)
    precision = _precision(_given(mean=mean, cov=cov, scale_tril=scale_tril))
    if (row := square_over(matrix, over)) is ANY_DIMS:
        return TensorType(precision, (ANY_DIMS,))
    dims = (dims_of([] if mean is None else [mean]) or [()])[0]
    if dims:
        way_out = f"It needs {row}, the rows of the matrix."
        require(TensorType(precision, dims), row, way_out=way_out, subject="the mean")
    if twin(row) in dims:
        raise DimError(f"the mean has {twin(row)}, the columns of the matrix. Rename that dim.")
    batch = broadcast_dims(without(dims, row), without(matrix.dims, row, twin(row)))
    return TensorType(precision, (row, *batch))


def random(distribution: object, *dims: object, dtype: object) -> TensorType:
    """The sized dims and then the distribution's, in its dtype or one that can store its values."""
    law = as_law(distribution)
    own = law.parameters.dims + law.event
    given = as_sized_dims(dims)
    merged = (ANY_DIMS,) if unknown(given, own) else merge(given, own)
    result = TensorType(as_dtype(dtype, law.dtype), merged)
    require_storable(law.dtype, result)
    return result


def random_like(x: object, distribution: object, *, dtype: object) -> TensorType:
    """The type of `x`, which has the distribution's dims and can store its values."""
    law, result = as_law(distribution), like(as_tensor(x), dtype=dtype)
    require_within(law.parameters.dims + law.event, result.dims, "the distribution")
    require_storable(law.dtype, result)
    return result


def log_prob(distribution: object, x: object) -> TensorType:
    """`x` without the dim of one draw, broadcast with the parameters, in a floating dtype."""
    law, value = as_law(distribution), as_operand(x)
    if not may_be(law.dtype, Bool) or not may_be(value.dtype, Bool):
        _real("the value", value)
    dims: Dims = value.dims if isinstance(value, TensorType) else ()
    if law.event:
        way_out = f"One draw is a vector over {law.event[0]}."
        require(as_tensor(x), *law.event, way_out=way_out, subject="the value")
    broadcast = broadcast_dims(without(dims, *law.event), law.parameters.dims)
    return TensorType(promote(law.parameters, value), broadcast)
