"""Inside an operation's body, tensors hold expressions. These go from names to axes and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from .. import rules
from ..core.expr import HOST, Expr
from ..core.primitives.casts import convert
from ..core.primitives.views import permute, reshape
from ..dims import Dim, listed, name_of
from ..dtypes import DType
from ..errors import SizeError
from ..rules import Dims
from .base import AnyTensor, DimLike, Named, tensor_of
from .layout import Layout


def labelled(expression: Expr, dims: Iterable[DimLike]) -> AnyTensor:
    """An expression with a name for each axis.

    As a body's result it may have any order and dtype: it is brought to those of the rule.
    """
    value: Any = expression
    return tensor_of(Layout(tuple(map(name_of, dims)), expression.spec), value)


def expr(x: object, dtype: type[DType] | None = None, device: str | None = None) -> Expr:
    """The expression in a tensor. A `Number` becomes one of rank 0, given a dtype and device."""
    assert isinstance(x, Named) and isinstance(x._value, Expr), "not inside an operation's body"
    return x._value if dtype is None else convert(x._value, dtype, device or x._value.device)


def axis(x: Named, dim: DimLike) -> int:
    """Where `dim` sits. If it comes with a size, that must be the size that it has there."""
    position = x.dims.index(name_of(dim))
    if isinstance(dim, Dim) and dim != x._layout.shape[position]:
        raise SizeError(
            f"the tensor has {listed(x._layout.shape)}, not {dim!r}. "
            f"Pass the bare name {type(dim)} to accept any size."
        )
    return position


def axes(x: Named, dims: Sequence[object]) -> tuple[int, ...]:
    """Where dims sit that were given one by one or as a tuple. No argument means all of them."""
    return tuple(axis(x, dim) for dim in (rules.spread(dims) if dims else x.dims))


def sizes_of(*operands: object) -> dict[type[Dim], int]:
    """The size of every dim among the operands, which must agree."""
    holders: dict[type[Dim], Layout] = {}
    for layout in (x._layout for x in operands if isinstance(x, Named)):
        for dim in layout.dims:
            first = holders.setdefault(dim, layout)
            if first.sizes[dim] != layout.sizes[dim]:
                stretch = 1 in (first.sizes[dim], layout.sizes[dim])
                raise SizeError(
                    f"{dim} has two sizes, in {listed(first.shape)} and {listed(layout.shape)}. "
                    + (
                        f"Size 1 never stretches: drop the dim with squeeze({dim})."
                        if stretch
                        else "Slice or pad one side, or rename it if the two mean different things."
                    )
                )
    return {dim: int(layout.sizes[dim]) for dim, layout in holders.items()}


def arranged(x: object, dims: Sequence[type[Dim]]) -> Expr:
    """The expression of `x`, ready to broadcast against `dims`, which include all of its own."""
    assert isinstance(x, Named)
    ordered = permute(expr(x), (x.dims.index(dim) for dim in dims if dim in x.dims))
    first = next((i for i, dim in enumerate(dims) if dim in x.dims), len(dims))
    return reshape(ordered, (int(x._layout.sizes.get(dim, 1)) for dim in dims[first:]))


def device_of(*operands: object) -> str:
    """The device of the tensors among the operands."""
    return next((x.device for x in operands if isinstance(x, Named) and x.device != HOST), "cpu")


def token(x: object) -> Any:
    """What a rule sees of an argument."""
    if isinstance(x, Named):
        return x._layout.token
    return tuple(map(token, x)) if isinstance(x, tuple | list) else x


def aligned(*operands: object, dtype: type[DType] | None = None) -> tuple[list[Expr], Dims]:
    """Tensors and `Number`s broadcast by name and promoted (or cast to `dtype`), and their dims."""
    sizes_of(*operands)
    tokens = token(operands)
    dims = rules.broadcast_dims(*rules.dims_of(tokens))
    dtype, device = dtype or rules.promote(*tokens), device_of(*operands)
    return [convert(arranged(x, dims), dtype, device) for x in operands], dims


def floats(x: Named) -> Expr:
    """The expression of `x` in a floating dtype."""
    return expr(x, rules.floating(x._layout.spec.dtype))
