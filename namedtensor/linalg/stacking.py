"""From named matrices to the stacks that the formulas take, and back."""

import math

from .. import rules
from ..composites.linalg.faults import Origin
from ..core.ir import Expr
from ..core.primitives.casts import cast, widen
from ..core.primitives.views import expand, reshape
from ..dims import Dim, name_of, size_of, twin
from ..dtypes import BFloat16, DType, Float16, Float64
from ..errors import SizeError
from ..named.base import AnyTensor, DimLike, Named
from ..named.tracing import arranged, aval_of, axis, labelled, sizes_of
from ..rules import Dims
from ..rules.linalg import square_over

_MANTISSA_BITS: dict[type, int] = {Float64: 52, Float16: 10, BFloat16: 7}


class Matrices:
    """A tensor as matrices with these rows and columns, and what goes with it in one call."""

    def __init__(self, call: str, a: Named, row: DimLike, column: DimLike, *others: Named) -> None:
        self.row, self.column = (a.dims[axis(a, dim)] for dim in (row, column))
        self.batch = rules.without(a.dims, self.row, self.column)
        self._sizes = sizes_of(a, *others)
        self._dtype = rules.floating(rules.promote(*aval_of((a, *others))))
        self.origin = Origin(
            call,
            tuple(map(repr, self.batch)),
            tuple([self._sizes[dim] for dim in self.batch]),
            2.0 ** -_MANTISSA_BITS.get(a._spec.array.dtype, 23),
        )
        self._a = a

    @property
    def stack(self) -> Expr:
        """The matrices, in a dtype that can be factorised."""
        return self.stacked(self._a, (self.row,), (self.column,), self._dtype)

    @property
    def unconverted(self) -> Expr:
        """The matrices in their own dtype."""
        return self.stacked(self._a, (self.row,), (self.column,), self._a._spec.array.dtype)

    @classmethod
    def square(cls, call: str, a: Named, over: DimLike | None, *others: Named) -> "Matrices":
        """The matrices `[over, Twin[over]]`."""
        row = square_over(aval_of(a), over)
        rows, columns = (
            a._spec.shape[axis(a, dim)] for dim in (row if over is None else over, twin(row))
        )
        if size_of(rows) != size_of(columns):
            raise SizeError(
                f"the matrix has {rows!r} and {columns!r}, so it is not square. "
                "For other shapes there are nt.linalg.lstsq, pinv, qr and svd."
            )
        return cls(call, a, row, twin(row), *others)

    def stacked(self, x: Named, rows: Dims, columns: Dims, dtype: type[DType]) -> Expr:
        """`[batch, rows, columns]`, with Float32 for half precision."""
        groups = self.batch, rows, columns
        sizes = [[self._sizes[dim] for dim in group] for group in groups]
        values = widen(cast(arranged(x, self.batch + rows + columns), dtype))
        whole = expand(values, tuple([size for group in sizes for size in group]))
        return reshape(whole, map(math.prod, sizes))

    def named(self, stack: Expr, *dims: type[Dim], merged: Dims | None = None) -> AnyTensor:
        """A stack with the batch dims and `dims`, and then those `merged` into its last axis."""
        own = stack.shape[1 : 1 + len(dims)]
        sizes = *self.origin.sizes, *own, *(self._sizes[dim] for dim in merged or ())
        return labelled(reshape(stack, sizes), (*self.batch, *dims, *(merged or ())))

    def right_side(self, b: Named) -> tuple[Expr, Dims]:
        """`b` as a stack, and its dims that were merged into the columns."""
        columns = rules.without(b.dims, self.row, *self.batch)
        return self.stacked(b, (self.row,), columns, self._dtype), columns

    def modes(self, into: DimLike) -> type[Dim]:
        """The name of a decomposition's new dim, which is as long as the shorter side."""
        count = min(self._sizes[self.row], self._sizes[self.column])
        if isinstance(into, Dim) and size_of(into) != count:
            raise SizeError(
                f"the decomposition has {count} parts, not {into!r}. "
                f"Pass the bare name {name_of(into)}, and slice the results."
            )
        return name_of(into)
