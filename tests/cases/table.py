"""What a row of the case table is.

A row spells one computation three times: with names, in NumPy and in PyTorch. Each is source
code, so that mypy can read it too. Its variables are the `OPERANDS`, and sized dims such as
`batch`. Statements may come first, joined by `; `.
"""

import ast
import functools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import namedtensor as nt
from namedtensor.backends import numpy_dtype
from namedtensor.dims import root

from .. import dims
from ..dims import Batch, Channel, Embed, Height, Kept, Seq, Width

SMALL = {Batch: 3, Seq: 6, Embed: 5, Kept: 2, Channel: 2, Height: 3, Width: 4}


@dataclass(frozen=True)
class Operand:
    """`draw(source, shape, sizes)` gives its values. With no `dtype` it takes the one on test."""

    dims: tuple
    draw: Callable = lambda source, shape, sizes: source.standard_normal(shape) * 2
    dtype: type | None = None
    structured: bool = False
    """Its matrices must stay regular or symmetric, so no test may put other finite values in."""


def _positive(source, shape, sizes):
    return source.uniform(0.5, 1.5, shape)


def _coin(source, shape, sizes):
    return source.random(shape) < 0.5


def _position(source, shape, sizes):
    return source.integers(0, max(sizes[Seq], 1), shape)


def _group(source, shape, sizes):
    return source.integers(0, max(sizes[Embed], 1), shape)


def _tying(source, shape, sizes):
    return source.integers(-3, 4, shape)


def _near_identity(source, shape, sizes):
    return np.eye(shape[1]) + source.standard_normal(shape) / (4 * math.sqrt(shape[1] or 1))


def _graded(source, shape, sizes):
    """Its singular values are well apart."""
    steps = 1 + np.arange(shape[1])[:, None]
    return np.eye(*shape[1:]) * steps + source.standard_normal(shape) / (2 + shape[1])


def _symmetric(source, shape, sizes):
    return ((a := _graded(source, shape, sizes)) + a.mT) / 2


OPERANDS = {
    "x": Operand((Batch, Seq)),
    "y": Operand((Batch, Seq)),
    "p": Operand((Batch, Seq), _positive),
    "row": Operand((Seq,)),
    "col": Operand((Batch,)),
    "w": Operand((Seq, Embed)),
    "v": Operand((Embed,)),
    "part": Operand((Batch, Kept)),
    "image": Operand((Channel, Height, Width)),
    "stack": Operand((Channel, Width, Embed)),
    "square": Operand((Channel, Embed, nt.Twin[Embed]), _near_identity, structured=True),
    "spd": Operand((Channel, Embed, nt.Twin[Embed]), _symmetric, structured=True),
    "graded": Operand((Channel, Width, Embed), _graded, structured=True),
    "mask": Operand((Batch, Seq), _coin, nt.Bool),
    "keep": Operand((Seq,), _coin, nt.Bool),
    "ids": Operand((Kept,), _position, nt.Int64),
    "labels": Operand((Batch,), _position, nt.Int64),
    "groups": Operand((Seq,), _group, nt.Int64),
    "edges": Operand((Embed,), _tying, nt.Int8),
    "picks": Operand((Batch, Kept), _position, nt.Int64),
}

# The result's dtype for Bool, integer and floating operands. None means that they are refused.
SAME = object()
ANY = (SAME, SAME, SAME)
NUMERIC = (None, SAME, SAME)
FLOATS = (None, nt.Float32, SAME)
WIDE_ENOUGH = object()
"""Float64 from 32 bits on, and Float32 below."""
NO_HALF = object()
"""The same floating dtype, but Float32 for half precision."""
MEAN = (nt.Float32, WIDE_ENOUGH, SAME)
STATISTIC = (None, WIDE_ENOUGH, SAME)
SUM = (nt.Int64, nt.Int64, SAME)
BITS = (SAME, SAME, None)
ONLY_FLOATS = (None, None, SAME)
TRUTH = (nt.Bool,) * 3
POSITIONS = (nt.Int64,) * 3
FLOAT32 = (nt.Float32,) * 3
UNPROMOTED = (nt.UInt16, nt.UInt32, nt.UInt64)
"""These have no dtype in common with Bool."""


@dataclass(frozen=True)
class Case:
    code: str
    numpy: str
    torch: str | None = None
    dtypes: tuple = FLOATS
    dims: str = "Batch, Seq"
    """Those of the first result."""
    positional: bool = False
    """The operation reads the order of the dims, so only their storage may vary."""
    differentiable: bool = True
    finite: bool = False
    """The NumPy spelling is a plain formula, which says nothing of NaN and infinity."""
    random: bool = False
    """The other spellings give the same shape, but other values."""

    refuses: tuple = ()
    """Dtypes that are exceptions to `dtypes`."""

    def __str__(self):
        return self.code

    @functools.cached_property
    def operands(self):
        names = {node.id for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Name)}
        return {name: operand for name, operand in OPERANDS.items() if name in names}

    @property
    def varying(self):
        """The operands that take the dtype on test."""
        return [name for name, operand in self.operands.items() if operand.dtype is None]

    def result_dtype(self, dtype):
        if dtype in self.refuses:
            return None
        result = self.dtypes[2 if issubclass(dtype, nt.Floating) else dtype is not nt.Bool]
        if result is WIDE_ENOUGH:
            return nt.Float64 if dtype.bits >= 32 else nt.Float32
        if result is NO_HALF:
            return nt.Float64 if dtype is nt.Float64 else nt.Float32
        return dtype if result is SAME else result

    @property
    def has_gradient(self):
        return self.differentiable and bool(self.varying) and self.dtypes[2] in (SAME, NO_HALF)

    def arrays(self, sizes=SMALL, dtype=nt.Float64):
        """The operands' values, the same on every run."""
        source, arrays = np.random.default_rng(zlib.crc32(self.code.encode())), {}
        for name, operand in self.operands.items():
            shape = tuple(sizes[root(dim)] for dim in operand.dims)
            values = operand.draw(source, shape, sizes)
            if operand.dtype is None and issubclass(dtype, nt.Complex):
                values = values + 0.5j * operand.draw(source, shape, sizes)
            elif operand.structured and not issubclass(dtype, nt.Floating):
                values = np.rint(abs(values) * 2)
            elif operand.dtype is None and not issubclass(dtype, nt.Floating):
                values = source.integers(0, 2, shape) if dtype is nt.Bool else abs(values) % 3 + 1
            arrays[name] = values.astype(numpy_dtype(operand.dtype or dtype))
        return arrays

    def tensors(self, arrays, device="cpu", requires_grad=False):
        return {
            name: nt.tensor(
                array,
                *OPERANDS[name].dims,
                device=device,
                requires_grad=requires_grad and name in self.varying,
            )
            for name, array in arrays.items()
        }

    def function(self, library="namedtensor", sizes=SMALL, device="cpu"):
        """One spelling, as a function of the operands."""
        scope = {"math": math, "np": np, "nt": nt, "device": device, **vars(dims), **HELPERS}
        for dim, size in sizes.items():
            scope[dim.__name__.lower()] = dim(size) if library == "namedtensor" else size
        if library == "numpy":
            from scipy import linalg, spatial, special

            scope["linalg"] = linalg
            scope |= {"special": special, "spatial": spatial, "rng": np.random.default_rng(0)}
        elif library == "torch":
            import torch

            scope |= {"torch": torch, "F": torch.nn.functional}
        source = self.code if library == "namedtensor" else getattr(self, library)
        exec(definition("spelling", ", ".join(self.operands), source, "return {}"), scope)
        return scope["spelling"]


def definition(name, parameters, source, last):
    """A one-line function that runs `source`, and puts its final expression in `last`."""
    *statements, result = source.split("; ")
    return f"def {name}({parameters}) -> object: {'; '.join([*statements, last.format(result)])}"


HELPERS = {}


def helper(function):
    """Let the spellings call `function`, for what NumPy cannot say in a line."""
    HELPERS[function.__name__] = function
    return function
