"""Primitives that take complex numbers apart, and put them together.

The gradient of a real loss at `x + iy` is `dL/dx + i dL/dy`, as in PyTorch. So the VJP of a
holomorphic function multiplies by the conjugate of its slope, which `chain` does.
"""

from ...backends import Array, Backend, numpy_dtype
from ...dtypes import COMPLEX_OF, PART_OF
from ..ir import Expr, Kernel, Primitive, batch_pointwise
from .creation import full


def is_complex(x: Expr) -> bool:
    """Whether `x` holds complex numbers."""
    return x.dtype in PART_OF


def meets_complex(node: Expr) -> bool:
    """Whether a node takes or gives complex numbers, for which there is no generated code."""
    return is_complex(node) or any(map(is_complex, node.operands))


def _from_parts(backend: Backend, expr: Expr) -> Kernel:
    dtype = numpy_dtype(expr.dtype)

    def run(x: Array, y: Array) -> Array:
        # `x + 1j * y` would spread an infinite part to the other as NaN.
        z = backend.xp.empty(expr.shape, dtype)
        z.real, z.imag = x, y
        return z

    return run


# The parts are copied, since no view in a graph has another dtype than its operand.
REAL = Primitive(
    "real",
    lambda backend, expr: lambda z: z.real.copy(),
    lambda grad, out, z: from_parts(grad, full(0, grad.spec)),
    batch_pointwise,
    takes_symbols=True,
)
IMAG = Primitive(
    "imag",
    lambda backend, expr: lambda z: z.imag.copy(),
    lambda grad, out, z: from_parts(full(0, grad.spec), grad),
    batch_pointwise,
    takes_symbols=True,
)
CONJ = Primitive(
    "conj",
    lambda backend, expr: backend.xp.conjugate,
    lambda grad, out, z: conj(grad),
    batch_pointwise,
    takes_symbols=True,
)
FROM_PARTS = Primitive(
    "from_parts", _from_parts, lambda grad, out, x, y: (real(grad), imag(grad)), batch_pointwise
)


def real_function(primitive: Primitive, z: Expr) -> Expr:
    """A primitive that gives a real number for each complex one."""
    return Expr(primitive, (z,), (), z.shape, PART_OF[z.dtype], z.device)


def real(z: Expr) -> Expr:
    """The real part, which for a real `z` is itself."""
    return real_function(REAL, z) if is_complex(z) else z


def imag(z: Expr) -> Expr:
    """The imaginary part, which for a real `z` is zero."""
    return real_function(IMAG, z) if is_complex(z) else full(0, z.spec)


def parts(z: Expr) -> list[Expr]:
    """The real arrays that `z` is made of: two, or itself."""
    return [real(z), imag(z)] if is_complex(z) else [z]


def conj(z: Expr) -> Expr:
    """The conjugate, which for a real `z` is itself."""
    if z.primitive is CONJ:
        return z.operands[0]
    return Expr(CONJ, (z,), (), *z.spec) if is_complex(z) else z


def from_parts(x: Expr, y: Expr) -> Expr:
    """`x + iy`, from Float32 or Float64 of one spec."""
    assert x.spec == y.spec, (x, y)
    return Expr(FROM_PARTS, (x, y), (), x.shape, COMPLEX_OF[x.dtype], x.device)
