"""The engine behind operations that are not inside `nt.compile`."""

import math

from typing_extensions import override

from ..core.expr import Expr, Kernel
from ..core.function import Engine
from ..core.graph import Graph
from ..core.interpreter import backend_of, interpret
from ..core.primitives.casts import CAST
from ..core.primitives.contraction import CONTRACT
from ..core.primitives.convolution import CONVOLVE, IMAGE_GRADIENT, WEIGHT_GRADIENT
from ..core.primitives.indexing import SCATTER
from ..core.primitives.pointwise import BOUNDED, Pointwise
from ..core.primitives.reductions import ArgReduction, Reduction
from ..dtypes import HALVES, Bool

_WORTH_A_KERNEL = 1 << 17
"""Work, in additions of an element, that takes NumPy several times as long as our call does."""

_EACH_CALL = 400
"""Only the longest graphs, such as a recurrent layer's, qualify by their count of nodes."""

# Where NumPy is slower than the arithmetic suggests.
_WEIGHTS = {"erf": 256} | dict.fromkeys(("where", "tanh", "log1p", "expm1"), 8)
_WEIGHTS |= dict.fromkeys(("exp", "log", "maximum", "minimum"), 4)
_EACH_ROW = 128
_SMALL_WRITE = 1 << 14
_MULTIPLY_ADDS = 2
"""At this rate, every product that would wake BLAS's threads to fight with ours qualifies."""


def _work(node: Expr) -> int:
    primitive = node.primitive
    if primitive.view:
        return 0
    if isinstance(primitive, Pointwise) or primitive is CAST:
        halves = node.dtype in HALVES or node.operands[0].dtype in HALVES
        return _EACH_CALL + node.size * (8 if halves else _WEIGHTS.get(primitive.name, 1))
    if isinstance(primitive, Reduction) and node.dtype is Bool:
        return _EACH_CALL
    if isinstance(primitive, Reduction | ArgReduction):
        return _EACH_CALL + node.operands[0].size + node.size * _EACH_ROW
    if primitive is CONTRACT:
        pairs = zip(node.params[0], node.operands[0].shape, strict=True)
        depth = math.prod(size for label, size in pairs if label not in node.params[2])
        return _EACH_CALL + node.size * depth // _MULTIPLY_ADDS
    if primitive in (CONVOLVE, IMAGE_GRADIENT, WEIGHT_GRADIENT):
        return 16 * sum(x.size for x in (node, *node.operands))
    if primitive is SCATTER:
        return 8 * max(x.size for x in node.operands[1:])
    # A gather alone gains nothing: NumPy's is as quick on a leading axis, and quicker on others.
    # Nor does a small write, of which stacking a long list has thousands.
    return max(node.operands[1].size - _SMALL_WRITE, 0) if primitive.in_place else 0


class _Fusing(Engine):
    """Compiles large graphs. That depends on the graph alone, so runs repeat exactly."""

    @override
    def fuses(self, graph: Graph) -> bool:
        if backend_of(graph).device != "cpu":
            # CuPy's own kernels are slower, and wrong in places, so it only makes views.
            return any(x.primitive is BOUNDED or not x.primitive.view for x in graph.nodes)
        return sum(map(_work, graph.nodes)) >= _WORTH_A_KERNEL

    @override
    def kernel(self, graph: Graph, donated: frozenset[int]) -> Kernel:
        if not self.fuses(graph):
            return interpret(graph, donated)
        from .lowering import lower

        device = backend_of(graph).device
        if device == "cpu":
            return lower(graph, donated).run
        from .cuda.target import CudaTarget

        # An operation meets new addresses on every call, so a CUDA graph would not pay.
        return lower(graph, donated, CudaTarget(device, replays=False)).run


ENGINE = _Fusing()
