"""Powers and exponentials of square matrices."""

from ...core.ir import Expr
from ...core.primitives.creation import full
from ...core.primitives.indexing import Window, window
from ...core.primitives.linalg import EXPONENTIAL
from ...core.primitives.pointwise import equal, where
from ...core.primitives.reductions import reduce_max
from ...core.primitives.views import detach, with_vjp
from ..joining import concat
from .faults import Origin, is_finite, or_nan
from .lu import inv
from .stacks import MATRIX, for_each, identity_like, product, transposed


def matrix_power(a: Expr, n: int, origin: Origin) -> Expr:
    """The product of `n` copies of each matrix, or of its inverse, by repeated squaring."""
    if n == 0:
        return with_vjp(identity_like(a) * 1, lambda grad, out, a: full(0, a.spec), (a,))
    base = power = inv(a, origin) if n < 0 else a * 1
    for digit in f"{abs(n):b}"[1:]:
        power = product(power, power, *[base] * int(digit))
    return power


def matrix_exp(a: Expr) -> Expr:
    """The exponential of each matrix."""
    finite = is_finite(a)
    exponential = Expr(EXPONENTIAL, (where(for_each(finite, a), a, 0),), (), *a.spec)
    return with_vjp(or_nan(finite, exponential), _exp_vjp, (a,))


def _exp_vjp(grad: Expr, out: Expr, a: Expr) -> Expr:
    """The upper right block of the exponential of `[[a.T, grad], [0, a.T]]`."""
    if not a.size:
        return grad
    # A large gradient would add squarings, each of which costs accuracy.
    largest, n = detach(reduce_max(abs(grad), MATRIX, keep=True)), a.shape[1]
    scale = where(equal(largest, 0), 1, largest)
    rows = [transposed(a), grad / scale], [full(0, a.spec), transposed(a)]
    whole = matrix_exp(concat([concat(row, 2) for row in rows], 1))
    return window(whole, {1: Window(0, n), 2: Window(n, n)}) * scale
