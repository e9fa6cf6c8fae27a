"""Primitives that read or write part of an array: windows, and elements picked by index."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...backends import Array, Backend
from ...dtypes import Int64
from ..ir import ArraySpec, Expr, Kernel, Primitive
from .casts import narrow, widen
from .creation import full, iota, is_zero
from .pointwise import broadcast_shape, equal, where
from .views import PERMUTE, inverse, permute, reshape


class Window(NamedTuple):
    """`size` positions along an axis, from `start`. The caller keeps them in range.

    A start may be a Python int that is an input of the graph, so that one plan serves every
    position. In an expression's params it is then None, and the start is a trailing operand.
    """

    start: int | Expr | None
    size: int
    step: int = 1


def _slice(start: int, size: int, step: int) -> slice:
    stop = start + size * step
    return slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)


def _key_maker(windows: Sequence[Window]) -> Callable[[Sequence[int]], tuple[object, ...]]:
    fixed = [_slice(s, n, step) if isinstance(s, int) else slice(0) for s, n, step in windows]
    moving = [(axis, n, step) for axis, (s, n, step) in enumerate(windows) if s is None]

    def key(starts: Sequence[int]) -> tuple[object, ...]:
        slices = fixed.copy()
        for i, (axis, size, step) in enumerate(moving):
            slices[axis] = _slice(starts[i], size, step)
        return (*slices, ...)

    if not moving:
        constant = key(())
        return lambda starts: constant
    (axis, size, step), *others = moving
    if others or step != 1:
        return key
    before, after = tuple(fixed[:axis]), tuple(fixed[axis + 1 :])
    return lambda starts: (*before, slice(starts[0], starts[0] + size), *after)


def _read(backend: Backend, expr: Expr) -> Kernel:
    key = _key_maker(expr.params)
    return lambda x, *starts: x[key(starts)]


def _write(backend: Backend, expr: Expr) -> Kernel:
    windows, add = expr.params
    key = _key_maker(windows)

    def write(base: Array, values: Array, *starts: int) -> Array:
        if add:
            part = base[key(starts)]
            part += values
        else:
            base[key(starts)] = values
        return base

    return write


def _read_vjp(grad: Expr, out: Expr, x: Expr, *starts: Expr) -> Expr:
    return Expr(UPDATE, (full(0, x.spec), grad, *starts), (out.params, True), *x.spec)


def _write_vjp(grad: Expr, out: Expr, _: Expr, values: Expr, *starts: Expr) -> tuple[Expr, Expr]:
    windows, add = out.params
    shape = tuple(window.size for window in windows)
    part = Expr(SLICE, (grad, *starts), windows, shape, grad.dtype, grad.device)
    zero = full(0, ArraySpec((), grad.dtype, grad.device))
    return grad if add else out.with_operands((grad, zero, *starts)), part


SLICE = Primitive("slice", _read, _read_vjp, view=True)
"""operands: the array, then the starts that are inputs. params: a window for each axis."""

UPDATE = Primitive("update", _write, _write_vjp, in_place=True)
"""operands: the base, values that broadcast to the window, starts. params: windows, add."""


def _spelt_out(x: Expr, windows: Mapping[int, Window]) -> tuple[tuple[Window, ...], list[Expr]]:
    every = [windows.get(axis, Window(0, size)) for axis, size in enumerate(x.shape)]
    starts = [window.start for window in every if isinstance(window.start, Expr)]
    return tuple(w._replace(start=None) if isinstance(w.start, Expr) else w for w in every), starts


def window(x: Expr, windows: Mapping[int, Window]) -> Expr:
    """The part of `x` inside a window on each of some axes."""
    params, starts = _spelt_out(x, windows)
    if params == _spelt_out(x, {})[0]:
        return x
    return Expr(SLICE, (x, *starts), params, tuple(w.size for w in params), x.dtype, x.device)


def update(base: Expr, windows: Mapping[int, Window], values: Expr, add: bool = False) -> Expr:
    """`base` with `values` written to a window, or added to it."""
    assert base.dtype is values.dtype, (base, values)
    params, starts = _spelt_out(base, windows)
    return Expr(UPDATE, (base, values, *starts), (params, add), *base.spec)


def _gather(backend: Backend, expr: Expr) -> Kernel:
    return _take if len(expr.operands) == 2 else _pick


def _take(x: Array, index: Array) -> Array:
    # `take` is quicker, but would first copy the whole of a table that is not row-major.
    if x.flags.c_contiguous:
        return x.take(index, 0)
    return x.T.take(index.T, -1).T if x.flags.f_contiguous else _pick(x, index)


def _pick(x: Array, *indices: Array) -> Array:
    # NumPy reads 0-d indices as integers, and answers those with a view.
    return x[indices] if any(index.ndim for index in indices) else x[indices].copy()


def _scatter(backend: Backend, expr: Expr) -> Kernel:
    def run(base: Array, values: Array, *indices: Array) -> Array:
        backend.scatter(base, indices, values, *expr.params)
        return base

    return run


def _scatter_vjp(
    grad: Expr, out: Expr, base: Expr, values: Expr, *indices: Expr
) -> tuple[Expr, Expr]:
    picked = gather(grad, indices)
    if out.params[0]:
        return grad, picked
    # Of the values written to one place, only the last reaches the result.
    turn = iota(broadcast_shape(*indices), grad.device)
    places = full(0, ArraySpec(base.shape[: len(indices)], Int64, grad.device))
    last = equal(gather(scatter(places, indices, turn), indices), turn)
    last = reshape(last, last.shape + (1,) * (base.rank - len(indices)))
    zero = full(0, ArraySpec((), grad.dtype, grad.device))
    return scatter(grad, indices, zero), where(last, picked, 0)


GATHER = Primitive(
    "gather",
    _gather,
    lambda grad, out, x, *indices: scatter(full(0, x.spec), indices, grad, add=True),
)
"""operands: the array, then an Int64 index for each leading axis. It is NumPy's `x[i, j]`."""

SCATTER = Primitive("scatter", _scatter, _scatter_vjp, in_place=True)
"""operands: the base, values that broadcast to what `gather` would give, indices. params: add."""


def gather(x: Expr, indices: Sequence[Expr]) -> Expr:
    """`x[*indices]`. No kernel checks the range: a user's index needs `bounds_checked`."""
    assert all(index.dtype is Int64 for index in indices), indices
    shape = broadcast_shape(*indices) + x.shape[len(indices) :]
    return Expr(GATHER, (x, *indices), (), shape, x.dtype, x.device)


def scatter(base: Expr, indices: Sequence[Expr], values: Expr, add: bool = False) -> Expr:
    """`base` after `base[*indices] = values` (the last repeat wins), or `+=` (repeats add up)."""
    assert base.dtype is values.dtype, (base, values)
    dtype = base.dtype
    if add:
        base = full(0, widen(base).spec) if is_zero(base) else widen(base)
        values = widen(values)
    return narrow(Expr(SCATTER, (base, values, *indices), (add,), *base.spec), dtype)


def added_into(running: Expr, sparse: Expr) -> Expr | None:
    """`running + sparse` as a write into `running`, if `sparse` is a few values among zeros.

    This is what makes the gradient of indexing each row in a loop cost one row each.
    """
    if sparse.primitive is PERMUTE:
        inner = added_into(permute(running, inverse(sparse.params)), sparse.operands[0])
        return None if inner is None else permute(inner, sparse.params)
    if sparse.primitive.in_place and sparse.params[-1] and is_zero(sparse.operands[0]):
        return sparse.with_operands((running, *sparse.operands[1:]))
    return None


def _roll(backend: Backend, expr: Expr) -> Kernel:
    (axis,), xp = expr.params, backend.xp
    size = expr.shape[axis]

    def by_copying(x: Array, shift: Array) -> Array:
        rolled, cut = np.empty_like(x), int(shift) % size
        source, target = x.swapaxes(0, axis), rolled.swapaxes(0, axis)
        target[cut:], target[:cut] = source[: size - cut], source[size - cut :]
        return rolled

    def without_reading(x: Array, shift: Array) -> Array:
        return x.take((xp.arange(size) - shift % size) % size, axis)

    return by_copying if expr.device == "cpu" else without_reading


ROLL = Primitive("roll", _roll, lambda grad, out, x, shift: roll(grad, out.params[0], -shift))
"""operands: the array, and an Int64 shift of rank 0. params: the axis."""


def roll(x: Expr, axis: int, shift: Expr) -> Expr:
    """`x` moved `shift` places on along `axis`, wrapping round. A gather is four times slower."""
    return Expr(ROLL, (x, shift), (axis,), *x.spec) if x.size else x
