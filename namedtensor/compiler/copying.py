"""Large copies among NumPy's steps, which it would make slowly if they transpose."""

import functools

from ..backends import Array, Backend
from ..core.expr import Expr, Kernel, Primitive, Spec, placeholder
from ..core.graph import Graph
from ..core.primitives.casts import copied
from ..core.primitives.views import CONTIGUOUS, RESHAPE
from .warming import warming
from .work import LARGE, TO_SCHEDULE


@functools.lru_cache(256)
def copier(spec: Spec) -> Kernel:
    """A kernel that copies an array to row-major order."""
    x = placeholder(spec)
    return warming(Graph([x], [copied(x)]), frozenset(), TO_SCHEDULE // (4 * x.size + 1))


def may_copy(node: Expr) -> bool:
    """Whether a node is a large view that, for some strides, must be a copy."""
    return (node.primitive is RESHAPE or node.primitive is CONTIGUOUS) and node.size >= LARGE


def copying_quickly(node: Expr) -> Expr:
    """The same value, with any such copy made by `copier`."""
    if not may_copy(node):
        return node
    return Expr(_VIEW_OR_COPY, node.operands, (node.primitive,), *node.spec)


def _view_or_copy(backend: Backend, expr: Expr) -> Kernel:
    shape, spec = expr.shape, expr.operands[0].spec

    def reshaped(x: Array) -> Array:
        try:
            return x.reshape(shape, copy=False)
        except ValueError:
            return copier(spec)(x).reshape(shape)

    if expr.params[0] is RESHAPE:
        return reshaped
    return lambda x: x if x.flags.c_contiguous else copier(spec)(x)


_VIEW_OR_COPY = Primitive("view_or_copy", _view_or_copy, view=True)
"""params: the primitive that it stands for, `RESHAPE` or `CONTIGUOUS`."""
