"""A contraction as one strided batch of matrix products, copying an operand only if it must.

They go through cuBLASLt, which unlike CuPy's products takes any strides and can be captured.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from ...core.ir import Expr, Shape
from ...core.primitives.casts import CAST
from ...core.primitives.pointwise import add
from ...dtypes import HALVES, BFloat16, DType, Float16, Float32, Float64, Floating
from ...errors import DeviceError
from ..ir.index import identity
from ..ir.scalar import RESULT, Address, Term, term
from ..ir.schedule import Call, FusedKernel, View
from .driver import Routine, library

# The values of cuBLASLt's enumerations.
_TYPES: dict[type[DType], int] = {Float32: 0, Float64: 1, Float16: 2, BFloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_TRANSPOSE_A, _BATCH_COUNT, _BATCH_STRIDE = 3, 5, 6
_MOST_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENT_A, _IN_COMPUTE_TYPE = 1, 3, 5, 2
_EPILOGUE, _BIAS_POINTER, _ADD_BIAS = 7, 8, 4
_ALLOCATION_FAILED = 3

_WORKSPACE_BYTES = 32 << 20


class StridedMatrices(NamedTuple):
    """A strided batch, in which `down` or `across` is 1. `alignment` is in bytes."""

    count: int  # type: ignore[assignment]
    rows: int
    columns: int
    between: int
    down: int
    across: int
    alignment: int

    def transposed(self) -> StridedMatrices:
        """The same memory."""
        return self._replace(
            rows=self.columns, columns=self.rows, down=self.across, across=self.down
        )


class Gemm(NamedTuple):
    """`result = left @ right`. Half precision is accumulated in Float32.

    If it is `biased`, a fourth array is added along the axis of the result that has stride 1.
    """

    dtype: type[DType]
    left: StridedMatrices
    right: StridedMatrices
    result: StridedMatrices
    biased: bool = False


class _Choice(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("rest", c_int * 6))


class Blas:
    """cuBLASLt on the current device."""

    def __init__(self) -> None:
        self._library = library("cublasLt", "nvidia-cublas")
        self._handle = c_void_p()
        self._call("Create", byref(self._handle))

    def _call(self, name: str, *arguments: object) -> None:
        _check(getattr(self._library, f"cublasLt{name}")(*arguments), name)

    def _made(self, kind: str, arguments: Sequence[Any], attributes: dict[int, Any]) -> c_void_p:
        made = c_void_p()
        self._call(f"{kind}Create", byref(made), *arguments)
        destroy = getattr(self._library, f"cublasLt{kind}Destroy")
        weakref.finalize(made, destroy, c_void_p(made.value)).atexit = False
        for attribute, value in attributes.items():
            size = c_size_t(ctypes.sizeof(value))
            self._call(f"{kind}SetAttribute", made, attribute, byref(value), size)
        return made

    def _spec(self, x: StridedMatrices, dtype: type[DType]) -> c_void_p:
        x = x if x.down == 1 else x.transposed()
        shape = _TYPES[dtype], c_uint64(x.rows), c_uint64(x.columns), c_int64(x.across)
        batch = {_BATCH_COUNT: c_int(x.count), _BATCH_STRIDE: c_int64(x.between)}
        return self._made("MatrixLayout", shape, batch)

    def routine(self, product: Gemm, tf32: bool) -> Routine:
        """The library's first choice. Timing others would let results differ between processes."""
        dtype, a, b, out, biased = product
        first, second = 0, 1
        if out.down != 1:  # Its results are column-major, so ask for the transpose.
            a, b, out, first, second = b.transposed(), a.transposed(), out.transposed(), 1, 0
        compute = _COMPUTE_TF32 if tf32 and dtype is Float32 else _COMPUTE_32F
        types = (_COMPUTE_64F, _TYPES[Float64]) if dtype is Float64 else (compute, _TYPES[Float32])
        turned = {_TRANSPOSE_A + i: c_int(x.down != 1) for i, x in enumerate((a, b))}
        bias = c_void_p(16)  # Until the first call, only its alignment matters.
        adding: dict[int, Any] = {_EPILOGUE: c_int(_ADD_BIAS), _BIAS_POINTER: bias}
        operation = self._made("MatmulDesc", types, turned | adding if biased else turned)
        limits = {_ALIGNMENT_A + i: c_int(x.alignment) for i, x in enumerate((a, b, out, out))}
        wishes: dict[int, Any] = {_MOST_WORKSPACE: c_uint64(_WORKSPACE_BYTES)}
        if dtype in HALVES:
            wishes[_REDUCTION_SCHEMES] = c_int(_IN_COMPUTE_TYPE)
        preference = self._made("MatmulPreference", (), limits | wishes)
        left, right, result = (self._spec(x, dtype) for x in (a, b, out))
        choice, found, handle = _Choice(), c_int(), self._handle
        asked = handle, operation, left, right, result, result, preference
        self._library.cublasLtMatmulAlgoGetHeuristic(*asked, 1, byref(choice), byref(found))
        if not found:
            raise DeviceError(
                f"cuBLASLt has no product of {a.rows} x {a.columns} by {b.rows} x {b.columns} "
                f"matrices of {dtype} on this GPU. Convert them with astype(Float32)."
            )
        one, zero = (byref((c_double if dtype is Float64 else c_float)(x)) for x in (1, 0))
        x, y, z, scratch, on = (c_void_p() for _ in range(5))
        arguments = (handle, operation, one, x, left, y, right, zero, z, result, z, result)
        all_arguments = (*arguments, byref(choice), scratch, c_size_t(choice.workspace), on)
        multiply, change = (
            self._library.cublasLtMatmul,
            self._library.cublasLtMatmulDescSetAttribute,
        )
        new_bias = operation, _BIAS_POINTER, byref(bias), c_size_t(ctypes.sizeof(bias))

        def queue(pointers: Sequence[int], stream: int) -> None:
            x.value, y.value = pointers[first], pointers[second]
            z.value, scratch.value, on.value = pointers[2], pointers[-1], stream
            if biased:
                bias.value = pointers[3]
                _check(change(*new_bias), "MatmulDescSetAttribute")
            if status := multiply(*all_arguments):
                _check(status, "Matmul")

        return Routine(queue, choice.workspace)


def _check(status: int, name: str) -> None:
    if status == _ALLOCATION_FAILED:
        raise MemoryError(f"the GPU ran out of memory in cublasLt{name}.")
    if status:
        raise RuntimeError(f"cublasLt{name} failed with status {status}.")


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
