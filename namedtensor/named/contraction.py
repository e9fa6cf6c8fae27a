"""Products that sum over dims."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

from .. import rules
from ..composites.statistics import root
from ..core.primitives.contraction import contract
from ..core.primitives.pointwise import where
from ..dims import Dim
from ..dtypes import Float64
from ..forking import no_fork
from .arithmetic import combined
from .base import AnyTensor, DimsLike, Named
from .checks import check
from .dispatch import in_place, operation
from .spreading import broadcast
from .symbolic import aligned, axes, expr, labelled, sizes_of, token


def contracted(a: Named, b: Named, kept: Iterable[type[Dim]]) -> AnyTensor:
    """The product of two tensors, summed over the shared dims that are not `kept`."""
    sizes_of(a, b)
    dtype, dims = rules.promote(token(a), token(b)), tuple(kept)
    return labelled(contract(expr(a, dtype), a.dims, expr(b, dtype), b.dims, dims), dims)


@operation(name="matmul")
def _matmul(a: Named, b: Named) -> Annotated[AnyTensor, rules.matmul]:
    return contracted(a, b, rules.matmul(token(a), token(b)).dims)


@in_place(name="matmul")
def _matmul_into(out: Named, a: Named, b: Named) -> AnyTensor:
    product = _matmul(a, b)
    sizes_of(out, product)
    return product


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

    def matmul(
        self, other: AnyTensor, out: AnyTensor | None = None
    ) -> Annotated[AnyTensor, rules.matmul_into]:
        """`x @ other`. Given `out`, with the product's dims in any order, write to that instead."""
        if out is None:
            return _matmul(self, other)
        check(rules.matmul_into, "matmul", self, other, out)
        return _matmul_into(out, self, other)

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
    with no_fork:
        import opt_einsum

    letters = {dim: opt_einsum.get_symbol(i) for i, dim in enumerate(sizes)}
    *inputs, output = (
        "".join(map(letters.__getitem__, dims)) for dims in (*(x.dims for x in xs), kept)
    )
    shapes = (x._layout.spec.shape for x in xs)
    return opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *shapes, shapes=True)[0]


@operation
def outer(a: AnyTensor, b: AnyTensor) -> Annotated[AnyTensor, rules.outer]:
    """Every product of an element of `a` with one of `b`. They share no dim.

    >>> nt.outer(nt.tensor([1, 2], Row), nt.tensor([1, 10], Col)).tolist()
    [[1, 10], [2, 20]]
    """
    return broadcast(a, b)[0] * b


@operation
def cdist(a: AnyTensor, b: AnyTensor, *, over: DimsLike) -> Annotated[AnyTensor, rules.cdist]:
    """The Euclidean distance over `over` between each pair of points, with the dims of `dot`.

    >>> a, b = nt.zeros(Batch(1), Embed(2)), nt.tensor([[3.0, 4.0], [0.0, 0.0]], Key, Embed)
    >>> nt.cdist(a, b, over=Embed).tolist()
    [[5.0, 0.0]]
    """
    summed = (rules.spread(over),)
    if rules.promote(token(a), token(b)) is Float64:
        a, b = broadcast(a, b)
        return (a - b).norm(*summed)
    # BLAS is far quicker, and in Float64 what it loses to cancellation was never in the inputs.
    a, b = a.astype(Float64), b.astype(Float64)
    products = dot(a, b, over=over)
    (twice, left, right), dims = aligned(
        products * 2, a.square().sum(*summed), b.square().sum(*summed)
    )
    squares, noise = left + right - twice, (left + right) * 2.0**-48
    return labelled(root(where(squares <= noise, 0, squares)), dims)


@operation
def affine(
    bias: AnyTensor, *pairs: tuple[AnyTensor, AnyTensor]
) -> Annotated[AnyTensor, rules.affine]:
    """`bias + w1 @ x1 + w2 @ x2 + ...`. Each input may hold its weight's last dim anywhere.

    >>> w, x = nt.ones(Hidden(2), Embed(3)), nt.ones(Embed(3))
    >>> nt.affine(nt.ones(Hidden(2)), (w, x), (w, x)).tolist()
    [7.0, 7.0]
    """
    products = (dot(weight, x, over=weight.dims[-1]) for weight, x in pairs)
    return combined(lambda *terms: functools.reduce(operator.add, terms), bias, *products)
