"""Dtypes are marker classes, so that they can stand in a tensor's type."""

import numbers
from typing import ClassVar


class DTypeMeta(type):
    """Prints a dtype by its bare name."""

    def __repr__(cls) -> str:
        return cls.__name__


class DType(metaclass=DTypeMeta):
    """Any dtype. As an annotation, it accepts them all."""

    bits: ClassVar[int]
    signed: ClassVar[bool] = True


class Bool(DType):
    """True or False. It has logic, `sum` and `mean`, and multiplies as a mask."""

    bits, signed = 8, False


class Integer(DType):
    """Any integer dtype, signed or not."""


class Floating(DType):
    """Any floating-point dtype."""


class Complex(DType):
    """Any complex dtype."""


class Int8(Integer):
    """A signed integer of 8 bits."""

    bits = 8


class Int16(Integer):
    """A signed integer of 16 bits."""

    bits = 16


class Int32(Integer):
    """A signed integer of 32 bits."""

    bits = 32


class Int64(Integer):
    """A signed integer of 64 bits. Python ints default to it."""

    bits = 64


class UInt8(Integer):
    """An unsigned integer of 8 bits."""

    bits, signed = 8, False


class UInt16(Integer):
    """An unsigned integer of 16 bits."""

    bits, signed = 16, False


class UInt32(Integer):
    """An unsigned integer of 32 bits."""

    bits, signed = 32, False


class UInt64(Integer):
    """An unsigned integer of 64 bits."""

    bits, signed = 64, False


class BFloat16(Floating):
    """Float32's range in 16 bits. Arithmetic on it is done in Float32 and rounded."""

    bits = 16


class Float16(Floating):
    """IEEE half precision. Arithmetic on it is done in Float32 and rounded."""

    bits = 16


class Float32(Floating):
    """IEEE single precision. Python floats and the creation functions default to it."""

    bits = 32


class Float64(Floating):
    """IEEE double precision."""

    bits = 64


class Complex64(Complex):
    """A real and an imaginary part in Float32. Python's complex numbers default to it."""

    bits = 64


class Complex128(Complex):
    """A real and an imaginary part in Float64."""

    bits = 128


SIGNED: tuple[type[Integer], ...] = (Int8, Int16, Int32, Int64)
UNSIGNED: tuple[type[Integer], ...] = (UInt8, UInt16, UInt32, UInt64)
HALVES: tuple[type[Floating], ...] = (BFloat16, Float16)
CONCRETE: tuple[type[DType], ...] = (Bool, *SIGNED, *UNSIGNED, *HALVES, Float32, Float64)
"""The real dtypes that a tensor can have."""

PART_OF: dict[type[DType], type[DType]] = {Complex64: Float32, Complex128: Float64}
COMPLEX_OF = {part: whole for whole, part in PART_OF.items()}
EVERY_DTYPE = (*CONCRETE, *PART_OF)

INEXACT = (Floating, Complex)
"""The families that have gradients, for `issubclass`."""

FAMILIES = (DType, Floating, Integer, Complex)

REALS = (float, int, numbers.Real)
"""The types of real numbers, for `isinstance`. The abstract class alone is slow to ask."""
