"""Rules for products that sum over dims, and the fixes that their errors suggest."""

from collections.abc import Callable

from ..dims import lineage, listed, twin
from ..errors import DimError, DTypeError
from .abstract import ANY_DIMS, ANY_DTYPE, UNKNOWN, Dims, Many, TensorType, describe, is_variadic
from .arguments import as_dims, as_operand, as_tensor
from .arithmetic import aligned, arithmetic, divide, multiply
from .comparison import bitwise, compare
from .names import (
    distinct,
    ends_in_pair,
    joined,
    merge,
    named_dims,
    related,
    require,
    require_same,
    spelled,
    unknown,
    without,
)
from .promotion import promote, require_numeric, require_storable
from .reductions import average
from .shape import broadcast


def contracted(dims: Dims, *operands: TensorType) -> TensorType:
    """A product with `dims`. A Bool operand is a mask, so some other one must be a number."""
    result = TensorType(promote(*operands), dims)
    require_numeric(result)
    return result


def dot(a: object, b: object, *, over: object) -> TensorType:
    """The remaining dims of `a`, then the new ones of `b`. Both have every dim in `over`."""
    left, right, summed = as_tensor(a), as_tensor(b), as_dims(over)
    for subject, name, operand, other in (
        ("the left", "a", left, right),
        ("the right", "b", right, left),
    ):
        for dim in summed:
            # Summing over the twin that both have would give the transposed product.
            found = [each for each in operand.dims if related(each, dim)]
            if dim in other.dims and len(found) == 1 and found[0] not in summed:
                raise DimError(
                    f"{subject} has {operand}. To contract {found[0]} with {dim}, "
                    f"pass {name}.rename({found[0]}, {dim})."
                )
        require(operand, *summed, subject=subject, way_out="Contract dims that both have.")
    return contracted(without(merge(left.dims, right.dims), *summed), left, right)


def einsum(*xs: object, to: object) -> TensorType:
    """The dims in `to`. Every other dim is summed, and so must be in two operands or more."""
    operands, kept = tuple(map(as_tensor, xs)), as_dims(to)
    if not operands:
        raise DimError("there is nothing to multiply. Pass the tensors one by one.")
    everything = tuple(dim for operand in operands for dim in operand.dims)
    if not unknown(everything, kept):
        if absent := without(kept, *everything):
            found = ", ".join(listed(operand.dims) for operand in operands)
            raise DimError(f"no operand has {joined(absent)}: they have {found}. Keep only those.")
        if lone := [dim for dim in without(everything, *kept) if everything.count(dim) == 1]:
            way_out = f"Add it to `to`, or call sum({spelled(lone)}) first."
            if any(related(dim, other) for dim in lone for other in without(everything, dim)):
                way_out += " For a matrix product over a dim and its twin, use @."
            raise DimError(
                f"only one operand has {joined(lone)}, which would be summed silently. {way_out}"
            )
    return contracted(kept, *operands)


def as_matrix(dims: Dims) -> Dims:
    """`dims`, with a twin for the last if it has the name of the one before."""
    return (*dims[:-1], twin(dims[-1])) if len(dims) > 1 and dims[-1] is dims[-2] else dims


def is_backward(dims: Dims) -> bool:
    """Whether `dims` end in `[Twin[D], D]`, which `+` aligns as the transpose of what `@` sees."""
    named = named_dims(dims)
    return len(named) > 1 and named[-1] in lineage(named[-2])[1:]


def matmul(a: object, b: object) -> TensorType:
    """`a` with its last dim replaced by the last of `b`, or dropped if `b` is a vector.

    A dim contracts with its twin too, and a result that would end in `[D, D]` has `[D, Twin[D]]`.
    Nothing else is renamed, so `[D] @ [D, E]` is `[E]` even if the variable `E` is `Twin[D]`.
    """
    left, right = as_tensor(a), as_tensor(b)
    if unknown(left.dims, right.dims):
        return contracted((ANY_DIMS,), left, right)
    if not left.dims or not right.dims:
        raise DimError(f"cannot contract {left} with {right}, as one has no dims. Use * instead.")
    if fault := _fault(left.dims, right.dims):
        found, way_out = fault
        raise DimError(f"{found}. {way_out(left.dims, right.dims)}")
    return contracted(as_matrix(_remaining(left.dims, right.dims)), left, right)


def _remaining(left: Dims, right: Dims) -> Dims:
    return left[:-1] + right[-2:][1:]


def _fault(left: Dims, right: Dims) -> tuple[str, Callable[[Dims, Dims], str]] | None:
    """What is wrong with a product, and how to word a fix. A fix is first tried here itself."""
    for side, ends in (("left", left[-1:]), ("right", right[-2:])):
        for variadic in filter(is_variadic, ends):
            found = f"cannot tell which dim the {side} contracts, as that depends on {variadic}"
            return found, lambda *_: "Name it in the annotation, or use nt.dot(a, b, over=...)."
    inner, wanted, call = left[-1], right[-2:][0], f"{listed(left)} @ {listed(right)}"
    if not related(inner, wanted):
        found = f"the left ends in {inner}, but the right contracts {wanted}: {call}"
        return found, _way_to_contract
    if extra := without(right[:-2], *left[:-1]):
        return f"the right leads with {joined(extra)}, which the left lacks: {call}", _way_to_batch
    dims = as_matrix(_remaining(left, right))
    is_by_name = inner is wanted and dims == _remaining(left, right)
    if not is_by_name and (is_backward(left) or is_backward(right)):
        found = f"a twin comes before its dim in {call}, so names and places differ on the rows"
        return found, _way_to_reorder
    if dims and dims[-1] in dims[:-1]:
        way_out = f"Rename it in b, to {twin(dims[-1])} for instance, or batch over it with nt.dot."
        return f"{dims[-1]} comes twice in {listed(dims)}", lambda *_: way_out
    if is_backward(dims):
        found = f"{call} would give {listed(dims)}, which + would align as the transpose"
        return found, _way_to_rename
    return None


def _way_to_contract(left: Dims, right: Dims) -> str:
    products = {"a @ b.mT": (left, _flipped(right)), "a.mT @ b": (_flipped(left), right)}
    if fixes := [code for code, operands in products.items() if not _fault(*operands)]:
        return f"Use {', or '.join(fixes)}."
    # Where an operand has a dim and its twin, `dot` might take the wrong one.
    inner, wanted = left[-1], right[-2:][0]
    if len(found := [dim for dim in right if related(dim, inner)]) == 1:
        b = "b" if inner in right else f"b.rename({found[0]}, {inner})"
        return f"Use nt.dot(a, {b}, over={inner})."
    if [dim for dim in left if related(dim, wanted)] == [wanted]:
        return f"Use nt.dot(a, b, over={wanted})."
    return "Check the operands, or rename one of these dims if they mean the same."


def _flipped(dims: Dims) -> Dims:
    return dims[:-2] + dims[-2:][::-1]


def _way_to_batch(left: Dims, right: Dims) -> str:
    extra = without(right[:-2], *left[:-1])
    if left[-1] in extra or any(map(is_variadic, extra)) or _fault(extra + left, right):
        return "Give the left those dims too, or name what to contract with nt.dot."
    return f"Use a.expand({', '.join(f'b.size({dim})' for dim in extra)}) @ b."


def _way_to_reorder(left: Dims, right: Dims) -> str:
    if _fault(*(_flipped(dims) if is_backward(dims) else dims for dims in (left, right))):
        return "A square matrix is [D, Twin[D]]: reorder it with swap_dims."
    a, b = (
        f"{name}.swap_dims({dims[-2]}, {dims[-1]})" if is_backward(dims) else name
        for name, dims in (("a", left), ("b", right))
    )
    return f"Use {a} @ {b}."


def _way_to_rename(left: Dims, right: Dims) -> str:
    row, column = named_dims(_remaining(left, right))[-2:]
    renamed = tuple({row: column, column: row}.get(dim, dim) for dim in left)
    if column is left[-1] or _fault(renamed, right):
        return f"Rename {row} to another dim."
    return f"Use a.{'swap_dims' if column in left else 'rename'}({row}, {column}) @ b."


def matmul_into(a: object, b: object, out: object = None) -> TensorType:
    """As `matmul`, or the type of `out`, which has the product's dims and can store it."""
    product = matmul(a, b)
    if out is None:
        return product
    require_same(product.dims, as_tensor(out).dims, ("the product", "`out`"))
    require_storable(product, as_tensor(out))
    return as_tensor(out)


def outer(a: object, b: object) -> TensorType:
    """The dims of `a`, then those of `b`, with none in common. Two vectors are named as by `@`."""
    left, right = as_tensor(a), as_tensor(b)
    dims = left.dims + right.dims
    if len(named_dims(left.dims)) == len(named_dims(right.dims)) == 1 and not unknown(dims):
        if is_backward(dims):
            row, column = named_dims(dims)
            raise DimError(
                f"the result would have {listed(dims)}, with the twin first, which + would align "
                f"as the transpose. Use nt.outer(a.rename({row}, {column}), b)."
            )
        dims = as_matrix(dims) if len(dims) == 2 else dims
    way_out = "Rename it in b, to Twin[{dim}] for instance, or keep it with nt.broadcast."
    return TensorType(promote(left, right), distinct(dims, way_out))


_BINARY: dict[object, Callable[[object, object], TensorType]] = {
    **dict.fromkeys(("+", "-", "//", "%", "**"), arithmetic),
    **{"*": multiply, "/": divide},
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), compare),
    **dict.fromkeys(("&", "|", "^"), bitwise),
}


def pairwise(a: object, symbol: object, b: object) -> TensorType:
    """The rule of the operator, on operands with the dims of `a` and then the new ones of `b`."""
    left, right = as_tensor(a), as_tensor(b)
    named = named_dims(left.dims)
    if left.dims and set(left.dims) == set(right.dims) and not unknown(left.dims):
        example = f", as in b.rename({named[0]}, {twin(named[0])})" if named else ""
        raise DimError(
            f"both have {listed(left.dims)}, so there are no pairs to form. "
            f"Rename a dim of b{example}."
        )
    left, right = broadcast(left, right)
    if symbol is UNKNOWN:
        return TensorType(ANY_DTYPE, left.dims)
    if symbol not in _BINARY:
        raise DTypeError(
            f"expected one of {' '.join(map(str, _BINARY))} in a string, but got "
            f"{describe(symbol)}. For a function, write f(*nt.broadcast(a, b))."
        )
    return _BINARY[symbol](left, right)


def cdist(a: object, b: object, *, over: object) -> TensorType:
    """As `dot`, in the dtype of a mean."""
    require_numeric(as_tensor(a), as_tensor(b))
    return average(dot(a, b, over=over), ())


def as_input(weight: Dims, x: Dims) -> Dims:
    """The dims of `x`, with the weight's last in place of the one that it contracts."""
    found = [dim for dim in x if related(dim, weight[-1])]
    if len(found) > 1 and ends_in_pair(named_dims(weight)):
        raise DimError(
            f"a weight has {listed(weight)} and its input {listed(x)}, so their rows would be "
            "paired up, not multiplied. Use bias + w @ x."
        )
    return tuple(weight[-1] if [dim] == found else dim for dim in x)


def _term(pair: object) -> TensorType:
    if pair is UNKNOWN or isinstance(pair, Many):
        return as_tensor(UNKNOWN)
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise DimError(f"expected a weight and an input, but got {describe(pair)}. Pass (w, x).")
    weight, x = map(as_tensor, pair)
    if not weight.dims:
        raise DimError("a weight has no dims to contract. Use * instead.")
    if unknown(weight.dims):
        return TensorType(promote(weight, x), (ANY_DIMS,))
    if is_variadic(weight.dims[-1]):
        raise DimError(
            f"cannot tell which dim a weight contracts, as that depends on {weight.dims[-1]}. "
            "Name it in the annotation."
        )
    return dot(weight, TensorType(x.dtype, as_input(weight.dims, x.dims)), over=weight.dims[-1])


def affine(bias: object, *pairs: object) -> TensorType:
    """The sum of `bias` and of each weight contracted with its input over its own last dim."""
    require_numeric(as_tensor(bias))
    return aligned(as_operand(bias), *map(_term, pairs))
