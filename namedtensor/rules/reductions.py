"""Rules for operations that work along dims, and keep or remove them."""

from ..dtypes import Bool, Int64
from .arguments import as_dim, as_dims
from .elementwise import to_floating
from .names import remove, require
from .promotion import accumulated, averaged
from .tokens import Dims, TensorType

_WAY_OUT = "Reduce over one of those."


def reduced(x: TensorType, dims: tuple[object, ...]) -> Dims:
    """The dims that a reduction leaves. No argument reduces them all, and `()` none."""
    return remove(x, *as_dims(dims), way_out=_WAY_OUT) if dims else ()


def total(x: TensorType, *dims: object) -> TensorType:
    """`x` without `dims`. Bool and integers give Int64."""
    return TensorType(accumulated(x.dtype), reduced(x, dims))


def average(x: TensorType, *dims: object) -> TensorType:
    """`x` without `dims`. Integers of 32 or 64 bits give Float64. Others and Bool give Float32."""
    return TensorType(averaged(x.dtype), reduced(x, dims))


def extreme(x: TensorType, *dims: object) -> TensorType:
    """`x` without `dims`, in its own dtype."""
    return TensorType(x.dtype, reduced(x, dims))


def truth(x: TensorType, *dims: object) -> TensorType:
    """`x` without `dims`, as Bool."""
    return TensorType(Bool, reduced(x, dims))


def arg_extreme(x: TensorType, dim: object) -> TensorType:
    """`x` without `dim`, as Int64."""
    return TensorType(Int64, remove(x, as_dim(dim), way_out=_WAY_OUT))


def along(x: TensorType, dim: object) -> TensorType:
    """The type of `x`, which has `dim`."""
    require(x, as_dim(dim), way_out="Work along one of those.")
    return x


def floating_along(x: TensorType, dim: object) -> TensorType:
    """The dims of `x`, which has `dim`. Integers give Float32."""
    return to_floating(along(x, dim))
