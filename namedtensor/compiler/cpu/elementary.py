"""The forms of `core.primitives.elementary`, as vector arithmetic, each within 4 ulp."""

import math

from ...core.polynomials import ATAN
from .builder import BYTES, Register
from .vector_math import fma, log1p, logarithm, moderate_expm1, polynomial


def _size(x: Register) -> Register:
    return x.code.intrinsic("fabs", x)


def _root(x: Register) -> Register:
    return x.code.intrinsic("sqrt", x)


def _with_sign(size: Register | float, x: Register) -> Register:
    return x.code.intrinsic("copysign", size, x)


def hypot(a: Register, b: Register) -> Register:
    """`sqrt(a * a + b * b)`. Scaling by a power of 2 keeps the squares in range, and is exact."""
    code, a, b = a.code, _size(a), _size(b)
    edge, scale = (2.0**40, 2.0**90) if a.kind == "float" else (2.0**400, 2.0**600)
    larger, one = code.select(a > b, a, b), code.constant(1, a.kind)
    is_large, is_small = larger > edge, larger < 1 / edge
    factor = code.select(is_large, 1 / scale, code.select(is_small, scale, one))
    inverse = code.select(is_large, scale, code.select(is_small, 1 / scale, one))
    x, y = a * factor, b * factor
    length = _root(fma(x, x, y * y)) * inverse
    return code.select(a.equals(math.inf), a, code.select(b.equals(math.inf), b, length))


def _first_quadrant(rise: Register, run: Register) -> Register:
    """The angle of a point with no negative coordinate."""
    code, is_steep = rise.code, rise > run
    low, high = code.select(is_steep, run, rise), code.select(is_steep, rise, run)
    # Two zeros, or two infinities, have an angle though they have no ratio.
    tie = code.select(low > 0, 1, low)
    ratio = code.select(low.equals(high), tie, low / high)
    is_turned = ratio > math.tan(math.pi / 8)
    t = code.select(is_turned, (ratio - 1) / (ratio + 1), ratio)
    angle = fma(polynomial(t * t, ATAN[8 * BYTES[t.kind]]) * (t * t), t, t)
    angle = code.select(is_turned, angle + math.pi / 4, angle)
    return code.select(is_steep, math.pi / 2 - angle, angle)


def atan2(y: Register, x: Register) -> Register:
    """The angle of the point (x, y)."""
    angle = _first_quadrant(_size(y), _size(x))
    return _with_sign(x.code.select(_with_sign(1, x) < 0, math.pi - angle, angle), y)


def atan(x: Register) -> Register:
    """The inverse tangent."""
    return _with_sign(_first_quadrant(_size(x), x.code.constant(1, x.kind)), x)


def asin(x: Register) -> Register:
    """The inverse sine."""
    return _with_sign(_first_quadrant(_size(x), _root((1 - x) * (1 + x))), x)


def acos(x: Register) -> Register:
    """The inverse cosine."""
    return atan2(_root((1 - x) * (1 + x)), x)


def _growth(x: Register) -> tuple[Register, Register, Register]:
    """Whether `exp(-|x|)` is lost beside `exp(|x|) / 2`; if so that, and otherwise `expm1(|x|)`."""
    code, size, limit = x.code, _size(x), 100 if x.kind == "float" else 720
    is_far = size > 20
    # A square, since `exp` itself overflows before its half does.
    grown = moderate_expm1(code.select(is_far, code.select(size > limit, limit, size) * 0.5, size))
    return is_far, (grown + 1) * 0.5 * (grown + 1), grown


def sinh(x: Register) -> Register:
    """The hyperbolic sine."""
    is_far, far, grown = _growth(x)
    return _with_sign(x.code.select(is_far, far, (grown + grown / (grown + 1)) * 0.5), x)


def cosh(x: Register) -> Register:
    """The hyperbolic cosine."""
    is_far, far, grown = _growth(x)
    return x.code.select(is_far, far, fma(grown * 0.5, grown / (grown + 1), 1))


def _area(x: Register, excess: Register) -> Register:
    """`log1p(excess)`, which tends to `log(2 * x)`, and is that before `x * x` overflows."""
    is_far = x > 1e18
    area = log1p(x.code.select(is_far, x, excess))
    return x.code.select(is_far, area + math.log(2), area)


def asinh(x: Register) -> Register:
    """The inverse hyperbolic sine."""
    size = _size(x)
    return _with_sign(_area(size, size + x * x / (1 + _root(fma(x, x, 1)))), x)


def acosh(x: Register) -> Register:
    """The inverse hyperbolic cosine."""
    t = x - 1
    return x.code.select(t < 0, math.nan, _area(x, t + _root(fma(t, t, t + t))))


def atanh(x: Register) -> Register:
    """The inverse hyperbolic tangent."""
    size = _size(x)
    return _with_sign(log1p((size + size) / (1 - size)) * 0.5, x)


def log2(x: Register) -> Register:
    """The logarithm to base 2, which is exact for its powers."""
    return logarithm(x, lambda power, f, s, t: fma(fma(s, t, f), 1 / math.log(2), power))


def log10(x: Register) -> Register:
    """The logarithm to base 10."""
    # log10(2) in two parts, the first so short that a multiple of it is exact.
    head, tail = 0.301025390625, 4.605038981195214e-06
    return logarithm(
        x,
        lambda power, f, s, t: fma(
            power, head, fma(fma(s, t, f), math.log10(math.e), power * tail)
        ),
    )
