"""Rules for Fourier transforms."""

from ..dtypes import Complex
from ..errors import DimError, DTypeError
from .abstract import ANY_DIMS, INT, Dims, TensorType
from .arguments import as_dim, as_dims, as_number, is_bare, spread
from .creation import create, require_floats
from .math import numeric
from .names import distinct, require, unknown
from .promotion import complexified, real_part


def _renamed(x: TensorType, over: object, into: object) -> Dims:
    olds = as_dims(over)
    news = olds if into is None else as_dims(into)
    if not olds:
        raise DimError(f"no dims were given to transform. The tensor has {x}: name some of those.")
    require(numeric(x), *olds, way_out="Transform along some of those.")
    if into is None:
        return x.dims
    if unknown(x.dims, olds, news):
        return (ANY_DIMS,)
    if len(olds) != len(news):
        raise DimError(
            f"`into` has {len(news)} dim(s) for the {len(olds)} to transform. Give one for each."
        )
    renamed = dict(zip(olds, news, strict=True))
    return distinct(tuple(renamed.get(dim, dim) for dim in x.dims))


def fft(x: TensorType, over: object, *, into: object) -> TensorType:
    """Complex, with each of `into` in place of the matching one of `over`."""
    return TensorType(complexified(x.dtype), _renamed(x, over, into))


def rfft(x: TensorType, over: object, *, into: object) -> TensorType:
    """Like `fft`, where `x` is real."""
    if issubclass(x.dtype, Complex):
        raise DTypeError(f"the tensor is {x.dtype}, but must be real. Use fft, or pass z.real.")
    return fft(x, over, into=into)


def irfft(x: TensorType, over: object, *, into: object) -> TensorType:
    """Like `fft`, but real. The last of `into` has a size."""
    result = fft(x, over, into=into)
    last = spread(over if into is None else into)[-1]
    if into is None or is_bare(last):
        raise DimError(
            "the signal's length is needed, as an odd and an even one have as many frequencies. "
            f"Give the last dim of `into` a size, as in {as_dim(last)}(8)."
        )
    return TensorType(real_part(result.dtype), result.dims)


def frequencies(dim: object, spacing: object = INT, *, into: object, dtype: object) -> TensorType:
    """`into`, or else the sized `dim`, in a floating dtype."""
    as_number(spacing, "spacing")
    result = require_floats(create(dim, dtype=dtype), "Pass dtype=Float32.")
    return result if into is None else TensorType(result.dtype, (as_dim(into),))
