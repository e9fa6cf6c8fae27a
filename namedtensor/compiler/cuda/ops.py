"""One operation on one element, in CUDA C++, with NumPy's answers in the corners."""

import struct
from collections.abc import Sequence

import numpy as np

from ...backends import numpy_dtype
from ...dtypes import HALVES, BFloat16, Bool, DType, Float16, Float32, Float64, Floating, Integer

_INFIX = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_INFIX |= {"and": "&", "or": "|", "xor": "^"}
_ARITHMETIC = {"add": "+", "sum": "+", "sub": "-", "mul": "*"}
_EVERY_KIND = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in (_INFIX | _ARITHMETIC).items()},
    **dict.fromkeys(("maximum", "max"), "larger({0}, {1})"),
    **dict.fromkeys(("minimum", "min"), "smaller({0}, {1})"),
    "where": "{0} ? {1} : {2}",
}
_LIBRARY = "floor ceil rint sqrt exp expm1 log log1p sin cos tan tanh erf erfc"
_FLOATS = {
    **_EVERY_KIND,
    **{name: f"{name}{{f}}({{0}})" for name in _LIBRARY.split()},
    "div": "{0} / {1}",
    "chain": "absorbed({0}, {0} * {1})",
    "chain_div": "absorbed({0}, {0} / {1})",
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
    "power": "pow{f}({0}, {1})",
    "fmod": "fmod{f}({0}, {1})",
    "remainder": "real_rest({0}, {1})",
    "floor_div": "real_quotient({0}, {1})",
}
# Signed overflow is undefined in C++, so arithmetic goes through an unsigned type.
_INTEGERS = {
    **_EVERY_KIND,
    **{name: f"({{u}}){{0}} {symbol} ({{u}}){{1}}" for name, symbol in _ARITHMETIC.items()},
    **dict.fromkeys(("floor", "ceil", "rint"), "{0}"),
    "neg": "0 - ({u}){0}",
    "abs": "{0} < 0 ? 0 - ({u}){0} : ({u}){0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "invert": "~{0}",
    "power": "integer_power({0}, {1})",
    "fmod": "truncated_rest({0}, {1})",
    "remainder": "floored_rest({0}, {1})",
    "floor_div": "floored_quotient({0}, {1})",
    "shift_right": "shifted_right({0}, {1})",
}
_BOOLEANS = {**_EVERY_KIND, "invert": "!{0}", "abs": "{0}"}
_NAMES: dict[type[DType], str] = {Bool: "bool", Float32: "float", Float64: "double"}
_NAMES |= dict.fromkeys(HALVES, "u16")


def c_type(dtype: type[DType]) -> str:
    """The type that holds an element."""
    return _NAMES.get(dtype) or f"{'i' if dtype.signed else 'u'}{dtype.bits}"


def _forms(dtype: type[DType]) -> dict[str, str]:
    return _BOOLEANS if dtype is Bool else _INTEGERS if issubclass(dtype, Integer) else _FLOATS


def has_form(name: str, dtype: type[DType]) -> bool:
    """Whether there is code for this primitive, where its last operand has this dtype."""
    return name in _forms(dtype)


def applied(name: str, dtype: type[DType], operands: Sequence[str]) -> str:
    """A primitive, or one step of a reduction, on variables. The last has this dtype."""
    if dtype in HALVES and name != "where":
        wide = applied(name, Float32, [converted(x, dtype, Float32) for x in operands])
        return wide if name in _INFIX else converted(wide, Float32, dtype)
    suffix, unsigned = "f" * (dtype is Float32), f"u{max(dtype.bits, 32)}"
    return _forms(dtype)[name].format(*operands, f=suffix, u=unsigned)


def converted(x: str, source: type[DType], target: type[DType]) -> str:
    """A value in another dtype."""
    if source is target:
        return x
    if source in HALVES:
        return converted(f"from_{'bf16' if source is BFloat16 else 'f16'}({x})", Float32, target)
    if target is Float16:
        return f"to_f16(({'double' if source is Float64 else 'float'})({x}))"
    if target is BFloat16:
        return f"to_bf16((float)({x}))"
    if issubclass(source, Floating) and issubclass(target, Integer):
        # A GPU saturates where a processor wraps round.
        if not target.signed and target.bits == 64:
            return f"({x} < 0 ? (u64)(i64){x} : (u64){x})"
        if not target.signed or target.bits < 32:
            x = f"(i64){x}"
    return f"({c_type(target)})({x})"


def word_of(value: float, dtype: type[DType]) -> int:
    """The bits of a constant, as `from_word` reads them."""
    if not issubclass(dtype, Floating):
        return int(value) % (1 << 64)
    if dtype is Float64:
        return int.from_bytes(struct.pack("<d", value), "little")
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, numpy_dtype(dtype)).tobytes(), "little")


def from_word(word: str, dtype: type[DType]) -> str:
    """The value whose bits are at the low end of 64."""
    if dtype is Float64:
        return f"__longlong_as_double({word})"
    return f"__uint_as_float((u32){word})" if dtype is Float32 else f"({c_type(dtype)}){word}"
