"""`@nt.checked`, `@nt.by_name` and `x.expect`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Generic, Optional, TypeVar, TypeVarTuple

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import namedtensor as nt
from namedtensor import Dim, Float32, Float64, Floating, Int64, NamedTensor as NT, Twin
from tests.dims import Batch, Embed, Head, Heads, Hidden, Key, Seq

T = TypeVar("T", bound=Floating)
D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
B = TypeVarTuple("B")
Rows = NT[Float32, *B, Embed]
Lazy = TypeAliasType("Lazy", NT[Float32, D, Embed], type_params=(D,))

x = nt.zeros(Batch(2), Embed(3))
flipped = nt.zeros(Embed(3), Batch(2))
other = nt.zeros(Batch(2), Hidden(3))
X = NT[Float32, Batch, Embed]


def taking(*annotations):
    def f(a, b=None):
        return a

    f.__annotations__ = dict(zip("ab", annotations, strict=False))
    return nt.checked(f)


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (X, x, other),
        (X, x, flipped),
        (X, x, np.zeros((2, 3))),
        (X, x, None),
        ("X", x, other),
        (NT, other, 1.0),
        (NT[Float32], nt.zeros(), x),
        (NT[Any, Any, Embed], x, nt.zeros(Embed(3))),
        (NT[Float32, *tuple[Any, ...], Embed], x, other),
        (NT[Float32, D, Twin[D]], nt.zeros(Seq(2), Twin[Seq](2)), x),
        (Rows[Batch], x, nt.zeros(Seq(2), Embed(3))),
        (Rows[*B], nt.zeros(Embed(3)), flipped),
        (Lazy[Batch], x, nt.zeros(Seq(2), Embed(3))),
        (Annotated[X, "note"], x, other),
        (X | None, None, other),
        (Optional["X"], x, 3),
        (X | float, 2, "text"),
        (X | NT[Float32, Batch, Hidden], other, flipped),
        (list[X], [x, x], [x, other]),
        (list[X], [], x),
        (Sequence[X], (x,), (other,)),
        (Iterable[X], iter([x]), [other]),
        (tuple[X, int], (x, 1), (x,)),
        (tuple[X, ...], (x, x, x), (x, x, other)),
        (Mapping[str, list[X | None]], {"a": [x, None]}, {"a": [None, other]}),
        (type[Seq], Seq, Key),
        (Seq, Seq(2), 2),
    ],
)
def test_annotations_are_enforced(annotation, good, bad):
    f = taking(annotation)
    for _ in range(2):  # The second round meets the cache.
        assert f(good) is good and f(a=good) is good
        with pytest.raises(nt.DimError, match=r"^f\(\): a"):
            f(bad)


def test_dtypes():
    wide = x.astype(Float64)
    with pytest.raises(nt.DTypeError, match="a is Float64, but is annotated Float32"):
        taking(X)(wide)
    f = taking(NT[T, *B], NT[T, *B])
    f(wide, wide)
    with pytest.raises(nt.DTypeError, match="annotated T, which a makes Float32"):
        f(x, wide)
    with pytest.raises(nt.DTypeError, match="annotated Floating"):
        f(x.astype(Int64), x.astype(Int64))


def test_variables_and_sizes_hold_across_arguments():
    f = taking(NT[Float32, D, Embed], NT[Float32, D])
    f(x, nt.zeros(Batch(2)))
    with pytest.raises(nt.DimError, match=r"b has \[Seq\], but is annotated \[Batch\]"):
        f(x, nt.zeros(Seq(2)))
    with pytest.raises(nt.SizeError, match=r"a has Batch\(2\), but b has Batch\(1\)"):
        f(x, nt.zeros(Batch(1)))


def test_star_arguments():
    @nt.checked
    def f(*xs: X, **named: NT[Float32, Batch, Hidden]): ...

    f(x, x, key=other)
    with pytest.raises(nt.DimError, match=r"xs\[1\] has"):
        f(x, other)
    with pytest.raises(nt.DimError, match="key has"):
        f(key=x)


def test_the_result_is_checked_on_every_call_and_may_change_size():
    @nt.checked
    def f(a: NT[T, D, Embed], result) -> tuple[NT[T, D], int]:
        return result, 0

    f(x, nt.zeros(Batch(7)))
    with pytest.raises(nt.DimError, match=r"result\[0\] has \[Seq\], but is annotated \[Batch\]"):
        f(x, nt.zeros(Seq(2)))
    with pytest.raises(nt.DTypeError):
        f(x, nt.zeros(Batch(2), dtype=Float64))


def test_postponed_annotations_may_name_local_dims():
    def make():
        class Local(Dim): ...

        class Holder:
            @nt.checked
            def f(self, a: "NT[Float32, Local]") -> "Holder":
                return self

        return Holder(), Local

    holder, local = make()
    holder.f(nt.zeros(local(1)))
    with pytest.raises(nt.DimError):
        holder.f(x)


@pytest.mark.parametrize(
    ("annotation", "complaint"),
    [(NT[Batch, Seq], "not a dtype"), (NT[Float32, int], "not a dim"), ("Gone", "uses Gone")],
)
def test_a_wrong_annotation_is_explained(annotation, complaint):
    with pytest.raises(TypeError, match=complaint):
        taking(annotation)(x)


@pytest.mark.parametrize("decorator", [nt.checked, nt.by_name])
def test_two_variables_never_stand_for_one_dim(decorator):
    @decorator
    def scores(q: NT[T, D, Head], k: NT[T, E, Head]) -> NT[T, D, E]:
        return nt.dot(q, k, over=Head)

    q = nt.zeros(Seq(2), Head(3))
    assert scores(q, q.rename(Seq, Key)).dims == (Seq, Key)
    with pytest.raises(nt.DimError, match="D and E would both stand for Seq"):
        scores(q, q)


@nt.by_name
def centred(a: NT[T, *B, D, Head], over: type[D]) -> tuple[NT[T, *B, D, Head], NT[T, *B, Head]]:
    assert a.dims[-2:] == (over, Head)
    return a - a.mean(over), a.mean(over)


def test_by_name_finds_dims_and_gives_the_callers_order_back(device):
    a = nt.randn(Head(2), Seq(3), Batch(4), Heads(5), device=device, requires_grad=True)
    whole, mean = centred(over=Seq, a=a)
    assert (whole.dims, mean.dims) == (a.dims, (Head, Batch, Heads))
    np.testing.assert_allclose(whole.numpy(), (a - a.mean(Seq)).numpy(), atol=1e-6)
    mean.sum().backward()
    np.testing.assert_allclose(a.grad.numpy(), 1 / 3, rtol=1e-6)
    whole[Seq, 0] = 0.0  # A result is the caller's own.
    with pytest.raises(nt.DimError, match=r"centred\(\): a has"):
        centred(a, Key)


def test_by_name_loses_no_write():
    @nt.by_name
    def clear(a: X) -> None:
        a[Batch, 0] = 0.0

    with pytest.raises(nt.WriteError):
        clear(flipped)


@pytest.mark.parametrize("order", [(nt.checked, nt.by_name), (nt.by_name, nt.checked)])
def test_the_decorators_stack_in_either_order(order):
    def f(a: X) -> X:
        return a

    both = order[0](order[1](f))
    assert both(flipped).dims == flipped.dims
    with pytest.raises(nt.DTypeError):
        both(flipped.astype(Float64))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("decorator", [nt.checked, nt.by_name])
def test_inside_and_around_compile(decorator, frozen):
    def double(a: "X") -> "X":
        return a * 2

    compile = nt.compile(frozen=frozen)
    for f in (decorator(compile(double)), compile(decorator(double))):
        for _ in range(3):
            a = nt.randn(*(x if decorator is nt.checked else flipped).shape)
            assert f(a).tolist() == (a * 2).tolist()
        with pytest.raises(nt.DimError):
            f(other)


def test_a_generic_class_lends_its_dims():
    class Pool(Generic[D]):
        def __init__(self, over: D, keep=True):
            if keep:
                self.over = over

        @nt.by_name
        def __call__(self, a: NT[T, *B, D]) -> NT[T, *B]:
            return a.sum(a.dims[-1])

    assert Pool(Batch(2))(x).dims == (Embed,)
    assert Pool(Embed(3))(x).dims == (Batch,)
    assert Pool[Batch](Batch(2), keep=False)(x).dims == (Embed,)
    with pytest.raises(nt.DimError, match="nothing says which dim D stands for"):
        Pool(Batch(2), keep=False)(x)


def test_expect():
    assert x.expect(Batch(2), Embed, dtype=Floating) is x
    with pytest.raises(nt.DimError, match="Reorder them with permute"):
        x.expect(Embed, Batch)
    with pytest.raises(nt.SizeError, match=r"^expect\(Batch, Embed\).*not Batch\(3\)"):
        x.expect(Batch(3), Embed)
    with pytest.raises(nt.DTypeError, match="is Float32, not Int64"):
        x.expect(Batch, Embed, dtype=Int64)
    with pytest.raises(nt.DimError, match="expected a dim"):
        x.expect("Batch", Embed)
