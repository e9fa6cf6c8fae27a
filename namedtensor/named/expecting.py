"""Stating what a tensor is, and putting its dims in a stated order."""

from typing import Annotated

from .. import rules
from ..dtypes import DType
from .base import AnyTensor, DimsLike, Named
from .checks import check, naming_the_call
from .dispatch import operation
from .symbolic import arranged, axis, labelled


class Expecting(Named):
    """A checkpoint for both the run time and the type checker."""

    __slots__ = ()

    def expect(
        self, *dims: DimsLike, dtype: type[DType] | None = None
    ) -> Annotated[AnyTensor, rules.expect]:
        """This very tensor, provided that it has `dims` in this order, and `dtype` if given.

        The type checker then knows them too, so it narrows a tensor of unknown type. A sized dim
        also checks the size, and `dtype` may be a family such as `Floating`.

        >>> nt.zeros(Batch(2), Seq(3)).expect(Batch, Seq(3), dtype=Float32).dims
        (Batch, Seq)
        """
        check(rules.expect, "expect", self, *dims, dtype=dtype)
        for dim in rules.spread(dims):
            if not isinstance(dim, type) and dim != self._layout.sizes[type(dim)]:
                with naming_the_call("expect", *dims):
                    axis(self, dim)
        return self  # type: ignore[return-value]


@operation(name="permute")
def _reordered(self: Named, *dims: rules.Name) -> AnyTensor:
    return labelled(arranged(self, dims), dims)


def reordered(x: AnyTensor, dims: rules.Dims) -> AnyTensor:
    """A new handle on `x` with its dims in this order. Unlike `permute`, it does not cut it."""
    return x.permute(*dims) if x._layout.cut else _reordered(x, *dims)
