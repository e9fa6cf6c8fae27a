"""Rules for reductions, running sums and sorting."""

from ..dtypes import Bool, Complex64, Int64
from ..errors import DimError, DTypeError
from .abstract import UNKNOWN, Dims, Many, TensorType, Undecidable
from .arguments import as_dim, as_dims, as_number, as_sized_dims
from .complex import part
from .names import remove, replace, require
from .promotion import accumulated, averaged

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


def arg_extreme(x: TensorType, dim: object, *more: object) -> TensorType | tuple[TensorType, ...]:
    """`x` without `dim`, as Int64. Several dims, or a tuple of them, give one such for each."""
    if isinstance(dim, Many) or UNKNOWN in more:
        raise Undecidable
    over = as_dims((dim, *more))
    if not over:
        raise DimError(f"no dims were given. The tensor has {x}: name some of those.")
    positions = TensorType(Int64, remove(x, *over, way_out=_WAY_OUT))
    return (positions,) * len(over) if more or isinstance(dim, tuple) else positions


def along(x: TensorType, dim: object) -> TensorType:
    """The type of `x`, which has `dim`."""
    require(x, as_dim(dim), way_out="Work along one of those.")
    return x


def running_total(x: TensorType, dim: object) -> TensorType:
    """The dims of `x`, which has `dim`. Bool and integers give Int64."""
    return TensorType(accumulated(x.dtype), along(x, dim).dims)


def argsort(x: TensorType, dim: object) -> TensorType:
    """The dims of `x`, which has `dim`, as Int64."""
    return TensorType(Int64, along(x, dim).dims)


def topk(x: TensorType, dim: object, k: object) -> tuple[TensorType, TensorType]:
    """Values and Int64 positions, each with the sized dim `k` in place of `dim`."""
    dims = replace(x, (as_dim(dim),), as_sized_dims((k,)), "Rank along one of those.")
    return TensorType(x.dtype, dims), TensorType(Int64, dims)


def statistic(x: TensorType, *dims: object, **settings: object) -> TensorType:
    """`x`, which is not Bool, without `dims`, in the real dtype of a mean."""
    for name, setting in settings.items():
        if as_number(setting, name).dtype is Complex64:
            raise DTypeError(f"{name} is a complex number. Pass a real one.")
    return average(part(x), *dims)


def sum_to(x: TensorType, *dims: object) -> TensorType:
    """`dims`, which `x` has. Bool and integers give Int64."""
    require(x, *as_dims(dims), way_out="Keep some of those.")
    return TensorType(accumulated(x.dtype), as_dims(dims))
