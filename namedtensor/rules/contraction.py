"""Rules for products that sum over dims."""

from ..dims import lineage, listed, twin
from ..errors import DimError
from .arguments import as_dims, as_tensor
from .names import distinct, joined, merge, named_dims, related, require, spelled, unknown, without
from .promotion import promote, require_numeric
from .tokens import ANY_DIMS, Dims, Name, TensorType, is_segment


def contracted(dims: Dims, *operands: TensorType) -> TensorType:
    """A product with `dims`. A Bool operand is a mask, so some other one must be a number."""
    result = TensorType(promote(*operands), dims)
    require_numeric(result)
    return result


def as_matrix(dims: Dims) -> Dims:
    """`dims`, with a twin for the last if it has the name of the one before."""
    return (*dims[:-1], twin(dims[-1])) if len(dims) > 1 and dims[-1] is dims[-2] else dims


def is_backward(dims: Dims) -> bool:
    """Whether `dims` end in `[Twin[D], D]`, which `+` would align as the transpose."""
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
    for side, ends in (("left", left.dims[-1:]), ("right", right.dims[-2:])):
        for segment in filter(is_segment, ends):
            raise DimError(
                f"cannot tell which dim the {side} contracts, as that depends on {segment}. "
                "Name it in the annotation, or use nt.dot(a, b, over=...)."
            )
    inner, wanted = left.dims[-1], right.dims[-2:][0]
    if not related(inner, wanted):
        raise DimError(
            f"the left ends in {inner}, but the right contracts {wanted}: "
            f"{left} @ {right}. {_way_to_contract(left.dims, right.dims)}"
        )
    if extra := without(right.dims[:-2], *left.dims[:-1]):
        raise DimError(
            f"the right leads with {joined(extra)}, which the left lacks: {left} @ {right}. "
            + _way_to_batch(left.dims, right.dims, extra)
        )
    way_out = "Rename it in b, to Twin[{dim}] for instance, or batch over it with nt.dot."
    dims = distinct(_product(left.dims, right.dims), way_out)
    if is_backward(dims):
        raise DimError(
            f"{left} @ {right} would give {listed(dims)}, with the twin first, which + would "
            f"align as the transpose. {_way_forward(left.dims, right.dims, *named_dims(dims)[-2:])}"
        )
    return contracted(dims, left, right)


def _product(left: Dims, right: Dims) -> Dims:
    return as_matrix(left[:-1] + right[-2:][1:])


def _multiplies(left: Dims, right: Dims) -> bool:
    """Whether `@` takes these dims."""
    dims = _product(left, right)
    return (
        not any(map(is_segment, left[-1:] + right[-2:]))
        and related(left[-1], right[-2:][0])
        and not without(right[:-2], *left[:-1])
        and len(set(dims)) == len(dims)
        and not is_backward(dims)
    )


def _way_to_contract(left: Dims, right: Dims) -> str:
    flipped_left, flipped_right = (dims[:-2] + dims[-2:][::-1] for dims in (left, right))
    products = {"a @ b.mT": (left, flipped_right), "a.mT @ b": (flipped_left, right)}
    if fixes := [code for code, operands in products.items() if _multiplies(*operands)]:
        return f"Use {', or '.join(fixes)}."
    # Of a dim and its twin, only `@` knows which to contract.
    inner, wanted = left[-1], right[-2:][0]
    if len(found := [dim for dim in right if related(dim, inner)]) == 1:
        b = "b" if inner in right else f"b.rename({found[0]}, {inner})"
        return f"Use nt.dot(a, {b}, over={inner})."
    if [dim for dim in left if related(dim, wanted)] == [wanted]:
        return f"Use nt.dot(a, b, over={wanted})."
    return "Check the operands, or rename one of these dims if they mean the same."


def _way_to_batch(left: Dims, right: Dims, extra: Dims) -> str:
    if left[-1] in extra or any(map(is_segment, extra)) or not _multiplies(extra + left, right):
        return "Give the left those dims too, or name what to contract with nt.dot."
    return f"Use a.expand({', '.join(f'b.size({dim})' for dim in extra)}) @ b."


def _way_forward(left: Dims, right: Dims, row: Name, column: Name) -> str:
    if row in right[:-2]:
        return f"Rename {row} to another dim in both."
    if column not in left:
        return f"Use a.rename({row}, {column}) @ b."
    if column is not left[-1]:
        return f"Use a.swap_dims({row}, {column}) @ b."
    return f"Use a.swap_dims({row}, {column}).transpose() @ b."


def dot(a: object, b: object, *, over: object) -> TensorType:
    """The remaining dims of `a`, then the new ones of `b`. Both have every dim in `over`."""
    left, right, summed = as_tensor(a), as_tensor(b), as_dims(over)
    for subject, operand in (("the left", left), ("the right", right)):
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
            raise DimError(
                f"only one operand has {joined(lone)}, which would be summed silently. "
                f"Add it to `to`, or call sum({spelled(lone)}) first."
            )
    return contracted(kept, *operands)
