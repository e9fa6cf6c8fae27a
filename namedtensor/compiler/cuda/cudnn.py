"""Convolution and attention, as cuDNN wants them described."""

import math
from collections.abc import Sequence

from ...backends.cuda_dnn import Operation, Strided, attention, convolution
from ...core.ir import Expr, Shape
from ...core.primitives.attention import (
    ATTEND,
    ATTEND_GRADIENT,
    STORED,
    is_interleaved,
    statistics_shape,
)
from ...core.primitives.convolution import CONVOLVE, IMAGE_GRADIENT, WEIGHT_GRADIENT
from ...dtypes import Float64
from ..ir.index import dense_strides, identity, row_major
from ..ir.scalar import Buffer
from ..ir.schedule import Call, View
from . import device

CONVOLUTIONS = (IMAGE_GRADIENT, WEIGHT_GRADIENT, CONVOLVE)
"""By which of the image, the weight and the result each gives."""
ATTENTIONS = (ATTEND, ATTEND_GRADIENT)


def order_for(node: Expr, rank: int) -> Shape:
    """How cuDNN likes an array of this node stored: channels last, or heads inside positions."""
    if node.primitive in CONVOLUTIONS:
        return (0, *range(2, rank), 1)
    return STORED if rank == 4 else tuple(range(rank))


def operand_orders(node: Expr, operands: Sequence[View]) -> list[Shape | None]:
    """See `Target.operand_orders`."""

    def fits(view: View) -> bool:
        if view.offset * node.dtype.bits % 128:
            return False
        if node.primitive in ATTENTIONS and len(view.shape) == 4:
            *outer, innermost = _strided(view).strides
            return innermost == 1 and all(stride > 0 and not stride % 8 for stride in outer)
        walked = view.walked(order_for(node, len(view.shape)))
        return walked.extents == identity(math.prod(view.shape)).extents

    return [None if fits(view) else order_for(node, len(view.shape)) for view in operands]


def _dense(shape: Shape) -> Strided:
    return Strided(shape, dense_strides(shape, STORED))


def _strided(view: View) -> Strided:
    """Axes of size 1 have any stride for us, but cuDNN checks theirs."""
    axes = zip(view.shape, view.strides, _dense(view.shape).strides, strict=True)
    return Strided(view.shape, tuple(own if size > 1 else dense for size, own, dense in axes))


def convolution_of(node: Expr) -> Operation | None:
    """The operation, with its arrays stored channels last, unless cuDNN surely has none."""
    given = CONVOLUTIONS.index(node.primitive)
    arrays = [*node.operands[:given], node, *node.operands[given:]]
    if node.dtype is Float64 or not 3 <= node.rank <= 5 or not node.size:
        return None
    # One spatial axis passes as two.
    flat = (1,) * (node.rank == 3)
    stride, padding, dilation, _ = node.params
    shapes = [(*x.shape[:2], *flat, *x.shape[2:]) for x in arrays]
    stored = [Strided(x, dense_strides(x, order_for(node, len(x)))) for x in shapes]
    steps = flat + stride, (0,) * len(flat) + padding, flat + dilation
    return convolution(node.dtype, given, stored, *steps)


def convolves(node: Expr) -> bool:
    """Whether cuDNN is there, and takes this convolution."""
    operation = convolution_of(node)
    return operation is not None and device.offers(node.device, operation)


def _attention_arrays(q: Strided, k: Strided, v: Strided, *grad: Strided) -> list[Strided]:
    out, rows = _dense((*q.shape[:3], v.shape[3])), statistics_shape(q.shape)
    gradients = [_dense(x.shape) for x in (q, k, v)]
    if is_interleaved(q.shape, k.shape, v.shape):
        batch, heads, length, width = q.shape
        gradients = [_dense((batch, 3 * heads, length, width))._replace(shape=q.shape)] * 3
    return [q, k, v, out, Strided(rows, row_major(rows)), *grad, *(gradients if grad else ())]


def attends(q: Expr, k: Expr, v: Expr, causal: bool) -> bool:
    """Whether cuDNN is there, and takes `ATTEND` of these arrays and its gradient."""
    if q.shape[3] % 8 or v.shape[3] % 8:  # Rows must start at multiples of 16 bytes.
        return False
    arrays = [_dense(x.shape) for x in (q, k, v)]
    forward = _attention_arrays(*arrays)
    both = forward, _attention_arrays(*arrays, forward[3])
    return device.offers(q.device, *(attention(q.dtype, x, causal) for x in both))


def described(call: Call) -> tuple[Operation, list[tuple[Buffer, int]]]:
    """The operation, and each of its arrays as a buffer and an offset in elements."""
    node, places = call.node, [(x.buffer, x.offset) for x in call.operands]
    result = call.result.buffer
    if node.primitive in CONVOLUTIONS:
        operation = convolution_of(node)
        assert operation is not None
        return operation, [*places, (result, 0)]
    arrays = _attention_arrays(*(_strided(x) for x in call.operands if len(x.shape) == 4))
    q, k, _, out = (math.prod(x.shape) for x in arrays[:4])
    if node.primitive is ATTEND:
        places += [(result, 0), (result, out)]
    else:
        kept, start = places[3]
        places.insert(4, (kept, start + out))
        if is_interleaved(*(x.shape for x in arrays[:3])):
            q = k = arrays[0].shape[1] * arrays[0].shape[3]
        places += [(result, 0), (result, q), (result, q + k)]
    return attention(node.dtype, arrays, node.params.causal), places
