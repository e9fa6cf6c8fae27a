"""The one primitive behind `@`, `dot` and `einsum`, and how it reaches BLAS without copies."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...backends import Array, Backend
from ...dtypes import Floating
from ..ir import Expr, Kernel, Operand, Primitive, Shape
from .casts import narrow, widen
from .complex import conj

Labels: TypeAlias = tuple[int, ...]

# Below this many rows, a batch of thin products is slower than copying into one tall one.
_FEWEST_ROWS = 32


class MatrixView(NamedTuple):
    """How to see an array as a stack of matrices: transpose it, then reshape it."""

    axes: Shape
    shape: Shape


class Matmul(NamedTuple):
    """A contraction as `left @ right`, whose result is reshaped and then transposed."""

    swapped: bool
    left: MatrixView
    right: MatrixView
    shape: Shape
    axes: Shape


def as_matmul(expr: Expr, a_strides: Shape, b_strides: Shape) -> Matmul:
    """Arrange a contraction so that operands with these strides need no copy, where possible."""
    a, b, out = expr.params
    sizes = dict(zip(a + b, expr.operands[0].shape + expr.operands[1].shape, strict=True))
    left, right = dict(zip(a, a_strides, strict=True)), dict(zip(b, b_strides, strict=True))
    # The result is stored in its own order if its last free label comes from the right.
    free = [label for label in out if (label in a) != (label in b)]
    swapped = bool(free) and free[-1] in a and any(label in b for label in free)
    if swapped:
        left, right = right, left

    def count(labels: Sequence[int] | Mapping[int, int]) -> int:
        return math.prod(sizes[label] for label in labels)

    def as_stored(labels: list[int], strides: dict[int, int]) -> list[int]:
        return sorted(labels, key=lambda label: -abs(strides[label]))

    def split_off(labels: list[int], strides: dict[int, int]) -> tuple[list[int], list[int]]:
        """The labels that must become batch axes, and the inner ones that merge for free."""
        ordered = as_stored(labels, strides)
        real = [label for label in ordered if sizes[label] > 1]
        for i in range(len(real) - 1, 0, -1):
            if strides[real[i - 1]] != strides[real[i]] * sizes[real[i]]:
                if count(real[i:]) < _FEWEST_ROWS:
                    return [], labels
                return real[:i], [label for label in ordered if label not in real[:i]]
        return [], ordered

    shared = [label for label in out if label in left and label in right]
    inner = as_stored([label for label in a if label not in out], max(left, right, key=count))
    outer_rows, rows = split_off([label for label in free if label in left], left)
    outer_columns, columns = split_off([label for label in free if label in right], right)
    batch = shared + outer_rows + outer_columns

    def matrices(strides: dict[int, int], first: list[int], second: list[int]) -> MatrixView:
        labels = list(strides)
        axes = tuple(labels.index(label) for label in batch + first + second if label in strides)
        leading = (sizes[label] if label in strides else 1 for label in batch)
        return MatrixView(axes, (*leading, count(first), count(second)))

    order = batch + rows + columns
    return Matmul(
        swapped,
        matrices(left, rows, inner),
        matrices(right, inner, columns),
        tuple(sizes[label] for label in order),
        tuple(order.index(label) for label in out),
    )


def extents(expr: Expr) -> tuple[int, int, int, int]:
    """A contraction as matrix products: how many, and their rows, columns and depth."""
    a, b, out = expr.params
    batch = rows = columns = 1
    for label, size in zip(out, expr.shape, strict=True):
        if label not in b:
            rows *= size
        elif label not in a:
            columns *= size
        else:
            batch *= size
    pairs = zip(a, expr.operands[0].shape, strict=True)
    return batch, rows, columns, math.prod([size for label, size in pairs if label not in out])


def _for_blas(matrices: Array) -> Array:
    """BLAS needs one unit stride and one positive; NumPy falls back to a slow loop without."""
    low, high = sorted(matrices.strides[-2:])
    return matrices if low == matrices.itemsize <= high else matrices.copy()


def _contract(backend: Backend, expr: Expr) -> Kernel:
    a, b, out = expr.params
    # `dot` takes an operand of one element for a scale, and then 0 times NaN gives 0.
    may_dot = expr.device == "cpu" and all(x.size != 1 for x in expr.operands)
    if expr.device == "cpu" and len(a) == len(b) == len(out) == 2 and len({*a, *b}) == 3:
        small = may_dot and expr.size < 1 << 14
        if (a, b, out) == ((0, 1), (1, 2), (0, 2)) and small:
            return np.ndarray.dot
        if set(a) & set(b) & set(out) == set():
            return _two_matrices(a, b, out, small)
    is_small = may_dot and sum(x.size for x in expr.operands) < 1 << 14
    if is_small and len(a) + len(b) == 3 and len(out) == len({*a} ^ {*b}) == 1:
        return _with_a_vector(a, b, out)
    arranged = functools.lru_cache(8)(functools.partial(as_matmul, expr))

    def run(a: Array, b: Array) -> Array:
        swapped, left, right, shape, axes = arranged(a.strides, b.strides)
        if swapped:
            a, b = b, a
        a = _for_blas(a.transpose(left.axes).reshape(left.shape))
        b = _for_blas(b.transpose(right.axes).reshape(right.shape))
        return backend.matmul(a, b).reshape(shape).transpose(axes)

    return run


def _two_matrices(a: Labels, b: Labels, out: Labels, small: bool) -> Kernel:
    """The commonest case, with the least Python. `dot` starts faster but clears its result."""
    multiply: Kernel = np.ndarray.dot if small else np.matmul
    if out[0] in b:
        swapped = _two_matrices(b, a, out, small)
        return lambda x, y: swapped(y, x)
    flip_a, flip_b = a[0] != out[0], b[1] != out[1]
    return lambda x, y: multiply(x.T if flip_a else x, y.T if flip_b else y)


def _with_a_vector(a: Labels, b: Labels, out: Labels) -> Kernel:
    if len(a) == 2:
        return np.ndarray.dot if a[0] == out[0] else lambda matrix, vector: vector.dot(matrix)
    return np.ndarray.dot if b[1] == out[0] else lambda vector, matrix: matrix.dot(vector)


def _vjp(grad: Expr, out: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    a, b, result = out.params
    return contract(grad, result, conj(y), b, a), contract(conj(x), a, grad, result, b)


def _batch(node: Expr, operands: Sequence[Operand], n: int) -> Expr:
    (a, b), (left, right, out) = operands, node.params
    left, right = ("n",) * a.stacked + left, ("n",) * b.stacked + right
    return contract(a.expr, left, b.expr, right, ("n", *out))


class Subscripts(NamedTuple):
    """The params of `CONTRACT`: a label for each axis, as in einsum.

    Each label is in at least two of the three, and axes with one label have one size.
    """

    left: Labels
    right: Labels
    out: Labels


CONTRACT = Primitive("contract", _contract, _vjp, _batch, flops=lambda x: 2 * math.prod(extents(x)))


def contract(
    a: Expr,
    a_labels: Sequence[Hashable],
    b: Expr,
    b_labels: Sequence[Hashable],
    out_labels: Sequence[Hashable],
) -> Expr:
    """Multiply, and sum over the labels that the result lacks. Sums accumulate in Float32."""
    assert a.dtype is b.dtype, (a, b)
    sizes = dict(zip((*a_labels, *b_labels), a.shape + b.shape, strict=True))
    number = {label: i for i, label in enumerate(sizes)}
    params = Subscripts(*(tuple(number[x] for x in xs) for xs in (a_labels, b_labels, out_labels)))
    dtype, shape = a.dtype, tuple(sizes[label] for label in out_labels)
    if a.device == "cpu" and issubclass(dtype, Floating):
        a, b = widen(a), widen(b)
    return narrow(Expr(CONTRACT, (a, b), params, shape, a.dtype, a.device), dtype)
