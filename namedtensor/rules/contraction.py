"""Rules for products that sum over dims."""

from ..dims import listed
from ..errors import DimError
from .arguments import as_dims, as_tensor
from .names import distinct, joined, merge, require, spelled, unknown, without
from .promotion import promote, require_numeric
from .tokens import ANY_DIMS, Dims, TensorType, is_segment


def contracted(dims: Dims, *operands: TensorType) -> TensorType:
    """A product with `dims`. A Bool operand is a mask, so some other one must be a number."""
    result = TensorType(promote(*operands), dims)
    require_numeric(result)
    return result


def matmul(a: object, b: object) -> TensorType:
    """`a` with its last dim replaced by the last of `b`, or dropped if `b` is a vector."""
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
    *kept, inner = left.dims
    leading, wanted, new = right.dims[:-2], right.dims[-2:][0], right.dims[-2:][1:]
    if inner is not wanted:
        raise DimError(
            f"the left ends in {inner}, but the right contracts {wanted}: "
            f"{left} @ {right}. {_way_to_contract(left.dims, right.dims)}"
        )
    if extra := without(leading, *kept):
        raise DimError(
            f"the right leads with {joined(extra)}, which the left lacks: {left} @ {right}. "
            f"Use nt.dot(a, b, over={inner})."
        )
    way_out = "Rename it on one side, to Twin[{dim}] for instance, or batch over it with nt.dot."
    return contracted(distinct((*kept, *new), way_out), left, right)


def _way_to_contract(left: Dims, right: Dims) -> str:
    inner, wanted = left[-1], right[-2:][0]
    if inner is right[-1]:
        return f"Use b.swap_dims({wanted}, {inner}), or nt.dot(a, b, over={inner})."
    if inner in right:
        return f"Use nt.dot(a, b, over={inner})."
    if wanted in left:
        return f"Use a.swap_dims({wanted}, {inner}), or nt.dot(a, b, over={wanted})."
    return "Check the operands, or rename one of these dims if they mean the same."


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
