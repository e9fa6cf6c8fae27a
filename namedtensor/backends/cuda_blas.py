"""Matrix products through cuBLASLt, which unlike CuPy's take any strides and can be captured."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from ..dtypes import HALVES, BFloat16, DType, Float16, Float32, Float64
from ..errors import DeviceError
from .cuda_driver import Routine, library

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
