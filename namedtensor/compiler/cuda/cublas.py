"""A contraction as one strided batch of matrix products, copying an operand only if it must."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...backends.cuda_blas import StridedMatrices
from ...core.ir import Expr, Shape
from ...core.primitives.casts import CAST
from ...core.primitives.pointwise import add
from ...dtypes import DType, Float32, Float64, Floating
from ..ir.index import identity
from ..ir.scalar import RESULT, Address, Term, term
from ..ir.schedule import Call, FusedKernel, View

# Multiplications. Up to here one kernel of ours is done before cuBLASLt's two have started.
_FEWEST_EACH, _FEWEST_IN_ALL = 512, 1 << 20


class _Groups(NamedTuple):
    """The labels that merge into each axis of the product, outermost first. None has size 1."""

    batch: Shape
    rows: Shape
    inner: Shape
    columns: Shape

    def of(self, array: int) -> tuple[Shape, Shape, Shape]:
        """The three that the left operand, the right one or the result has."""
        batch, rows, inner, columns = self
        return ((batch, rows, inner), (batch, inner, columns), (batch, rows, columns))[array]


def _sizes(node: Expr) -> dict[int, int]:
    (a, b, _), (left, right) = node.params, node.operands
    return dict(zip(a + b, left.shape + right.shape, strict=True))


def _grouped(node: Expr) -> _Groups:
    a, b, out = node.params
    labels = [label for label, size in _sizes(node).items() if size > 1]
    return _Groups(
        tuple(x for x in labels if x in a and x in b and x in out),
        *(tuple(x for x in labels if x not in lacking) for lacking in (b, out, a)),
    )


def is_matrix_product(node: Expr) -> bool:
    """Whether cuBLASLt beats a fused product and sum, as it does for matrices of some size."""
    sizes = _sizes(node)
    batch, *each = (math.prod(sizes[x] for x in group) for group in _grouped(node))
    tiny = math.prod(each) <= max(_FEWEST_EACH, _FEWEST_IN_ALL // max(batch, 1))
    return issubclass(node.dtype, Floating) and min(each) > 1 and max(each) < 1 << 31 and not tiny


def _matrices(view: View, labels: Shape, groups: Sequence[Shape]) -> StridedMatrices | None:
    sizes, strides = [], []
    for group in groups:
        axes = [labels.index(label) for label in group]
        pairs = itertools.pairwise(axes)
        if any(view.strides[i] != view.strides[j] * view.shape[j] for i, j in pairs):
            return None
        sizes.append(math.prod(view.shape[axis] for axis in axes))
        strides.append(view.strides[axes[-1]] if axes else 0)
    (_, rows, columns), (between, down, across) = sizes, strides
    fits = (across == 1 and down >= columns) or (down == 1 and across >= rows)
    if not fits or between < 0 or max(down, across) >= 1 << 31:
        return None
    alignment = math.gcd(16, math.gcd(view.offset, between) * view.buffer.dtype.bits // 8)
    return StridedMatrices(sizes[0], rows, columns, between, down, across, alignment)


def _as_stored(group: Shape, view: View, labels: Shape) -> Shape:
    return tuple(sorted(group, key=lambda label: -abs(view.strides[labels.index(label)])))


def _arranged(node: Expr, operands: Sequence[View]) -> tuple[_Groups, list[bool]]:
    """The grouping that leaves least to copy, and which operands fit it as they are."""
    batch, rows, inner, columns = _grouped(node)
    left, right = sides = list(zip(operands, node.params, strict=False))
    rows, columns = _as_stored(rows, *left), _as_stored(columns, *right)
    choices = []
    for one, other in itertools.product(sides, repeat=2):
        groups = _Groups(_as_stored(batch, *one), rows, _as_stored(inner, *other), columns)
        fits = [_matrices(*side, groups.of(i)) is not None for i, side in enumerate(sides)]
        copied = sum(x.size for x, fit in zip(node.operands, fits, strict=True) if not fit)
        choices.append((copied, groups, fits))
    return min(choices, key=lambda choice: choice[0])[1:]


def _order(labels: Shape, groups: Sequence[Shape], like: Shape) -> Shape:
    """An order of the axes that keeps each group together, and is otherwise near to `like`."""
    batch, *matrix = ([labels.index(label) for label in group] for group in groups)
    first, second = sorted(matrix, key=lambda axes: max(map(like.index, axes)))
    grouped = (*batch, *first, *second)
    return (*(axis for axis in like if axis not in grouped), *grouped)


def operand_orders(node: Expr, operands: Sequence[View]) -> list[Shape | None]:
    """See `Target.operand_orders`."""
    groups, fits = _arranged(node, operands)
    return [
        None if fits[i] else _order(node.params[i], groups.of(i), view.order)
        for i, view in enumerate(operands)
    ]


def result_order(node: Expr, operands: Sequence[View], wanted: Shape | None) -> Shape:
    """See `Target.result_order`."""
    groups = _arranged(node, operands)[0]
    return _order(node.params.out, groups.of(2), wanted or tuple(range(node.rank)))


def matrices_of(call: Call) -> list[StridedMatrices]:
    """The left operand, the right one and the result."""
    groups, views = _arranged(call.node, call.operands)[0], (*call.operands, call.result)
    found = [_matrices(x, call.node.params[i], groups.of(i)) for i, x in enumerate(views)]
    assert all(found), call
    return [x for x in found if x is not None]


def bias_of(call: Call, epilogue: FusedKernel) -> Address | None:
    """The vector that an epilogue adds, if cuBLASLt can. It may also store the bare product."""
    dtype = call.node.dtype
    *others, store = epilogue.stores
    others = [x for x in others if x.address.buffer is not call.result.buffer]
    whole = Address(store.address.buffer, identity(store.address.buffer.size))
    if others or len(epilogue.loads) != 1 or store.address != whole or dtype is Float64:
        return None
    (bias,), result = epilogue.loads, matrices_of(call)[2]
    if bias.dtype not in (dtype, Float32) or bias.operands or result.count > 1:
        return None

    def converted(x: Term, dtype: type[DType]) -> Term:
        return x if x.dtype is dtype else term(CAST, dtype, (x,))

    summands = tuple(converted(x, Float32) for x in (term(RESULT, dtype), bias))
    sums = [converted(term(add, Float32, x), dtype) for x in (summands, summands[::-1])]
    address: Address = bias.params
    along = identity(result.columns if result.across == 1 else result.rows)
    fits = address.at.extents == along.extents and not address.at.offset * bias.dtype.bits % 128
    return address if fits and store.value in sums else None
