"""Reading single tensors from any safetensors file."""

import os
from typing import Annotated, Any, NoReturn, Self

from .. import rules
from ..dims import name_of
from ..dtypes import DType
from ..errors import CheckpointError, DTypeError
from ..named.base import AnyTensor, DimLike
from ..named.checks import check, naming_the_call
from ..named.importing import as_array, named_array, require_fit
from ..named.loading import CheckpointDimError, order_of
from ..rules import storage
from .files import File, Path


class Checkpoint:
    """Any safetensors file, opened lazily: a tensor is read only when it is asked for.

    It holds the file open until `close()`, or the end of a `with` block. If the file is
    overwritten in place meanwhile, reading raises `CheckpointError`.
    """

    def __init__(self, path: Path) -> None:
        self._name = f"Checkpoint({os.fspath(path)!r})"
        self._file = File(self._name, path)
        self._sources = self._file.sources

    def close(self) -> None:
        """Let go of the file. The tensors that were read stay valid."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def keys(self) -> list[str]:
        """The keys of the tensors, sorted."""
        return sorted(self._sources)

    def __contains__(self, key: object) -> bool:
        return key in self._sources

    def tensor(
        self,
        key: str,
        *dims: DimLike,
        dtype: type[DType] | None = None,
        device: str = "cpu",
        by_position: bool = False,
    ) -> Annotated[AnyTensor, storage.stored]:
        """Read one tensor with these dims, converted to `dtype` if one is given.

        A sized dim also checks the size. If the file names the axes, they are aligned by name,
        and `by_position` lets you give them other names.
        """
        check(storage.stored, "tensor", None, key, *dims, dtype=dtype)
        wanted = rules.spread(dims)
        with naming_the_call("tensor", *dims):
            source = self._sources.get(key)
            if source is None:
                import difflib

                close = difflib.get_close_matches(str(key), self._sources)
                way_out = f"The closest are {close}." if close else "keys() lists those it has."
                raise CheckpointError(f"{self._name} has no {key!r}. {way_out}")
            if isinstance(source.dtype, str):
                raise DTypeError(f"{key} is {source.dtype}, which we lack. Convert the file first.")
            try:
                order = order_of(source, list(map(name_of, wanted)), by_position or not source.dims)
            except CheckpointDimError as error:
                way_out = "Give one dim for each axis, and by_position=True to rename them."
                raise CheckpointDimError(f"{key} {error}. {way_out}") from None
            require_fit([source.shape[axis] for axis in order], wanted)
            values: Any = source.read()
            return named_array(as_array(values.transpose(order), dtype, device, copy=False), wanted)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self._name} holds an open file. Send the path, and open it there.")

    def __repr__(self) -> str:
        lines = [self._name]
        for key, (dims, shape, dtype, _) in sorted(self._sources.items()):
            axes = map(str, shape) if dims is None else map("{}({})".format, dims, shape)
            lines.append(f"  {key}: {dtype}[{', '.join(axes)}]")
        return "\n".join(lines)
