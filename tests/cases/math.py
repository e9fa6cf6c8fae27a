"""Mathematical functions and activations."""

from .table import FLOATS, NUMERIC, Case


def function(name, operand="x", dtypes=FLOATS, numpy=None):
    code = f"{operand}.{name}()"
    return Case(code, numpy or f"np.{name}({operand})", code, dtypes)


SOFTPLUS = "(np.maximum({0}, 0) + np.log1p(np.exp(-abs({0}))))"
SIGMOID = "(1 / (1 + np.exp(-{0})))"

CASES = [
    *(
        function(name, dtypes=NUMERIC)
        for name in ("abs", "sign", "square", "floor", "ceil", "round")
    ),
    *(function(name, "p") for name in ("sqrt", "reciprocal", "log", "log1p", "tan")),
    *(function(name) for name in ("exp", "expm1", "sin", "cos", "tanh")),
    function("rsqrt", "p", numpy="1 / np.sqrt(p)"),
    function("erf", numpy="special.erf(x)"),
    function("relu", dtypes=NUMERIC, numpy="np.maximum(x, 0)"),
    function("sigmoid", numpy=SIGMOID.format("x")),
    Case("x.leaky_relu()", "np.maximum(x, x * 0.01)", "F.leaky_relu(x)"),
    Case("x.elu(0.5)", "np.maximum(x, 0) + 0.5 * np.expm1(np.minimum(x, 0))", "F.elu(x, 0.5)"),
    Case("x.celu(2.0)", "np.maximum(x, 0) + 2 * np.expm1(np.minimum(x, 0) / 2)", "F.celu(x, 2.0)"),
    Case(
        "x.selu()",
        "1.0507009873554805 * (np.maximum(x, 0) + 1.6732632423543772 * np.expm1(np.minimum(x, 0)))",
        "F.selu(x)",
    ),
    Case("x.gelu()", "x * special.ndtr(x)", "F.gelu(x)"),
    Case(
        "x.gelu('tanh')",
        "0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))",
        "F.gelu(x, approximate='tanh')",
    ),
    Case("x.log_sigmoid()", "-" + SOFTPLUS.format("-x"), "F.logsigmoid(x)"),
    Case("x.hard_sigmoid()", "(x / 6 + 0.5).clip(0, 1)", "F.hardsigmoid(x)"),
    Case("x.hard_sigmoid(slope=0.2)", "(x * 0.2 + 0.5).clip(0, 1)", "(x * 0.2 + 0.5).clip(0, 1)"),
    Case("x.hard_tanh()", "x.clip(-1, 1)", "F.hardtanh(x)"),
    Case("x.mish()", f"x * np.tanh({SOFTPLUS.format('x')})", "F.mish(x)"),
    Case("x.silu()", "x * " + SIGMOID.format("x"), "F.silu(x)"),
    Case("x.swish(1.5)", "x * " + SIGMOID.format("x * 1.5"), "x * (x * 1.5).sigmoid()"),
    Case("x.swish(row)", "x * " + SIGMOID.format("x * row"), "x * (x * row).sigmoid()"),
    Case("x.softplus()", SOFTPLUS.format("x"), "F.softplus(x)"),
    Case(
        "x.softplus(2.0, 3.0)",
        f"np.where(x * 2 > 3, x, {SOFTPLUS.format('x * 2')} / 2)",
        "F.softplus(x, 2.0, 3.0)",
    ),
    Case("x.softshrink()", "x - x.clip(-0.5, 0.5)", "F.softshrink(x)"),
    Case("x.softsign()", "x / (1 + abs(x))", "F.softsign(x)"),
    Case("x.threshold(1.5, -2)", "np.where(x <= 1.5, -2, x)", "F.threshold(x, 1.5, -2)"),
]
