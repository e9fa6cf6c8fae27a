"""A formula over matrices gives NumPy's values or is refused, and a refusal's fix works.

Every size is 3, so that only names can tell a right formula from a wrong one.
"""

import contextlib
import itertools
import random
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Float64, Twin, nn, rules
from namedtensor.dims import root
from tests import dims, static
from tests.dims import Batch, Col, Head, Key, Row, Seq
from tests.gradients import check_gradients

DIMS = {
    **dict.fromkeys("fpq", (Row, Twin[Row])),
    **dict.fromkeys("rs", (Col, Twin[Col])),
    **dict.fromkeys("hg", (Col, Row)),
    **dict.fromkeys("uv", (Row,)),
    "k": (Row, Col),
    "y": (Col,),
    "ps": (Batch, Row, Twin[Row]),
    "hs": (Batch, Col, Row),
}
ARRAYS = {
    name: np.random.default_rng(seed).standard_normal((3,) * len(own))
    for seed, (name, own) in enumerate(DIMS.items())
}
SCOPE = {"nt": nt, "Twin": Twin, **vars(dims)}
PREAMBLE = "\n".join(
    ["import namedtensor as nt", "from namedtensor import Twin", "from tests.dims import *"]
    + [
        f"{name}: nt.NamedTensor{[Float64, *own]}".replace("[F", "[nt.F")
        for name, own in DIMS.items()
    ]
)

TEXTBOOK = {
    "f @ p @ f.transpose() + q": "Row, Twin[Row]",
    "h @ p @ h.transpose() + r": "Col, Twin[Col]",
    "u + p @ h.transpose() @ s @ (y - h @ u)": "Row",
    "p - p @ h.transpose() @ s @ h @ p": "Row, Twin[Row]",
    "(q - p @ h.T @ s @ h) @ p @ (q - p @ h.T @ s @ h).transpose()": "Row, Twin[Row]",
    "(p @ h.T @ s) @ r @ (p @ h.T @ s).transpose()": "Row, Twin[Row]",
    "(p + p.transpose()) / 2": "Row, Twin[Row]",
    "p * p.transpose() + (f @ p).transpose() - p.transpose() @ f.transpose()": "Row, Twin[Row]",
    "u @ p @ v + u @ (p @ v) + (p @ u) @ (v @ p)": "",
    "(y - h @ u) @ s @ (y - h @ u)": "",
    "h.T @ g + k @ h": "Row, Twin[Row]",
    "h @ h.transpose()": "Col, Twin[Col]",
    "h.transpose() @ r @ h + p": "Row, Twin[Row]",
    "p @ p @ p + p @ (p @ p)": "Row, Twin[Row]",
    "f @ p @ q - q @ f": "Row, Twin[Row]",
    "k @ r @ k.mT": "Row, Twin[Row]",
    "f @ f @ u + k @ y": "Row",
    "p + nt.outer(u, v) + nt.outer(p @ u, v @ p)": "Row, Twin[Row]",
    "hs @ ps @ hs.transpose() + r": "Batch, Col, Twin[Col]",
    "ps @ ps.transpose() @ f + hs.mT @ hs": "Batch, Row, Twin[Row]",
    "ps @ u": "Batch, Row",
}


def tensors(device="cpu"):
    return {name: nt.tensor(ARRAYS[name], *own, device=device) for name, own in DIMS.items()}


def in_numpy(formula, arrays=ARRAYS):
    return eval(formula.replace(".transpose()", ".mT"), {"nt": np, **arrays})


def as_function(formula):
    """The formula as a function of the operands that it uses, and their names."""
    names = [name for name in DIMS if re.search(rf"\b{name}\b", formula)]
    return eval(f"lambda {', '.join(names)}: {formula}", SCOPE), names


@pytest.mark.parametrize("formula", TEXTBOOK)
def test_textbook_formulas(formula, device):
    function, names = as_function(formula)
    operands = [tensors(device)[name] for name in names]
    frozen = nt.compile(function, frozen=True)
    for run in (function, nt.compile(function), frozen, frozen):
        result = run(*operands)
        assert repr(list(result.dims)) == f"[{TEXTBOOK[formula]}]"
        np.testing.assert_allclose(result.numpy(), in_numpy(formula), atol=1e-10)
    check_gradients(function, *operands)

    first, *shared = operands
    mapped = nt.vmap(function, nt.stack([first, first * first], Key), *shared, over=Key)
    other = in_numpy(formula, ARRAYS | {names[0]: ARRAYS[names[0]] ** 2})
    np.testing.assert_allclose(mapped.numpy(), [in_numpy(formula), other], atol=1e-10)


def is_aligned_by_name(symbol, a, b):
    """Whether unrelated dims meet by name where NumPy goes by position. That is intended."""
    if symbol == "@":
        return len(b) > 2 and a[-len(b) : -2] != b[:-2]
    short, long = sorted((a, b), key=len)
    if len(short) == 1:  # A vector spreads along the dim that it is named for.
        return short != long[-1:]
    return list(map(root, short)) != list(map(root, long[len(long) - len(short) :]))


def random_formulas(seed, count):
    """Each formula with its tensor or its refusal. Later ones are made of earlier ones."""
    source, known = random.Random(seed), tensors()
    by_dims = defaultdict(list)
    for name, x in known.items():
        by_dims[x.dims].append(name)
    for _ in range(count):
        # Drawn by their dims first, so that rare orders of twins are used as often as common ones.
        a, b = (source.choice(source.choice([*by_dims.values()])) for _ in "ab")
        symbol = source.choice([*"@@@@+*", ".transpose()", ".transpose()", ".T", ".mT"])
        formula = f"({a} {symbol} {b})" if len(symbol) == 1 else a + symbol
        try:
            step = f"a {symbol} b" if len(symbol) == 1 else f"a{symbol}"
            result = eval(step, {"a": known[a], "b": known[b]})
        except nt.DimError as refusal:
            yield formula, refusal
            continue
        if len(symbol) > 1 or not is_aligned_by_name(symbol, known[a].dims, known[b].dims):
            yield formula, result
            if len(formula) < 100 and (result.ndim < 3 or result.dims[0] is Batch):
                known[formula] = result
                by_dims[result.dims].append(formula)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_formula_is_numpys_or_is_refused(seed):
    tally = Counter()
    for formula, result in random_formulas(seed, 1500):
        if isinstance(result, nt.DimError):
            tally["refused"] += 1
        else:
            np.testing.assert_allclose(
                result.numpy(), in_numpy(formula), 1e-9, 1e-9, err_msg=formula
            )
            tally["square" if len(set(map(root, result.dims))) < result.ndim else "other"] += 1
    assert min(tally[kind] for kind in ("refused", "square", "other")) > 100, tally


def test_mypy_agrees_on_textbook_and_random_formulas():
    outcomes = {each: eval(each, SCOPE | tensors()) for each in TEXTBOOK}
    outcomes |= random_formulas(4, 300)
    expected = [
        f"error: {x}" if isinstance(x, nt.DimError) else static.spelled(x)
        for x in outcomes.values()
    ]
    assert static.inferred(PREAMBLE, list(outcomes)) == expected


def test_a_generic_type_stays_true_when_variables_stand_for_twins():
    def outcome(rule, operands):
        with contextlib.suppress(nt.DimError):
            return rule(*(rules.TensorType(Float64, each) for each in operands)).dims

    d, e = (rules.dim_variable(name, "", "variable") for name in "DE")
    shapes = [x for rank in (1, 2) for x in itertools.permutations((d, Twin[d], e, Row), rank)]
    calls = [
        (rule, [x])
        for rule in (rules.transpose, rules.swap_last, rules.reverse_dims)
        for x in shapes
    ]
    calls += itertools.product((rules.matmul, rules.outer), itertools.product(shapes, repeat=2))
    compared = 0
    for first, second in itertools.permutations((Col, Twin[Col], Twin[Twin[Col]], Twin[Row]), 2):
        meaning = {d: first, Twin[d]: Twin[first], e: second, Row: Row}
        for rule, operands in calls:
            promised = outcome(rule, operands)
            names = {*itertools.chain(*operands, promised or ())} & meaning.keys()
            # A call in which two names stand for one dim is refused before the body runs.
            if promised is not None and len({meaning[x] for x in names}) == len(names):
                real = outcome(rule, [tuple(map(meaning.get, x)) for x in operands])
                assert real in (
                    None,
                    tuple(meaning.get(x) or Twin[meaning[x.of]] for x in promised),
                )
                compared += real is not None
    assert compared > 1000


def fixes(code, **operands):
    """What each fix gives that the refusal of `code` suggests."""
    with pytest.raises(nt.DimError) as refusal:
        eval(code, SCOPE | operands)
    suggested = re.search(r"\. Use (.*)\.$", str(refusal.value))[1].split(", or ")
    return [eval(each, SCOPE | operands) for each in suggested]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("p", "h", ["p @ h.T"]),
        ("k", "p", ["k.T @ p"]),
        ("h", "g", ["h @ g.T", "h.T @ g"]),
        ("hs", "hs", ["hs @ hs.mT", "hs.mT @ hs"]),
        ("k", "u", ["k.T @ u"]),
        ("f", "ps", ["f @ ps"]),
        ("h", "ps", ["h @ ps"]),
        ("u", "ps", ["u @ ps"]),
        ("ps", "ps @ u", ["(ps @ (ps @ u)[..., None])[..., 0]"]),
        ("hs", "ps @ u", ["(hs @ (ps @ u)[..., None])[..., 0]"]),
        ("(h @ p).T", "h", ["(h @ p).T @ h"]),
        ("p.swap_dims(Row, Twin[Row])", "q.swap_dims(Row, Twin[Row])", ["p @ q"]),
        ("p", "q.swap_dims(Row, Twin[Row])", ["p @ q"]),
        ("nt.vmap(f.matmul, p, over=Twin[Row])", "q", ["f @ p @ q"]),
        ("ps.rename(Batch, Col).permute(Twin[Row], Row, Col)", "y", ["ps.transpose(1, 2, 0) @ y"]),
    ],
)
def test_the_fix_for_a_product_gives_the_matrix_product(a, b, expected):
    a, b = (eval(each, SCOPE | tensors()) for each in (a, b))
    for found, formula in zip(fixes("a @ b", a=a, b=b), expected, strict=True):
        np.testing.assert_allclose(found.numpy(), in_numpy(formula), atol=1e-12)


def test_every_fix_for_a_product_runs():
    names = (Batch, Row, Twin[Row], Col)
    shapes = [each for rank in (1, 2, 3) for each in itertools.permutations(names, rank)]
    count = 0
    for a, b in itertools.product([nt.ones(*(dim(1) for dim in x)) for x in shapes], repeat=2):
        try:
            rules.matmul(*(rules.TensorType(x.dtype, x.dims) for x in (a, b)))
        except nt.DimError as refusal:
            count += len(fixes("a @ b", a=a, b=b)) if ". Use " in str(refusal) else 0
    assert count > 500


def test_the_other_fixes_give_what_numpy_does():
    x = tensors()
    for code, operands, expected in [
        ("x.T", {"x": x["p"]}, "p.T"),
        ("x.mT", {"x": x["ps"]}, "ps.mT"),
        ("x.T", {"x": x["ps"].permute(..., Batch)}, "ps.mT"),
        ("nt.outer(a, b)", {"a": x["u"] @ x["p"], "b": x["v"]}, "nt.outer(u @ p, v)"),
        ("nt.affine(bias, (w, x))", {"bias": x["q"], "w": x["f"], "x": x["p"]}, "q + f @ p"),
    ]:
        (found,) = fixes(code, **operands)
        np.testing.assert_allclose(found.numpy(), in_numpy(expected), atol=1e-12)


@pytest.mark.parametrize("symbol", ["+", "+="])
@pytest.mark.parametrize(
    ("a", "b"),
    [("u", "u @ p"), ("h @ p", "r @ h"), ("h @ p", "(k @ r).T"), ("p", "(h @ p).T @ (h @ p)")],
)
def test_the_fix_for_a_leftover_twin_gives_the_sum(a, symbol, b):
    operands = {name: eval(code, tensors()).clone() for name, code in (("a", a), ("b", b))}
    with pytest.raises(nt.DimError, match="left over from `@`") as refusal:
        exec(f"a {symbol} b", dict(operands))
    for name, x in operands.items():
        for calls, shown in re.findall(r"(rename.*?) on (\[.*?\])(?: and|\.$)", str(refusal.value)):
            if shown == repr(list(x.dims)):
                operands[name] = eval(f"x.{calls}", SCOPE | {"x": x})
    found = operands["a"] + operands["b"]
    np.testing.assert_allclose(found.numpy(), in_numpy(f"{a} + {b}"), atol=1e-12)


def test_dot_and_einsum_do_not_suggest_the_transposed_product():
    scope = SCOPE | {"a": tensors()["p"], "b": tensors()["v"]}
    with pytest.raises(nt.DimError, match="To contract Row with Twin") as refusal:
        eval("nt.dot(a, b, over=Twin[Row])", scope)
    b = re.search(r"pass (.*)\.$", str(refusal.value))[1]
    found = eval(f"nt.dot(a, {b}, over=Twin[Row])", scope)
    np.testing.assert_allclose(found.numpy(), in_numpy("p @ v"))
    with pytest.raises(nt.DimError, match="over a dim and its twin, use @"):
        eval("nt.einsum(a, b, to=Row)", scope)


def test_reordering_moves_no_value_and_transposing_does():
    p = tensors()["p"]
    backward = p.swap_dims(Row, Twin[Row])
    assert nt.equal(backward, p) and nt.equal(p.permute(Twin[Row], Row), p)
    assert not nt.allclose(p, p.transpose())
    assert backward.transpose().dims == backward.dims
    assert nt.equal(backward.transpose(), p.transpose())


def test_the_fix_for_a_backward_jacobian_gives_the_jacobian():
    x = nt.tensor(ARRAYS["u"], Row, requires_grad=True)
    (found,) = fixes("nt.jacobian(y, wrt=x)", x=x, y=x @ tensors()["p"])
    np.testing.assert_allclose((tensors()["q"] - found).numpy(), in_numpy("q - p.T"))


def test_a_square_layer_and_a_jacobian_are_matrices():
    layer, x = nn.Linear(Row(3), Row(3), bias=False), nt.randn(Row(3), requires_grad=True)
    assert nt.allclose(layer.weight @ x, layer(x), atol=1e-6)
    assert nt.allclose(nt.jacobian(layer(layer(x)), wrt=x), layer.weight @ layer.weight, atol=1e-6)
    assert nt.equal(nt.identity(Row(3)) @ layer.weight, layer.weight)


@pytest.mark.parametrize("key", [Key, Twin[Seq]])
@pytest.mark.parametrize("name", ["mask", "bias"])
def test_padding_without_the_keys_is_refused_and_the_fix_hides_it(name, key):
    q, real = nt.randn(Batch(2), Seq(4), Head(3)), nt.arange(Seq(4)).expand(Batch(2)) < 3
    k, given = q.rename(Seq, key), real if name == "mask" else nt.where(real, 0.0, -np.inf)

    def attend(k, **options):
        return nn.attention(q, k, k, query=Seq, key=key, over=Head, **options)

    with pytest.raises(nt.DimError, match=f"the {name} has .Batch, Seq.. It needs") as refusal:
        attend(k, **{name: given})
    fixed = eval(re.search(r"pass (.*)\.$", str(refusal.value))[1], SCOPE | {name: given})
    assert nt.allclose(attend(k, **{name: fixed}), attend(k[key, :3]), atol=1e-6)
