"""Loading values into tensors that already exist: aligned by name, and all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends import backend_for, dtype_of, numpy_dtype
from ..compiler.recording.interrupts import Uninterrupted
from ..core.values import Value, rebind, value_of
from ..core.writing import claimed
from ..dims import full_name, listed
from ..dtypes import DType, Float64, Floating
from ..errors import CheckpointError, DimError, DTypeError, NamedTensorError, SizeError
from .base import AnyTensor, Named
from .importing import host_array


class Source(NamedTuple):
    """Values on offer, described before they are read."""

    dims: Sequence[object] | None
    """Dims, or the bare names that a file has for them, or None if the axes have no names."""
    shape: tuple[int, ...]
    dtype: type[DType] | str
    """A description, if it is not one of ours."""
    read: Callable[[], AnyTensor | np.ndarray[Any, Any]]
    """An array that it returns is a fresh one."""


class CheckpointDimError(CheckpointError, DimError):
    """All that is wrong is in names."""


class CheckpointSizeError(CheckpointError, SizeError):
    """All that is wrong is in sizes."""


class CheckpointDTypeError(CheckpointError, DTypeError):
    """All that is wrong is in dtypes."""


def offered(value: Any) -> Source:
    """A tensor, or anything that NumPy takes for an array, as a source."""
    if isinstance(value, Named):
        tensor: Any = value
        return Source(tensor.dims, tensor._layout.spec.shape, tensor.dtype, tensor.detach)
    array = host_array(value, Float64)
    try:
        return Source(None, array.shape, dtype_of(array.dtype), array.copy)
    except DTypeError:
        return Source(None, array.shape, f"a {type(value).__name__} of {array.dtype}", array.copy)


def stored_names(dims: Sequence[type]) -> list[str]:
    """What a file calls these dims: their bare names, with the module where two are alike."""
    bare = [dim.__name__ for dim in dims]
    return [full_name(dim) if bare.count(dim.__name__) > 1 else dim.__name__ for dim in dims]


def order_of(source: Source, dims: Sequence[type], by_position: bool) -> Sequence[int]:
    """For each of `dims`, the source's axis."""
    if source.dims is not None:
        bare = any(isinstance(dim, str) for dim in source.dims)
        found = list(source.dims)
        wanted: list[object] = [*(stored_names(dims) if bare else dims)]
        if found == wanted:
            return range(len(dims))
        if len(found) == len(set(found)) == len(wanted) and set(found) == set(wanted):
            return [found.index(dim) for dim in wanted]
        if not by_position:
            raise CheckpointDimError(f"has dims [{', '.join(map(str, found))}], not {listed(dims)}")
    elif source.shape and not by_position:
        raise CheckpointDimError(
            f"has no dim names. If its axes are {listed(dims)} in that order, pass by_position=True"
        )
    if len(source.shape) != len(dims):
        raise CheckpointDimError(f"has shape {source.shape}, which is not {listed(dims)}")
    return range(len(dims))


def _fit(source: Source, target: AnyTensor, by_position: bool) -> list[NamedTensorError]:
    """All that keeps a source from being loaded into a tensor."""
    problems: list[NamedTensorError] = []
    try:
        shape = [source.shape[axis] for axis in order_of(source, target.dims, by_position)]
        if tuple(shape) != target._layout.spec.shape:
            found = listed(dim(size) for dim, size in zip(target.dims, shape, strict=True))
            problems.append(CheckpointSizeError(f"has {found}, not {listed(target.shape)}"))
    except CheckpointDimError as error:
        problems.append(error)
    have, want = source.dtype, target.dtype
    if have is not want:
        if isinstance(have, str) or not (issubclass(have, Floating) and issubclass(want, Floating)):
            problems.append(CheckpointDTypeError(f"is {have}, not {want}"))
        elif have.bits >= want.bits:
            way_out = f"Load it into {have} tensors, and call astype({want}) afterwards"
            problems.append(CheckpointDTypeError(f"is {have}, which {want} would round. {way_out}"))
    return problems


def _value(source: Source, target: AnyTensor, by_position: bool) -> Value:
    """The source's values in the target's layout, row-major."""
    data, order = source.read(), order_of(source, target.dims, by_position)
    if isinstance(data, np.ndarray):
        array = np.asarray(data.transpose(order), numpy_dtype(target._layout.spec.dtype), order="C")
        return value_of(backend_for(target.device).upload(array))
    ordered: Any = data.permute(*[data.dims[axis] for axis in order]) if order else data
    value: Value = ordered.astype(target.dtype).to(target.device).clone()._value
    return value


def _same_bits(a: Value, b: Value, device: str) -> bool:
    first, second = (backend_for(device).download(x.data).reshape(-1) for x in (a, b))
    return np.array_equal(first.view(np.uint8), second.view(np.uint8))


def load(
    call: str,
    targets: Mapping[str, AnyTensor],
    sources: Mapping[str, Source],
    by_position: bool,
    other_problems: Sequence[tuple[str, NamedTensorError]] = (),
) -> None:
    """Give each target the values under its key, or raise one error that lists every mismatch.

    A tensor that is a target under several keys needs only one of them.
    """
    problems = list(other_problems)
    served = {id(target) for key, target in targets.items() if key in sources}
    for key, target in targets.items():
        if key in sources:
            problems += [(key, problem) for problem in _fit(sources[key], target, by_position)]
        elif id(target) not in served:
            problems.append((key, CheckpointError("is missing")))
    problems += [(key, CheckpointError("is not expected")) for key in sources if key not in targets]
    _refuse(call, problems)
    loaded: dict[int, tuple[str, Value]] = {}
    for key in filter(sources.__contains__, targets):
        target = targets[key]
        value = _value(sources[key], target, by_position)
        first, held = loaded.setdefault(id(target), (key, value))
        if first != key and not _same_bits(held, value, target.device):
            differs = f"differs from {first}, but the two are one shared tensor here"
            problems.append((key, CheckpointError(differs)))
    _refuse(call, problems)
    with claimed([targets[key] for key, _ in loaded.values()]), Uninterrupted():
        for key, value in loaded.values():
            rebind(targets[key], value)


def _refuse(call: str, problems: Sequence[tuple[str, NamedTensorError]]) -> None:
    if problems:
        kinds = {type(problem) for _, problem in problems}
        lines = "".join(f"\n  {key} {problem}." for key, problem in problems)
        raise (kinds.pop() if len(kinds) == 1 else CheckpointError)(
            f"{call}: the saved state does not fit, so nothing was changed. Build the objects as "
            f"they were when it was saved, or adapt it key by key.{lines}"
        )
