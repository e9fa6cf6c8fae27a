"""Special functions and shifts. Their tails are tested in `test_special.py`."""

from .table import ANY, SAME, Case

INTEGERS = (None, SAME, None)


def function(name, numpy, operand="x"):
    code = f"{operand}.{name}()"
    return Case(code, f"{numpy}({operand})", code)


def binary(name, numpy, operands):
    return Case(f"nt.{name}({operands})", f"{numpy}({operands})", f"torch.{name}({operands})")


CASES = [
    *(function(name, f"np.arc{name[1:]}", "(p / 4)") for name in ("asin", "acos", "atanh")),
    *(function(name, f"np.arc{name[1:]}") for name in ("atan", "asinh")),
    function("acosh", "np.arccosh", "(p + 1)"),
    *(function(name, f"np.{name}") for name in ("sinh", "cosh")),
    *(function(name, f"np.{name}", "p") for name in ("log2", "log10")),
    function("erfc", "special.erfc"),
    function("erfinv", "special.erfinv", "(p / 4)"),
    Case("p.lgamma()", "np.where(np.isinf(p), np.inf, special.gammaln(p))", "p.lgamma()"),
    function("digamma", "special.digamma", "p"),
    binary("atan2", "np.arctan2", "x, row"),
    binary("hypot", "np.hypot", "x, row"),
    binary("logaddexp", "np.logaddexp", "x, row"),
    binary("xlogy", "special.xlogy", "row, p"),
    Case("x.lerp(row, p)", "x + p * (row - x)", "x.lerp(row, p)", finite=True),
    Case(
        "x.nan_to_num(1, 2, -3)",
        "np.nan_to_num(x, nan=1, posinf=2, neginf=-3)",
        "x.nan_to_num(1, 2, -3)",
        ANY,
    ),
    Case(
        "nt.distributions.Normal(mean=row.nan_to_num(0, 0, 0), std=2).log_prob(x)",
        "-((x - np.nan_to_num(row, posinf=0, neginf=0)) ** 2) / 8 - math.log(8 * math.pi) / 2",
        "torch.distributions.Normal(row, 2).log_prob(x)",
    ),
    *(
        Case(code, f"{left} {symbol} y.astype(int)", None, INTEGERS)
        for symbol in ("<<", ">>")
        for code, left in ((f"x {symbol} y", "x.astype(int)"), (f"9 {symbol} y", 9))
    ),
]
