"""Rules for products that sum over dims."""

from ..dims import listed
from ..errors import DimError
from .arguments import as_dims, as_tensor
from .names import joined, merge, related, require, spelled, unknown, without
from .promotion import promote, require_numeric
from .tokens import Dims, TensorType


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
