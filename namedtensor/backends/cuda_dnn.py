"""Convolution and attention through cuDNN's frontend, using only its reproducible engines."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..dtypes import BFloat16, DType, Float16, Float32
from ..errors import DeviceError
from .cuda_driver import Routine, library

_TYPES: dict[type[DType], str] = {Float32: "FLOAT", Float16: "HALF", BFloat16: "BFLOAT16"}


class Strided(NamedTuple):
    """An array's layout, in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Operation(NamedTuple):
    """A method of the frontend's graphs. The arrays are the `operands`, and then the results."""

    method: str
    operands: tuple[str, ...]
    arrays: tuple[tuple[Strided, type[DType]], ...]
    options: tuple[tuple[str, Any], ...]


def convolution(
    dtype: type[DType], given: int, arrays: Sequence[Strided], *steps: tuple[int, ...]
) -> Operation:
    """What gives (image, weight, result)[given], with this stride, padding and dilation."""
    method, *operands = (
        ("conv_dgrad", "filter", "loss"),
        ("conv_wgrad", "image", "loss"),
        ("conv_fprop", "image", "weight"),
    )[given]
    ordered = (*arrays[:given], *arrays[given + 1 :], arrays[given])
    options = tuple(zip(("stride", "padding", "dilation"), steps, strict=True))
    return Operation(method, tuple(operands), tuple((x, dtype) for x in ordered), options)


def attention(dtype: type[DType], arrays: Sequence[Strided], causal: bool) -> Operation:
    """For q, k, v, the result and its statistics, or the gradient if the four of that follow."""
    typed = tuple((x, Float32 if i == 4 else dtype) for i, x in enumerate(arrays))
    options = ("attn_scale", arrays[0].shape[-1] ** -0.5), ("use_causal_mask", causal)
    if len(arrays) == 5:
        return Operation("sdpa", ("q", "k", "v"), typed, (*options, ("generate_stats", True)))
    operands, exactly = ("q", "k", "v", "o", "stats", "dO"), ("use_deterministic_algorithm", True)
    return Operation("sdpa_backward", operands, typed, (*options, exactly))


class Dnn:
    """cuDNN on the current device. Making one raises `DeviceError` if it is not installed."""

    def __init__(self) -> None:
        library("cudnn", "nvidia-cudnn")
        try:
            import cudnn

            self._handle = cudnn.create_handle()
        except (ImportError, RuntimeError) as error:
            raise DeviceError(f"nvidia-cudnn-frontend could not be loaded ({error}).") from None
        self._cudnn = cudnn
        self.graph = functools.lru_cache(1024)(self._graph)

    def _graph(self, operation: Operation, tf32: bool) -> tuple[Any, list[int]] | None:
        """A graph that some engine supports, and the ids of its arrays."""
        cudnn, (method, names, arrays, options) = self._cudnn, operation
        types = [getattr(cudnn.data_type, _TYPES[dtype]) for _, dtype in arrays]
        graph = cudnn.pygraph(
            io_data_type=types[0],
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            handle=self._handle,
        )
        layouts = [(list(x.shape), list(x.strides)) for x, _ in arrays]
        tensors = [graph.tensor(*layouts[i], data_type=types[i]) for i in range(len(names))]
        notes = ["NONDETERMINISTIC", "REDUCED_PRECISION_REDUCTION"] * method.startswith("conv")
        if arrays[0][1] is Float32 and not tf32:
            notes += ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]
        try:
            results = getattr(graph, method)(
                **dict(zip(names, tensors, strict=True), **dict(options))
            )
            tensors += results if isinstance(results, list | tuple) else [results]
            for i in range(len(names), len(arrays)):
                shape, strides = layouts[i]
                tensors[i].set_output(True).set_dim(shape).set_stride(strides)
                tensors[i].set_data_type(types[i])
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes([getattr(cudnn.numerical_note, x) for x in notes])
            graph.check_support()
        except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError):
            return None
        return graph, [tensor.get_uid() for tensor in tensors]

    def routine(self, operation: Operation, tf32: bool) -> Routine:
        """The first engine that the library's heuristics suggest."""
        found = self.graph(operation, tf32) or self.graph(operation, False)
        if found is None:
            raise DeviceError(
                f"cuDNN refuses {operation.method} for arrays stored as these are. "
                "Call contiguous() on them first."
            )
        (graph, ids), handle, set_stream = found, self._handle, self._cudnn.set_stream
        graph.build_plans()

        def queue(pointers: Sequence[int], stream: int) -> None:
            set_stream(handle, stream)
            graph.execute(dict(zip(ids, pointers, strict=False)), pointers[-1], handle=handle)

        return Routine(queue, graph.get_workspace_size())
