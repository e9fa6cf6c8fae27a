"""Rules for operations that are built on a contraction."""

from ..dims import listed
from ..errors import DimError
from .arguments import as_operand, as_tensor
from .contraction import dot
from .elementwise import aligned
from .matrices import as_matrix, is_backward, matmul
from .names import distinct, ends_in_pair, named_dims, related, require_same, unknown
from .promotion import promote, require_numeric, require_storable
from .reductions import average
from .tokens import ANY_DIMS, UNKNOWN, Dims, Many, TensorType, describe, is_segment


def matmul_into(a: object, b: object, out: object = None) -> TensorType:
    """As `matmul`, or the type of `out`, which has the product's dims and can store it."""
    product = matmul(a, b)
    if out is None:
        return product
    require_same(product.dims, as_tensor(out).dims, ("the product", "`out`"))
    require_storable(product, as_tensor(out))
    return as_tensor(out)


def outer(a: object, b: object) -> TensorType:
    """The dims of `a`, then those of `b`, with none in common. Two vectors are named as by `@`."""
    left, right = as_tensor(a), as_tensor(b)
    dims = left.dims + right.dims
    if len(named_dims(left.dims)) == len(named_dims(right.dims)) == 1 and not unknown(dims):
        if is_backward(dims):
            row, column = named_dims(dims)
            raise DimError(
                f"the result would have {listed(dims)}, with the twin first, which + would align "
                f"as the transpose. Use nt.outer(a.rename({row}, {column}), b)."
            )
        dims = as_matrix(dims) if len(dims) == 2 else dims
    way_out = "Rename it in b, to Twin[{dim}] for instance, or keep it with nt.broadcast."
    return TensorType(promote(left, right), distinct(dims, way_out))


def cdist(a: object, b: object, *, over: object) -> TensorType:
    """As `dot`, in the dtype of a mean."""
    require_numeric(as_tensor(a), as_tensor(b))
    return average(dot(a, b, over=over), ())


def as_input(weight: Dims, x: Dims) -> Dims:
    """The dims of `x`, with the weight's last in place of the one that it contracts."""
    found = [dim for dim in x if related(dim, weight[-1])]
    if len(found) > 1 and ends_in_pair(named_dims(weight)):
        raise DimError(
            f"a weight has {listed(weight)} and its input {listed(x)}, so their rows would be "
            "paired up, not multiplied. Use bias + w @ x."
        )
    return tuple(weight[-1] if [dim] == found else dim for dim in x)


def _term(pair: object) -> TensorType:
    if pair is UNKNOWN or isinstance(pair, Many):
        return as_tensor(UNKNOWN)
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise DimError(f"expected a weight and an input, but got {describe(pair)}. Pass (w, x).")
    weight, x = map(as_tensor, pair)
    if not weight.dims:
        raise DimError("a weight has no dims to contract. Use * instead.")
    if unknown(weight.dims):
        return TensorType(promote(weight, x), (ANY_DIMS,))
    if is_segment(weight.dims[-1]):
        raise DimError(
            f"cannot tell which dim a weight contracts, as that depends on {weight.dims[-1]}. "
            "Name it in the annotation."
        )
    return dot(weight, TensorType(x.dtype, as_input(weight.dims, x.dims)), over=weight.dims[-1])


def affine(bias: object, *pairs: object) -> TensorType:
    """The sum of `bias` and of each weight contracted with its input over its own last dim."""
    require_numeric(as_tensor(bias))
    return aligned(as_operand(bias), *map(_term, pairs))
