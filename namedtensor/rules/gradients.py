"""Rules for asking for gradients."""

from typing import Any

from ..dims import listed
from ..dtypes import INEXACT, Complex, Floating
from ..errors import DimError, DTypeError
from .abstract import ANY_DIMS, Callee, TensorType, Undecidable, is_variadic
from .arguments import as_tensor
from .contraction import is_backward
from .names import beside, require_same, unknown
from .promotion import may_be, require_dtype, require_imaginary_kept, require_inexact
from .transforms import tensors_of


def jacobian(y: object, *, wrt: object) -> TensorType:
    """The dims of `y`, then those of `wrt`, each of which becomes a twin if it is taken."""
    out, x = as_tensor(y), as_tensor(wrt)
    for subject, each in (("`y`", out), ("`wrt`", x)):
        require_dtype(each, Floating, subject=subject, way_out="Only those have gradients.")
    if out.dims and x.dims and any(map(is_variadic, out.dims + x.dims)):
        return TensorType(x.dtype, (ANY_DIMS,))
    dims = beside(out.dims, x.dims)
    if len(x.dims) == 1 and is_backward(dims):
        raise DimError(
            f"the result would have {listed(dims)}, which + would align as the transpose. "
            f"Use nt.jacobian(y.rename({dims[-2]}, {dims[-1]}), wrt=x)."
        )
    return TensorType(x.dtype, dims)


def backward(x: TensorType, gradient: object = None) -> None:
    """`x` is a real number with no dims, or comes with a gradient that has the same."""
    way_out = "Only floating tensors have gradients."
    require_inexact(x, subject="the tensor", way_out=way_out)
    if gradient is not None:
        require_same(as_tensor(gradient).dims, x.dims, ("the gradient", "the tensor"))
        require_imaginary_kept(as_tensor(gradient).dtype, x.dtype)
    elif issubclass(x.dtype, Complex):
        raise DTypeError(f"the tensor is {x.dtype}, but a loss is real. Take z.real or z.abs().")
    elif x.dims and not unknown(x.dims):
        raise DimError(
            f"the tensor has {x}, but a loss has no dims. "
            "Reduce it with sum() or mean(), or pass a gradient with those dims."
        )


def grad(y: TensorType, gradient: object = None, *, wrt: object) -> None:
    """`backward`, where each tensor in `wrt` is floating or complex."""
    backward(y, gradient)
    differentiable(wrt, "`wrt`")


def differentiable(tree: object, subject: str = "`x`") -> None:
    """Each tensor in `tree` is floating or complex."""
    for x in tensors_of(tree):
        require_inexact(x, subject=subject, way_out="Only those have gradients.")


def loss(y: object) -> None:
    """A function's result is a floating tensor with no dims."""
    if (x := as_tensor(y)).dims:
        raise DimError(f"the function returns {x}, but a loss has no dims. Use sum() or mean().")
    backward(x)


def along(x: object, tangent: object) -> None:
    """Each tensor of `tangent` has the dims of the one in its place in `x`."""
    if isinstance(x, TensorType) and isinstance(tangent, TensorType):
        require_same(tangent.dims, x.dims, ("the tangent", "`x`"))
        require_imaginary_kept(tangent.dtype, x.dtype)
    elif isinstance(x, tuple) and isinstance(tangent, tuple) and len(x) == len(tangent):
        for pair in zip(x, tangent, strict=True):
            along(*pair)


def jvp(function: object, x: object, tangent: object) -> Any:
    """What `function` gives for `x`, twice."""
    differentiable(x)
    along(x, tangent)
    if not isinstance(function, Callee):
        raise Undecidable
    return (function(x),) * 2


def trainable(x: TensorType) -> TensorType:
    """The type of `x`, which is floating or complex."""
    if not may_be(x.dtype, *INEXACT):
        raise DTypeError(
            f"the tensor is {x.dtype}, which has no gradient. Convert it with astype(Float32)."
        )
    return x
