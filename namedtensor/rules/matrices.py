"""The rule of `@`, which finds its dims by position, and the fixes that its errors suggest."""

from collections.abc import Callable

from ..dims import lineage, listed, twin
from ..errors import DimError
from .arguments import as_tensor
from .contraction import contracted
from .names import joined, named_dims, related, unknown, without
from .tokens import ANY_DIMS, Dims, TensorType, is_segment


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
        for segment in filter(is_segment, ends):
            found = f"cannot tell which dim the {side} contracts, as that depends on {segment}"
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
    if left[-1] in extra or any(map(is_segment, extra)) or _fault(extra + left, right):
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
