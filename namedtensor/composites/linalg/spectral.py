"""Eigenvalues and singular values, with gradients that hold where values repeat."""

import math
from collections.abc import Sequence
from typing import Any

from ...backends import Array
from ...core.ir import Expr
from ...core.primitives.creation import is_zero
from ...core.primitives.pointwise import equal, sign, where
from ...core.primitives.reductions import reduce_max, reduce_sum
from ...core.primitives.views import detach
from .decomposition import Decomposition
from .faults import Fault, Origin, or_nan, passed, symmetry
from .stacks import (
    as_column,
    as_row,
    diagonal,
    epsilon,
    on_diagonal,
    product,
    symmetrized,
    transposed,
)


def _mixing(xp: Any, values: Array) -> Array | None:
    """Reflections that mix the vectors of equal values, or None if all the values differ.

    `_across` learns from how the gradients of such vectors differ. Along the axes, which LAPACK
    picks for a diagonal matrix, they are often equal by symmetry.
    """
    gaps = abs(xp.diff(values, axis=1)) > 4 * xp.finfo(values.dtype).eps * abs(values[:, 1:])
    if gaps.all():
        return None
    groups = xp.pad(gaps.cumsum(1), ((0, 0), (1, 0)))
    together = groups[:, :, None] == groups[:, None, :]
    normal = 1.5 + xp.sin(xp.arange(1, values.shape[1] + 1, dtype=values.dtype))
    onto = together * xp.outer(normal, normal) / (together * normal**2).sum(2, keepdims=True)
    return 2 * onto - xp.eye(values.shape[1], dtype=values.dtype)


def _eigh(xp: Any, a: Array) -> tuple[Array, Array]:
    # The matrix is its own transpose, which NumPy copies for LAPACK without reordering.
    values, vectors = xp.linalg.eigh(a.swapaxes(1, 2) if a.flags.c_contiguous else a)
    mixing = _mixing(xp, values)
    return values, vectors if mixing is None else vectors @ mixing


def _svd(xp: Any, a: Array) -> tuple[Array, Array, Array]:
    left, values, right = xp.linalg.svd(a, full_matrices=False)
    mixing = _mixing(xp, values)
    return (left, values, right) if mixing is None else (left @ mixing, values, mixing @ right)


def _quotient(rise: Expr, run: Expr, rises: Expr, values: Expr) -> tuple[Expr, Expr]:
    """`rise / run`, and where it is 0 / 0 but for rounding, and has been left at 0.

    `rise` was computed from numbers as large as `rises`, and `run` from `values`.
    """
    unit, largest = epsilon(run), as_column(reduce_max(abs(values), (1,), keep=True))
    is_noise = (abs(run) <= largest * unit**0.75) & (abs(rise) <= rises * math.sqrt(unit))
    is_lost = is_noise | equal(run, 0)
    return where(is_lost, 0, rise / where(is_lost, 1, run)), is_lost


def _pair_sizes(pulls: Expr) -> Expr:
    sizes = reduce_max(abs(pulls), (1,))
    return as_row(sizes) + as_column(sizes)


def _across(pulls: Expr, values: Expr, to_values: Expr) -> Expr:
    """A symmetric matrix's gradient in the basis of its vectors, which have the gradient `pulls`.

    Between equal values the usual quotient is 0 / 0. For a function of `V g(values) V.T` its
    limit is `pulls * g' / 2g`, and that ratio is also how the gradients of those values change
    with the diagonal of `pulls`. It is 0 for a function of the subspace alone. Where no one ratio
    fits, the limit cannot be known, and is NaN.
    """
    sizes, even = _pair_sizes(pulls), symmetrized(pulls)
    quotient, is_tied = _quotient(pulls - even, as_row(values) - as_column(values), sizes, values)
    own = diagonal(even)
    steps = as_row(own) - as_column(own)
    signs = where(is_tied & (abs(steps) > sizes * epsilon(pulls) ** 0.75), sign(steps), 0)
    rises = as_row(to_values) - as_column(to_values)
    rise, run = (reduce_sum(signs * x, (2,), keep=True) for x in (rises, steps))
    ratio = rise / where(equal(run, 0), 1, run)
    largest = as_column(reduce_max(abs(values), (1,), keep=True))
    scale = as_column(reduce_max(abs(to_values), (1,), keep=True)) * largest + sizes
    is_unknown = is_tied & (abs(rises - ratio * steps) * largest > scale * epsilon(pulls) ** 0.4)
    is_unknown |= is_tied & equal(largest, 0) & (abs(rises) > 0)
    limit = symmetrized(even * detach(where(is_unknown, math.nan, ratio)))
    return where(on_diagonal(pulls), as_row(to_values), where(is_tied, limit, quotient))


def _eigh_vjp(grads: Sequence[Expr], outputs: Sequence[Expr], a: Expr) -> Expr:
    (values, vectors), (to_values, to_vectors) = outputs, grads
    if is_zero(to_vectors) or not a.size:
        return product(vectors * as_row(to_values), transposed(vectors))
    inner = _across(product(transposed(vectors), to_vectors), values, to_values)
    return product(vectors, inner, transposed(vectors))


def _beyond(vectors: Expr, grad: Expr, pulls: Expr, values: Expr) -> Expr:
    """The part of the gradient of singular vectors that leaves their span, over the values."""
    sizes = reduce_max(abs(grad), (1,), keep=True)
    return _quotient(grad - product(vectors, pulls), as_row(values), sizes, values)[0]


def _svd_vjp(grads: Sequence[Expr], outputs: Sequence[Expr], a: Expr) -> Expr:
    (left, values, right), (to_left, to_values, to_right) = outputs, grads
    if (is_zero(to_left) and is_zero(to_right)) or not a.size:
        return product(left * as_row(to_values), right)
    of_left, of_right = product(transposed(left), to_left), product(right, transposed(to_right))
    apart, sums = of_left - of_right, as_row(values) + as_column(values)
    sizes = _pair_sizes(abs(of_left) + abs(of_right))
    turning, _ = _quotient(apart - symmetrized(apart), sums, sizes, values)
    inner = _across(of_left + of_right, values, to_values) + turning
    if a.shape[2] > a.shape[1]:
        outside = _beyond(transposed(right), transposed(to_right), of_right, values)
        return product(left, product(inner, right) + transposed(outside))
    inside = product(left, inner)
    is_tall = a.shape[1] > a.shape[2]
    return product(inside + _beyond(left, to_left, of_left, values) if is_tall else inside, right)


EIGH = Decomposition("eigh", _eigh, _eigh_vjp, lambda m, n, k: [(k,), (m, k)])
SVD = Decomposition("svd", _svd, _svd_vjp, lambda m, n, k: [(m, k), (k,), (k, n)])
"""The thin `u`, the falling `s` and the `vt` whose product is each matrix."""


def eigh(a: Expr, origin: Origin) -> list[Expr]:
    """The rising eigenvalues of symmetric matrices, and their vectors as columns."""
    if a.size:
        _, is_lopsided = symmetry(a, origin)
        a = or_nan(passed(origin, (Fault.NOT_SYMMETRIC, is_lopsided)), symmetrized(a))
    return EIGH(a, origin.sizes)
