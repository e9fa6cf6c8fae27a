"""Rules for drawing a tensor."""

from ..errors import DimError
from .arguments import as_dims
from .names import joined, remove, unknown
from .tokens import TensorType, is_segment


def plot(tensor: TensorType, *, x: object = None, y: object = None, facet: object = None) -> None:
    """Each dim has a place in the picture: `x`, `y` or `facet`. One more may go to lines."""
    if x is None and y is not None:
        raise DimError("y needs an x. For a line, pass the dim as x.")
    given = as_dims([dim for dim in (x, y, facet) if dim is not None])
    rest = remove(tensor, *given, way_out="Plot some of those.")
    rest = tuple(dim for dim in rest if not is_segment(dim))
    if x is not None and not unknown(given) and len(rest) > (y is None):
        raise DimError(
            f"the tensor has {tensor}, and the picture has no place for {joined(rest)}. "
            f"Pick a slice, as in x[{rest[0]}, 0], or reduce, as in x.mean({rest[0]})."
        )
