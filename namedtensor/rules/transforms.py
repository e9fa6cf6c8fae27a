"""Rules for functions that are mapped, scanned or chained."""

from collections.abc import Callable
from typing import Any

from ..errors import DimError, DTypeError
from .abstract import (
    ANY_DIMS,
    ANY_DTYPE,
    NONE,
    UNKNOWN,
    Callee,
    Layer,
    Many,
    Name,
    Record,
    TensorType,
    Undecidable,
    describe,
    is_variadic,
    leaves,
)
from .arguments import as_dim, is_bare
from .names import require, require_same, unknown, without


def _each(change: Callable[[TensorType], Any], aval: Any, none: object = None) -> Any:
    if aval is None:
        return none
    if isinstance(aval, tuple):
        items = tuple(_each(change, item, none) for item in aval)
        return Record(items, aval.kind) if isinstance(aval, Record) else items
    if isinstance(aval, Many):
        return Many(_each(change, aval.item, none), aval.container)
    return change(aval) if isinstance(aval, TensorType) else aval


def tensors_of(tree: object) -> list[TensorType]:
    """The tensors in containers and records."""
    tensors: list[TensorType] = []
    _each(tensors.append, tree)
    return tensors


def _one_slice(xs: tuple[object, ...], dim: Name) -> Any:
    tensors = tensors_of(xs)
    if any(isinstance(x, Layer) and dim in leaves(x) for x in xs):
        raise Undecidable  # A distribution, whose parameters are sliced too.
    if not tensors:
        raise DimError(f"there is no tensor to work through. Pass one that has {dim}.")
    if not any(dim in x.dims or unknown(x.dims) for x in tensors):
        require(tensors[0], dim, way_out="Work over one of those.")
    if any(dim not in x.dims and any(map(is_variadic, x.dims)) for x in tensors):
        raise Undecidable
    return _each(lambda x: TensorType(x.dtype, without(x.dims, dim)), xs)


def _stacked(results: object, dim: Name) -> Any:
    def stack(y: TensorType) -> TensorType:
        if dim in y.dims and dim is not ANY_DIMS:
            raise DimError(
                f"the function returns {y}, which has {dim} already. Pass the tensor that brought "
                f"it in as an argument, or rename that dim, to Twin[{dim}] for instance."
            )
        return TensorType(y.dtype, (dim, *y.dims))

    return _each(stack, results, NONE)


def vmap(function: object, *xs: object, over: object) -> Any:
    """What `function` gives for the arguments without `over`, with `over` put in front."""
    dim = as_dim(over)
    arguments = _one_slice(xs, dim)
    if not isinstance(function, Callee):
        raise Undecidable
    return _stacked(function(*arguments), dim)


def scan(step: object, carry: object, *xs: object, over: object) -> Any:
    """The type of `carry`, which `step` must keep, and its outputs with `over` put in front."""
    dim, tensors = as_dim(over), tensors_of(xs)
    if not xs and is_bare(over):
        raise DimError(
            f"there is no tensor to work through. Pass one that has {dim}, or a number of steps, "
            f"as in {dim}(8)."
        )
    has_none = not any(dim in x.dims or any(map(is_variadic, x.dims)) for x in tensors)
    arguments = xs if has_none and not is_bare(over) else _one_slice(xs, dim)
    returned = step(carry, *arguments) if isinstance(step, Callee) else UNKNOWN
    if returned is UNKNOWN:
        return carry, None
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise DimError(
            f"the step returns {describe(returned)}, not a pair. "
            "Return (carry, output), with None if there is no output."
        )
    _require_kept(carry, returned[0])
    return carry, _stacked(returned[1], dim)


def _require_kept(before: object, after: object) -> None:
    if isinstance(before, TensorType) and isinstance(after, TensorType):
        require_same(before.dims, after.dims, ("the first carry", "the step's"))
        if before.dtype is not after.dtype and ANY_DTYPE not in (before.dtype, after.dtype):
            raise DTypeError(
                f"the first carry is {before.dtype}, but the step's is {after.dtype}. "
                "Convert one with astype()."
            )
    elif isinstance(before, tuple) and isinstance(after, tuple) and len(before) == len(after):
        for pair in zip(before, after, strict=True):
            _require_kept(*pair)
    elif isinstance(before, Many) and isinstance(after, Many):
        _require_kept(before.item, after.item)
    elif not any(x is UNKNOWN or isinstance(x, Many) for x in (before, after)) and any(
        isinstance(x, TensorType | tuple) for x in (before, after)
    ):
        raise DimError(
            f"the first carry holds {_counted(before)}, but the step's holds {_counted(after)}. "
            "Start from a carry like those that the step returns."
        )


def _counted(aval: object) -> str:
    return f"{len(aval)} items" if isinstance(aval, tuple) else describe(aval)


def chain(layers: Layer, x: object) -> Any:
    """What comes of passing `x` through each of the receiver's type arguments in turn."""
    for layer in layers.args:
        if isinstance(layer, Callee):
            x = layer(x)
        # Any number of one kind, as in `Sequential(*blocks)`, is known if each keeps the type.
        elif not isinstance(layer, Many) or layer.item(x) != x:
            raise Undecidable
    return x
