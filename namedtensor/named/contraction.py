"""Products that sum over dims."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

from .. import rules
from ..core.primitives.contraction import contract
from ..dims import Dim
from .base import AnyTensor, DimsLike, Named
from .dispatch import operation
from .symbolic import axes, expr, labelled, sizes_of, token


def contracted(a: Named, b: Named, kept: Iterable[type[Dim]]) -> AnyTensor:
    """The product of two tensors, summed over the shared dims that are not `kept`."""
    sizes_of(a, b)
    dtype, dims = rules.promote(token(a), token(b)), tuple(kept)
    return labelled(contract(expr(a, dtype), a.dims, expr(b, dtype), b.dims, dims), dims)


class Contraction(Named):
    """The `@` operator."""

    __slots__ = ()

    @operation
    def __matmul__(self, other: AnyTensor) -> Annotated[AnyTensor, rules.matmul]:
        """Contract the last dim with the second to last, or only, dim of `other`.

        >>> (nt.ones(Batch(2), Embed(3)) @ nt.ones(Embed(3), Hidden(4))).dims
        (Batch, Hidden)
        """
        return contracted(self, other, rules.matmul(token(self), token(other)).dims)

    if not TYPE_CHECKING:

        def __rmatmul__(self, other):
            # `array @ x` is refused in the same words as `x @ array`.
            return self @ other


@operation
def dot(a: AnyTensor, b: AnyTensor, *, over: DimsLike) -> Annotated[AnyTensor, rules.dot]:
    """Multiply and sum over `over`, wherever it sits. Other shared dims are batched.

    >>> q, k = nt.ones(Batch(2), Seq(3), Head(4)), nt.ones(Batch(2), Key(5), Head(4))
    >>> nt.dot(q, k, over=Head).dims
    (Batch, Seq, Key)
    """
    summed = [a.dims[position] for position in axes(a, (over,))]
    return contracted(a, b, rules.without(rules.merge(a.dims, b.dims), *summed))


@operation
def einsum(*xs: AnyTensor, to: DimsLike) -> Annotated[AnyTensor, rules.einsum]:
    """Multiply, and sum over every dim that is not in `to`, in the cheapest order.

    >>> x, u, v = nt.ones(Batch(2), Embed(3)), nt.ones(Embed(3), Hidden(4)), nt.ones(Hidden(4))
    >>> nt.einsum(x, u, v, to=Batch).tolist()
    [12.0, 12.0]
    """
    kept, dtype = rules.as_dims(to), rules.promote(*token(xs))
    for dim in rules.spread(to):
        axes(next(x for x in xs if rules.as_dim(dim) in x.dims), (dim,))
    pending = [labelled(expr(x, dtype), x.dims) for x in xs]
    for step in _cheapest_order(xs, kept):
        product, *factors = (pending.pop(position) for position in sorted(step, reverse=True))
        while factors:
            factor = factors.pop()
            later = {dim for x in (*pending, *factors) for dim in x.dims}
            dims = [
                dim for dim in rules.merge(factor.dims, product.dims) if dim in later or dim in kept
            ]
            product = contracted(factor, product, dims if pending or factors else kept)
        pending.append(product)
    return pending[0]


def _cheapest_order(xs: Sequence[Named], kept: rules.Dims) -> Sequence[tuple[int, ...]]:
    sizes = sizes_of(*xs)
    if len(xs) < 3:
        return [tuple(range(len(xs)))]
    import opt_einsum

    letters = {dim: opt_einsum.get_symbol(i) for i, dim in enumerate(sizes)}
    *inputs, output = (
        "".join(map(letters.__getitem__, dims)) for dims in (*(x.dims for x in xs), kept)
    )
    shapes = (x._layout.spec.shape for x in xs)
    return opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *shapes, shapes=True)[0]
