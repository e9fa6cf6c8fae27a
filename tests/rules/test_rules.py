"""The rules on their own. `typecheck/` and the random programs test them in use."""

import itertools

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import Float32, Floating, Int64, Integer, Twin, rules
from namedtensor.dtypes import EVERY_DTYPE
from namedtensor.rules import ANY_DIMS, ANY_DTYPE, OMITTED, UNKNOWN, TensorType
from namedtensor.rules.abstract import dtype_variable
from tests.dims import Batch, Embed, Head, Heads, Seq

X = TensorType(Float32, (Batch, Seq, Embed))
D, E = (rules.dim_variable(name, __name__, "variable") for name in "DE")
B = rules.dim_variable("*B", __name__, "variadic")


def test_promotion_is_pytorchs():
    torch = pytest.importorskip("torch")
    theirs = {dtype: getattr(torch, dtype.__name__.lower()) for dtype in EVERY_DTYPE}
    for a, b in itertools.product(EVERY_DTYPE, repeat=2):
        try:
            expected = torch.promote_types(theirs[a], theirs[b])
        except RuntimeError:
            with pytest.raises(nt.DTypeError, match="no common dtype"):
                rules.promote(a, b)
        else:
            assert theirs[rules.promote(a, b)] == expected, (a, b)
    for dtype, number in itertools.product(EVERY_DTYPE, [True, 2, 2.5, 1j]):
        expected = torch.result_type(torch.empty(1, dtype=theirs[dtype]), number)
        expected = torch.complex64 if expected is torch.complex32 else expected  # We have none.
        assert theirs[rules.promote(dtype, number)] == expected, (dtype, number)


def test_generic_dtypes_give_what_every_candidate_agrees_on():
    first, second = dtype_variable("T", Floating), dtype_variable("U", Floating)
    assert rules.promote(first, first, 2.5) is first
    assert rules.promote(first, Integer) is first
    assert rules.promote(first, second) is Floating
    assert rules.promote(Floating, nt.Float64) is nt.Float64
    assert rules.floating(Integer) is Float32
    assert rules.promote(Int64, rules.INT_OR_FLOAT) is ANY_DTYPE
    assert rules.promote(ANY_DTYPE, Float32) is ANY_DTYPE


@pytest.mark.parametrize(
    ("junk", "words"),
    [
        ("Seq", "the string 'Seq'"),
        (0, "an int"),
        (np.int64(0), "an int"),
        (None, "None"),
        (np.zeros(2), "an array without names"),
        (nt.Dim, "Dim"),
        (int, "the class int"),
        (X, r"a tensor with \[Batch, Seq, Embed\]"),
    ],
)
def test_junk_where_a_dim_belongs(junk, words):
    with pytest.raises(nt.DimError, match=rf"^sum\(\): expected a dim, but got {words}\. "):
        rules.evaluate(rules.total, "sum", (X, junk), {})


def test_a_rule_takes_only_the_parameters_that_it_names():
    def rule(x: TensorType, dim=Seq, *, into=Heads):
        return TensorType(x.dtype, (dim, into))

    def dims(*positional, **keywords):
        return rules.evaluate(rule, "f", positional, keywords).dims

    assert dims(X) == dims(X, OMITTED, "surplus", device="cpu") == (Seq, Heads)
    assert dims(X, Batch, into=Head) == (Batch, Head)
    with pytest.raises(nt.DimError, match=r"^f\(Seq, into=Seq\): Seq comes twice"):
        dims(X, Seq, into=Seq)
    with pytest.raises(nt.DimError, match=r"^f\(\): expected a named tensor, but got a float"):
        dims(1.5)


def test_only_an_unknown_argument_that_the_rule_takes_excuses_an_error():
    def needs_two(x: TensorType):
        if len(x.dims) != 2:
            raise nt.DimError("no")

    assert rules.evaluate(needs_two, "f", (TensorType(Float32, (ANY_DIMS,)),), {}) is UNKNOWN
    with pytest.raises(nt.DimError):
        rules.evaluate(needs_two, "f", (TensorType(ANY_DTYPE, (Seq,)), UNKNOWN), {"k": UNKNOWN})


@pytest.mark.parametrize(
    ("annotated", "passed", "result", "arranged", "restored"),
    [
        (
            (B, Seq, Head),
            (Seq, Batch, Head),
            (B, Seq, Head),
            (Batch, Seq, Head),
            (Seq, Batch, Head),
        ),
        ((B, Embed), (Embed, Batch), (B, Heads, Head), (Batch, Embed), (Heads, Head, Batch)),
        ((B, Seq), (Embed, Seq, Batch), (B,), (Embed, Batch, Seq), (Embed, Batch)),
        ((B, Seq), (Seq, Batch), (Head, B, Seq), (Batch, Seq), (Head, Seq, Batch)),
        ((D, Seq), (Seq, Batch), (Seq, D), (Batch, Seq), (Seq, Batch)),
        ((Twin[Seq], D), (Batch, Twin[Seq]), (D,), (Twin[Seq], Batch), (Batch,)),
    ],
)
def test_matching_by_name(annotated, passed, result, arranged, restored):
    match = rules.Match("f", {B, D}, any_order=True)
    assert match.tensor("x", annotated, passed) == arranged
    assert match.restore(match.substitute(result)) == restored
    with pytest.raises(rules.Mismatch, match="Reorder it with permute"):
        rules.Match("f", {B, D}, any_order=False).tensor("x", annotated, passed)


@pytest.mark.parametrize(("first", "second"), [((D,), (E,)), ((B,), (D,))])
def test_two_variables_never_stand_for_one_dim(first, second):
    match = rules.Match("f", {B, D, E}, any_order=False)
    match.tensor("a", first, (Seq,))
    match.tensor("b", second, (Seq,))
    with pytest.raises(nt.DimError, match="would both stand for Seq"):
        match.require_distinct()
