"""Annotations in each of the ways that Python stores them, and in its newer syntax.

The programs are strings, since older releases of Python could not parse this file otherwise.
"""

import sys
import textwrap
import types

import pytest

import namedtensor as nt
from tests import static

HEADER = """\
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, TypeVar, TypeVarTuple
import numpy as np
import namedtensor as nt
from namedtensor import Dim, Float32, Floating, NamedTensor as NT, Twin, nn
from tests.dims import Batch, Embed, Hidden
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Sequence
    from elsewhere import Field, Gone, Tokens, lazy
    from namedtensor import NamedTensor
X = NT[Float32, Batch, Embed]
x, flipped = nt.ones(Batch(2), Embed(3)), nt.ones(Embed(3), Batch(2))
"""
POSTPONED = "from __future__ import annotations\n"


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


@pytest.fixture
def load(monkeypatch):
    def load(source, name="program"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        module.raises = pytest.raises
        exec(compile(source, name, "exec"), vars(module))
        return module

    return load


@pytest.fixture(
    params=[pytest.param(POSTPONED, id="postponed"), pytest.param("", id="lazy", marks=since(14))]
)
def run(request, load):
    """Runs a program whose annotations are not evaluated where they stand."""
    return lambda body: load(request.param + HEADER + textwrap.dedent(body))


@pytest.fixture(params=[POSTPONED, ""], ids=["postponed", "plain"])
def run_either(request, load):
    return lambda body: load(request.param + HEADER + textwrap.dedent(body))


@pytest.mark.parametrize("decorator", ["checked", "by_name"])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("Namespace", "object()"),
        ("'Namespace'", "{'rate': 0.1}"),
        ("Namespace | None", "None"),
        ("int | lazy.Options", "'text'"),
        ("Sequence[int]", "(1, Batch(2))"),
        ("list[Namespace]", "None"),
        ("tuple[Namespace, Any]", "(0, flipped)"),
        ("Callable[[X], NT[Float32, Gone]]", "abs"),
        ("Annotated[int, Field(gt=0)]", "1"),
        ("X | Namespace", "object()"),
        ("X | Namespace", "x"),
        ("list[X] | Namespace", "[1]"),
        ("type[Gone]", "Batch"),
        ("Gone", "NamedTuple('Gone', [('a', Any)])(x)"),
        ("np.absent.Thing", "0"),
        ("int[str]", "0"),
        ("'any words at all'", "0"),
    ],
)
def test_what_is_no_tensor_is_ignored(run, decorator, annotation, value):
    run(f"""
        @nt.{decorator}
        def f(a: X, options: {annotation}) -> {annotation}:
            return options
        value = {value}
        assert f(x, value) is value and f(options=value, a=x) is value
        with raises(nt.DimError, match="a has"):
            f(x.sum(Embed), value)
    """)


@pytest.mark.parametrize("decorator", ["checked", "by_name"])
@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        ("NamedTensor[Float32, Batch, Embed]", "np.ones(2)", "uses NamedTensor"),
        ("NamedTensor | None", "None", "uses NamedTensor"),
        ("Gone[Float32, Batch]", "0", "uses Gone"),
        ("NT[Gone, Batch, Embed]", "x", "uses Gone"),
        ("NT[Float32, Batch, lazy.Embed]", "x", "uses lazy"),
        ("NT[Float32, *Gone]", "x", "uses Gone"),
        ("NT[Float32, Twin[Gone]] | None", "None", "uses Gone"),
        ("Tokens", "x", "a is a tensor, but its annotation uses Tokens"),
        ("Tokens[Batch] | None", "x", "uses Tokens"),
        ("Tokens", "{'k': [0, x]}", "a holds a tensor"),
        ("list[Tokens]", "[x]", "uses Tokens"),
        ("Sequence[X]", "[x]", "uses Sequence"),
        ("NT[Float32, np.absent]", "x", "cannot be evaluated"),
    ],
)
def test_a_tensor_is_never_left_unchecked(run, decorator, annotation, value, words):
    run(f"""
        @nt.{decorator}
        def takes(a: {annotation}): ...
        @nt.{decorator}
        def gives(a) -> {annotation}:
            return a
        for _ in range(2):
            with raises(TypeError, match="^takes.*{words}"):
                takes({value})
            with raises(TypeError, match="^gives"):
                gives({value})
    """)


def test_an_ignored_argument_may_be_cyclic_and_is_looked_at_afresh(run):
    run("""
        @nt.checked
        def f(a: X, options: Namespace): ...
        options = {"layers": [1, 2]}
        options["root"] = options
        f(x, options)
        f(x, options=options)
        with raises(TypeError, match="options holds a tensor"):
            f(x, {"layers": [1, x]})
    """)


def test_a_name_may_arrive_after_the_first_call(run):
    run("""
        @nt.checked
        def f(a: Tokens | None, options: Namespace = None): ...
        f(None)
        Tokens = X
        f(x)
        with raises(nt.DimError):
            f(flipped)
    """)


def test_local_names_outlive_their_scope_and_hide_global_ones(run):
    run("""
        def make():
            class Embed(Dim): ...
            class Holder:
                Row = NT[Float32, Embed]
                @nt.checked
                def f(self, a: Row, b: NT[Float32, Embed], options: Namespace = None) -> Holder:
                    return self
            return Holder(), nt.ones(Embed(1))
        holder, row = make()
        holder.f(row, row)
        for args in [(x.sum(Batch), row), (row, x.sum(Batch))]:
            with raises(nt.DimError):
                holder.f(*args)
    """)


@since(14)
def test_a_local_dim_may_come_after_the_function(load):
    body = """
        def make():
            @nt.checked
            def f(a: NT[Float32, Late], options: Namespace = None): ...
            class Late(Dim): ...
            return f, nt.ones(Late(1))
        f, row = make()
        f(row)
        with raises(nt.DimError):
            f(x)
    """
    load(HEADER + textwrap.dedent(body))


def test_every_decorator_ignores_what_is_no_tensor(run):
    run("""
        def loss(w: NT, options: Namespace | None = None):
            return (w * w).sum()
        assert nt.compile(loss)(x).item() == nt.compile(frozen=True)(loss)(x).item() == 6
        assert nt.vmap(loss, x, over=Batch).tolist() == [3, 3]
        w = nt.ones(Embed(1), requires_grad=True)
        custom = nt.custom_grad(lambda grad, out, w, options: 7 * w)(loss)
        assert nt.grad(custom(w), wrt=w).tolist() == [7]

        def make():
            def rule(a: nt.rules.TensorType, options: Namespace) -> nt.rules.TensorType:
                return nt.rules.TensorType(a.dtype, nt.rules.remove(a, Embed))
            @nt.operation
            def pooled(a: NamedTensor, options: Namespace) -> Annotated[NamedTensor, rule]:
                return a.sum(Embed)
            return pooled
        assert make()(x, None).dims == (Batch,)

        @nt.operation
        def lost(a) -> Annotated[NT, lazy.rule]: ...
        with raises(TypeError, match="uses lazy"):
            lost(x)
    """)


def test_a_generic_class_with_names_for_the_type_checker(run):
    run("""
        def make():
            D, B = TypeVar("D", bound=Dim), TypeVarTuple("B")
            class Pool(nn.Module, Generic[D]):
                options: Namespace
                def __init__(self, over: D, options: Namespace | None = None):
                    self.over = over
                @nt.by_name
                def __call__(self, a: NT[Float32, *B, D]) -> NT[Float32, *B]:
                    return a.sum(a.dims[-1])
            return Pool
        assert make()(Batch(2))(x).dims == (Embed,)
    """)


def test_a_local_class_shows_its_dims_beside_local_ones(run):
    run("""
        def make():
            class Local(Dim): ...
            D, B = TypeVar("D", bound=Dim), TypeVarTuple("B")
            Row = NT[Float32, Local, D]
            class Pool(Generic[D]):
                def __init__(self, mean: Row[D]):
                    self.mean = mean
                @nt.by_name
                def __call__(self, a: NT[Float32, *B, D]) -> NT[Float32, *B]:
                    return a.sum(a.dims[-1])
            @dataclass
            class Fields(Generic[D]):
                mean: NT[Float32, Local, D]
                @nt.by_name
                def __call__(self, a: NT[Float32, *B, D]) -> NT[Float32, *B]:
                    return a.sum(a.dims[-1])
            return [cls(nt.ones(Local(1), Batch(2))) for cls in (Pool, Fields)]
        assert [pool(x).dims for pool in make()] == [(Embed,), (Embed,)]
    """)


def test_a_field_is_read_in_the_module_that_declares_it(run, load):
    base = "Row = NT[Float32, Embed]\n@dataclass\nclass Base:\n    row: Row\n"
    load(POSTPONED + HEADER + base, "declaring")
    run("""
        from declaring import Base
        Row = NT[Float32, Batch]
        @nt.checked
        @dataclass
        class Derived(Base):
            column: InitVar[Row]
            options: Namespace | None = None
        row, column = x.sum(Batch), x.sum(Embed)
        Derived(row, column)
        for args in [(column, column), (row, row)]:
            with raises(nt.DimError):
                Derived(*args)
    """)


@since(12)
@pytest.mark.parametrize(
    ("aliases", "annotation"),
    [
        ("type A[In: Dim, Out: Dim] = NT[Float32, Out, In]", "A[Embed, Batch]"),
        ("type A[D, E, T] = NT[T, E, D]", "A[Embed, Batch, Float32]"),
        ("type A[D, E] = NT[Float32, E, D]; type C[D, E] = A[E, D]", "C[Batch, Embed]"),
        ("type A[Unused, D] = NT[Float32, D, Embed]", "A[Hidden, Batch]"),
        ("type A[D, *B] = NT[Float32, *B, D]", "A[Embed, Batch]"),
        ("type A[*B, T] = NT[T, *B] | None", "A[Batch, Embed, Float32]"),
        ("type A[T] = T", "A[X]"),
        ("type A = X | list[A]", "A"),
        ("type A = Batch", "NT[Float32, A, Embed]"),
        pytest.param("type A = tuple[Batch, Embed]", "NT[Float32, *A]", marks=since(14)),
        ("type A[D, E] = tuple[E, D]", "NT[Float32, *A[Embed, Batch]]"),
        pytest.param("type A[D, E = Batch] = NT[Float32, E, D]", "A[Embed]", marks=since(13)),
    ],
)
def test_type_statements(run_either, aliases, annotation):
    run_either(f"""
        {aliases}
        def seen(a: {annotation}):
            return a.dims
        assert nt.by_name(seen)(x) == nt.by_name(seen)(flipped) == nt.checked(seen)(x) == x.dims
        with raises(nt.DimError):
            nt.checked(seen)(flipped)
    """)


@since(12)
def test_lazy_aliases_and_bounds(run_either):
    run_either("""
        type Json = dict[str, Json] | Rows | int
        type Rows = list[Json]
        type Options = Namespace | None
        type Lost = NT[Float32, Gone]
        @nt.checked
        def f[C: Namespace](data: Json, options: Options, config: C, a: Lost = None): ...
        f("anything", None, 0)
        with raises(TypeError, match="uses Gone"):
            f(0, None, 0, x)
        @nt.checked
        def g[T: Gone](a: NT[T, Batch, Embed]): ...
        with raises(TypeError, match="uses Gone"):
            g(x)
    """)


GENERIC = """
type Row[D: Dim, T: Floating] = NT[T, D]

class Pool[D: Dim](nn.Module):
    def __init__(self, over: D) -> None:
        self.over = over
    @nt.by_name
    def __call__[T: Floating, *B](self, a: NT[T, *B, D]) -> NT[T, *B]:
        @nt.checked
        def inner(b: NT[T, *B, D]) -> NT[T, *B]:
            return b.sum(self.over)
        return inner(a)

class Renamed[E: Dim](Pool[E]): ...

@nt.checked
@dataclass(frozen=True, slots=True)
class Scaler[F: Dim]:
    mean: Row[F, Float32]
    @nt.by_name
    def __call__[*B](self, a: NT[Float32, *B, F]) -> NT[Float32, *B, F]:
        return a - self.mean
"""


@since(12)
@pytest.mark.parametrize("is_local", [False, True])
def test_classes_with_type_parameters(run_either, is_local):
    source = GENERIC
    if is_local:
        # Postponed annotations reach only the local names of a function that is still running.
        source = source.replace("b: NT[T, *B, D]) -> NT[T, *B]", "b: NT) -> NT")
        source = f"def make():{textwrap.indent(source, '    ')}    return Pool, Renamed, Scaler\n"
        source += "Pool, Renamed, Scaler = make()"
    program = run_either(source)
    x, batch, embed = program.x, program.Batch, program.Embed
    for pool in (program.Pool, program.Renamed):
        assert (pool(batch(2))(x).dims, pool(embed(3))(x).dims) == ((embed,), (batch,))
    assert program.Scaler(nt.arange(batch(2)) * 1.0)(x).tolist() == [[1, 1, 1], [0, 0, 0]]
    with pytest.raises(nt.DimError, match="mean has"):
        program.Scaler(x)


@since(12)
def test_mypy_agrees_about_type_parameters(run_either):
    calls = ["Pool(Batch(2))(x)", "Renamed(Embed(3))(x)", "Scaler(x.sum(Embed))(x)"]
    program = run_either(GENERIC)
    header = [line for line in HEADER.splitlines() if "elsewhere" not in line]
    found = static.inferred("\n".join(header) + GENERIC, calls)
    assert found == [static.spelled(eval(call, vars(program))) for call in calls]
