"""Rules for tensors in pictures, in files and in other processes."""

from ..errors import DimError
from .abstract import UNKNOWN, TensorType, is_variadic
from .arguments import as_dims, as_tensor
from .complex import require_real
from .creation import tensor
from .names import joined, remove, unknown
from .reductions import along, average, total


def _along(place: object) -> object:
    """The dim of an axis, which is given itself or as a tensor of coordinates."""
    if not isinstance(place, TensorType):
        return place
    if any(map(is_variadic, place.dims)):
        return UNKNOWN
    if len(place.dims) != 1:
        raise DimError(f"the coordinates have {place}, but need one dim. Flatten or slice them.")
    return place.dims[0]


def plot(
    tensor: TensorType,
    *,
    x: object = None,
    y: object = None,
    facet: object = None,
    scatter: object = False,
) -> None:
    """Each dim has a place in the picture: `x`, `y` or `facet`. One more may go to lines."""
    if x is None and y is not None:
        raise DimError("y needs an x. For a line, pass the dim as x.")
    if scatter is True and (x is None or y is not None):
        raise DimError("points need an x and no y. Write heights.plot(x=places, scatter=True).")
    given = as_dims([dim for dim in (_along(x), _along(y), facet) if dim is not None])
    rest = remove(tensor, *given, way_out="Plot some of those.")
    rest = tuple(dim for dim in rest if not is_variadic(dim))
    if x is not None and not unknown(given) and len(rest) > (y is None):
        raise DimError(
            f"the tensor has {tensor}, and the picture has no place for {joined(rest)}. "
            f"Pick a slice, as in x[{rest[0]}, 0], or reduce, as in x.mean({rest[0]})."
        )


def stored(file: object, key: object, *dims: object, dtype: object = None) -> TensorType:
    """The dims given. Without a `dtype`, only the file knows it."""
    return tensor(UNKNOWN, *dims, dtype=dtype)


def across_ranks(world: object, x: object, dim: object) -> TensorType:
    """The type of `x`, which has `dim`."""
    return along(as_tensor(x), dim)


def rank_total(world: object, x: object) -> TensorType:
    """The dims of `x`. Bool and integers give Int64."""
    require_real(rank_total, "World.sum", (x,), {})
    return total(as_tensor(x), ())


def rank_average(world: object, x: object) -> TensorType:
    """The dims of `x`, in the dtype of a mean."""
    require_real(rank_average, "World.mean", (x,), {})
    return average(as_tensor(x), ())
