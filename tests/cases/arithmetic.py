"""Arithmetic, comparisons and logic."""

import namedtensor as nt

from .table import ANY, BITS, FLOATS, NUMERIC, ONLY_FLOATS, SAME, SUM, TRUTH, UNPROMOTED, Case


def everywhere(code, dtypes=NUMERIC, **options):
    """An operator that all three libraries spell alike."""
    return Case(code, code, code, dtypes, **options)


def method(name, symbol, dtypes=NUMERIC):
    return Case(f"x.{name}(p)", f"x {symbol} p", f"x.{name}(p)", dtypes)


def in_place(step, symbol, dtypes=NUMERIC):
    code = f"t = x.clone(); {step}"
    return Case(code, f"t = x.copy(); t {symbol}= p; t", code, dtypes)


COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
WITH_A_FLOAT = (nt.Float32, nt.Float32, SAME)

CASES = [
    everywhere("x + y"),
    everywhere("x + row"),
    Case("col + x", "col[:, None] + x", "col[:, None] + x", NUMERIC),
    everywhere("x + 2"),
    everywhere("2.5 + x", FLOATS),
    everywhere("x - y"),
    everywhere("3 - x"),
    everywhere("x * y", ANY),
    everywhere("x * 0.5", WITH_A_FLOAT),
    everywhere("2 * x", SUM[:1] + ANY[1:]),
    Case("x * mask", "np.where(mask, x, 0)", "torch.where(mask, x, 0)", ANY, refuses=UNPROMOTED),
    everywhere("x / p", FLOATS),
    everywhere("x / 4", FLOATS),
    everywhere("1 / p", FLOATS),
    Case("x // p", "x // p", "x.div(p, rounding_mode='floor')", NUMERIC),
    Case("7 // p", "7 // p", None, NUMERIC),
    everywhere("x % p"),
    Case("7 % p", "7 % p", "torch.full_like(p, 7) % p", NUMERIC),
    everywhere("p**y"),
    everywhere("x**2"),
    everywhere("x**3"),
    everywhere("p**0.5", FLOATS),
    everywhere("p**-0.5", FLOATS, finite=True),
    everywhere("p**1.7", FLOATS),
    everywhere("2**x"),
    everywhere("-x"),
    everywhere("+x"),
    everywhere("abs(x)"),
    method("add", "+"),
    method("sub", "-"),
    method("mul", "*", ANY),
    method("div", "/", FLOATS),
    Case("p.pow(y)", "p**y", "p.pow(y)", NUMERIC),
    Case("x.neg()", "-x", "x.neg()", NUMERIC),
    Case("x.fmod(p)", "np.fmod(x, p)", "x.fmod(p)", NUMERIC),
    in_place("t += p; t", "+"),
    in_place("t -= p; t", "-"),
    in_place("t *= p; t", "*", ANY),
    in_place("t /= p; t", "/", ONLY_FLOATS),
    in_place("t.add_(p)", "+"),
    in_place("t.sub_(p)", "-"),
    in_place("t.mul_(p)", "*", ANY),
    in_place("t.div_(p)", "/", ONLY_FLOATS),
    Case("x.clone().copy_(row)", "t = x.copy(); t[...] = row; t", "x.clone().copy_(row)", ANY),
    Case("nt.maximum(x, row)", "np.maximum(x, row)", "torch.maximum(x, row)", ANY),
    Case("nt.minimum(x, y)", "np.minimum(x, y)", "torch.minimum(x, y)", ANY),
    Case("x.clip(0, 2)", "x.clip(0, 2)", "x.clip(0, 2)", NUMERIC),
    Case("x.clip(max=row)", "np.minimum(x, row)", "x.clip(max=row)", NUMERIC),
    Case("nt.where(mask, x, row)", "np.where(mask, x, row)", "torch.where(mask, x, row)", ANY),
    Case("x.mask_fill(keep, 3)", "np.where(keep, 3, x)", "x.masked_fill(keep, 3)", NUMERIC),
    *(everywhere(f"x {symbol} row", TRUTH) for symbol in COMPARISONS.values()),
    *(method(name, symbol, TRUTH) for name, symbol in COMPARISONS.items()),
    everywhere("x > -1", TRUTH, refuses=(nt.UInt64,)),
    *(
        Case(code, f"x.astype(int) {symbol} {other}", None, BITS)
        for symbol in "&|^"
        for code, other in ((f"x {symbol} y", "y.astype(int)"), (f"True {symbol} x", 1))
    ),
    Case("~x", "~x.astype(int)", None, BITS),
    everywhere("mask & ~keep", TRUTH),
    *(
        Case(
            f"x.logical_{name}(keep)",
            f"np.logical_{name}(x, keep)",
            f"x.logical_{name}(keep)",
            TRUTH,
        )
        for name in ("and", "or", "xor")
    ),
    *(
        Case(f"x.{name}()", f"np.{name}(x)", f"x.{name}()", TRUTH)
        for name in ("logical_not", "isnan", "isinf", "isfinite")
    ),
    Case("nt.tensor(nt.allclose(x, x))", "np.allclose(x, x)", "torch.allclose(x, x)", TRUTH, ""),
    Case("nt.tensor(nt.equal(x, y))", "np.array_equal(x, y)", "torch.equal(x, y)", TRUTH, ""),
]
