"""Elementary functions as vector arithmetic, each within 4 ulp. The C library's take one lane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .builder import Operand, Value, Variable


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]
    """In two parts, the first so short that a multiple of it is exact."""
    exp_range: tuple[float, float]
    exp_series: Sequence[float]
    """(exp(r) - 1 - r) / r**2, for |r| up to ln(2) / 2."""
    log_terms: int


_FORMATS = {
    "float": _Format(
        "i32",
        23,
        127,
        (0.693359375, -2.12194440e-4),
        (-104, 89),
        (0.5, 0.166666668, 0.0416663541, 0.00833327394, 0.0013941051, 0.000199137003),
        4,
    ),
    "double": _Format(
        "i64",
        52,
        1023,
        (0.6931471803691238, 1.9082149292705877e-10),
        (-746, 710),
        [1 / math.factorial(n) for n in range(2, 14)],
        10,
    ),
}

# Minimax fits: erf(x) / x - 1 in x**2 up to 1, and log(erfc(x)) in x - 1 from there to 4.
_ERF_NEAR = (
    0.128379166,
    -0.376126271,
    0.112836002,
    -0.0268544446,
    0.00518953534,
    -0.000802084128,
    7.88911953e-05,
)
_ERF_FAR = (
    -1.84960552,
    -2.63896658,
    -0.843118939,
    -0.0415124268,
    0.00995122842,
    -0.00192805233,
    0.00025521854,
    -1.64407286e-05,
)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once where the processor can."""
    return a.code.intrinsic("fmuladd", a, b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = fma(result, x, coefficient)
    return result


def _at_most(x: Value, limit: float) -> Value:
    return x.code.select(x > limit, limit, x)


def _reduced(x: Value) -> tuple[Value, Value]:
    """The integer n and the small p for which exp(x) is 2**n * (1 + p)."""
    form = _FORMATS[x.kind]
    # Adding this rounds to an integer, and leaves it in the low bits.
    magic = x.code.constant(1.5 * 2.0**form.fraction_bits, x.kind)
    shifted = fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    r = fma(n, -form.ln2[1], fma(n, -form.ln2[0], x))
    whole = shifted.to(form.integer) - magic.to(form.integer)
    return whole, fma(_polynomial(r, form.exp_series), r * r, r)


def _power_of_two(n: Value, kind: str) -> Value:
    form = _FORMATS[kind]
    return ((n + form.bias) << form.fraction_bits).to(kind)


def exp(x: Value) -> Value:
    """e to the power of `x`."""
    low, high = _FORMATS[x.kind].exp_range
    # Masked logits are common, and some processors take a hundred cycles to underflow.
    vanishes = x < low
    n, p = _reduced(x.code.select(vanishes, 0, _at_most(x, high)))
    half = n >> 1  # Two factors reach infinity and the subnormal numbers.
    first = _power_of_two(half, x.kind)
    return x.code.select(vanishes, 0, fma(p, first, first) * _power_of_two(n - half, x.kind))


def _moderate_expm1(x: Value) -> Value:
    n, p = _reduced(x)
    scale = _power_of_two(n, x.kind)
    return fma(p, scale, scale - 1)


def expm1(x: Value) -> Value:
    """`exp(x) - 1`."""
    near = _moderate_expm1(_at_most(x.code.select(x < -40, -40, x), 40))
    return x.code.select(x > 40, exp(x), x.code.intrinsic("copysign", near, x))


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    size = _at_most(x.code.intrinsic("fabs", x), 20)
    grown = _moderate_expm1(size + size)
    return x.code.intrinsic("copysign", grown / (grown + 2), x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    code, form = x.code, _FORMATS[x.kind]
    tiny = x < 2.0 ** (1 - form.bias)
    bits = code.select(tiny, x * 2.0**form.fraction_bits, x).to(form.integer)
    n = (bits - code.constant(math.sqrt(0.5), x.kind).to(form.integer)) >> form.fraction_bits
    f = (bits - (n << form.fraction_bits)).to(x.kind) - 1
    power = n.to("i32", "trunc").to(x.kind, "sitofp")
    power = code.select(tiny, power - form.fraction_bits, power)
    # log(1 + f) is 2 atanh(s), and 2 s is f - s f.
    s = f / (f + 2)
    square = s * s
    series = _polynomial(square, [2 / (2 * k + 3) for k in range(form.log_terms)])
    small = fma(s, fma(series, square, -f), power * form.ln2[1]) + f
    result = code.select(x < math.inf, fma(power, form.ln2[0], small), x)
    return code.select(x < 0, math.nan, code.select(x.equals(0), -math.inf, result))


def log1p(x: Value) -> Value:
    """`log(1 + x)`."""
    code, total = x.code, x + 1
    lost = code.select((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return code.select(total.equals(1), x, log(total) + lost)


def erf(x: Value) -> Value:
    """The error function."""
    code = x.code
    if x.kind == "double":
        lanes = [x] if x.lanes == 1 else [x.shuffled([lane]) for lane in range(x.lanes)]
        results = [code.call("erf", [lane], x.kind) for lane in lanes]
        return results[0] if x.lanes == 1 else code.vector(results, x.lanes)
    size = _at_most(code.intrinsic("fabs", x), 4)
    near = fma(_polynomial(size * size, _ERF_NEAR), size, size)
    far = -_moderate_expm1(_polynomial(size - 1, _ERF_FAR))
    return code.intrinsic("copysign", code.select(size > 1, far, near), x)


def sine(x: Value, name: str) -> Value:
    """`sin` or `cos`. Float32 is reduced in Float64, which is exact enough up to a million."""
    code = x.code
    if x.kind == "double":
        return code.intrinsic(name, x)
    wide, phase = x.to("double", "fpext"), 0.5 * (name == "cos")
    turns = code.intrinsic("rint", fma(wide, 1 / math.pi, phase))
    head = 3.1415926534682512  # The first 33 bits of pi.
    r = fma(turns - phase, -1.2154201013012384e-10, fma(turns - phase, -head, wide))
    r = r.to("float", "fptrunc")
    square = r * r
    series = _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 7)])
    odd = (turns.to("float", "fptrunc") + 1.5 * 2**23).to("i32") << 31
    near = code.select(r.equals(0), r, fma(series * square, r, r))
    result = Variable((near.to("i32") ^ odd).to("float"))
    far = code.intrinsic("fabs", x) > 1e6
    with code.when(code.any(far)):
        result.set(code.select(far, code.intrinsic(name, x), result.get()))
    return result.get()
