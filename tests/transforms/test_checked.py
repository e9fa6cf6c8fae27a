"""`@nt.checked`, `@nt.by_name` and `x.expect`."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from itertools import permutations
from typing import Annotated, Any, Final, Generic, Optional, TypeVar, TypeVarTuple, Union

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import namedtensor as nt
from namedtensor import Dim, Float32, Float64, Floating, Int64, NamedTensor as NT, Twin, nn
from tests.dims import Batch, Embed, Head, Heads, Hidden, Key, Seq

T = TypeVar("T", bound=Floating)
D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
B = TypeVarTuple("B")
Rows = NT[Float32, *B, Embed]
Lazy = TypeAliasType("Lazy", NT[Float32, D, Embed], type_params=(D,))
Reversed = TypeAliasType("Reversed", NT[Float32, E, D], type_params=(D, E))
Last = TypeAliasType("Last", NT[Float32, *B, D], type_params=(D, B))
Tree = Union["X", list["Tree"], dict[str, "Tree"]]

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
        (Lazy, nt.zeros(Seq(2), Embed(3)), other),
        (Reversed[Embed, Batch], x, flipped),
        (Reversed[D, Twin[D]], nt.zeros(Twin[Seq](2), Seq(2)), nt.zeros(Seq(2), Twin[Seq](2))),
        (Last[Embed, Batch], x, flipped),
        (Last[Embed], nt.zeros(Embed(3)), x),
        (Tree, {"a": [x, {"b": x}]}, {"a": [x, {"b": other}]}),
        (NT[Float32, "Batch", Embed], x, other),
        (NT[Float32, *tuple[Batch, Embed]], x, other),
        (Final[X], x, other),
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
    [
        (NT[Batch, Seq], "not a dtype"),
        (NT[Float32, int], "not a dim"),
        ("Gone", "uses Gone"),
        (Lazy[Batch, Seq], "takes 1 type argument"),
    ],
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


Keys = NT[Float32, Seq, Head]
queries = nt.zeros(Seq(2), Head(3))


@pytest.mark.parametrize("decorator", [nt.checked, nt.by_name])
@pytest.mark.parametrize(
    ("annotations", "second", "words"),
    [
        ({"a": NT[T, *B, Head], "b": Keys}, queries, r"\*B would hold Seq"),
        ({"a": NT[T, D, Head], "b": Keys}, queries, "D would stand for Seq"),
        ({"a": NT[T, *B, Head], "b": Keys | None}, None, r"\*B would hold Seq"),
        ({"a": NT[T, *B, Head], "b": list[Keys]}, [queries], r"\*B would hold Seq"),
        ({"a": NT[T, *B, Head], "return": NT[T, *B, Seq] | None}, 0, r"\*B would hold Seq"),
        ({"a": NT[T, D, Head], "return": NT[T, D, Seq] | None}, 0, "D would stand for Seq"),
    ],
)
def test_a_variable_never_takes_a_dim_that_the_signature_names(
    decorator, annotations, second, words
):
    def f(a, b): ...

    f.__annotations__ = annotations
    f = decorator(f)
    for call in (f, f, nt.compile(f)):
        with pytest.raises(nt.DimError, match=rf"^f\(\): {words}.*to Twin\[Seq\] for instance"):
            call(queries, second)
        call(queries.rename(Seq, Twin[Seq]), second)


def test_nor_a_twin_that_it_names():
    f = taking(NT[T, *B], NT[T, D, Twin[D]])
    square = nt.zeros(Seq(2), Twin[Seq](2))
    with pytest.raises(nt.DimError, match=r"\*B and Twin\[D\] .* to Twin\[Twin\[Seq\]\] for"):
        f(nt.zeros(Twin[Seq](2)), square)
    with pytest.raises(nt.DimError, match=r"\*B and D .* to Twin\[Twin\[Seq\]\] for"):
        f(nt.zeros(Seq(2)), square)
    f(nt.zeros(Twin[Twin[Seq]](2)), square)


def test_a_variable_may_be_a_dim_that_it_never_meets():
    @nt.checked
    def renamed(a: NT[T, *B, Embed], to: type[D]) -> NT[T, *B, D]:
        return a.rename(Embed, to)

    assert renamed(x, Embed).dims == x.dims
    assert taking(NT[T, D] | X)(nt.zeros(Batch(2))).dims == (Batch,)
    assert taking(NT[T, *B], Batch)(x, Batch(2)) is x
    assert taking(NT[T, *tuple[Any, ...]], X)(x, x) is x


def test_by_name_notices_a_dim_that_the_body_brings_in():
    memory = nt.ones(Seq(2), Head(3))

    @nt.by_name
    def recall(q: NT[T, *B, Head]) -> NT[T, *B, Head]:
        return nt.dot(nt.dot(q, memory, over=Head).softmax(Seq), memory, over=Seq)

    assert recall(queries.rename(Seq, Key)).dims == (Key, Head)
    with pytest.raises(nt.DimError, match=r"result has \[Head\], but is annotated \[Seq, Head\]"):
        recall(queries)


@nt.by_name
def lagged(a: NT[T, *B, Seq, Embed]) -> NT[T, *B, Embed, Twin[Embed]]:
    return nt.dot(a[Seq, 1:], a[Seq, :-1].rename(Embed, Twin[Embed]), over=Seq)


@nt.by_name
def lagged_backwards(a: NT[T, *B, Seq, Embed]) -> NT[T, *B, Twin[Embed], Embed]:
    return nt.dot(a[Seq, 1:].rename(Embed, Twin[Embed]), a[Seq, :-1], over=Seq)


@nt.by_name
def lagged_into(a: NT[T, *B, Seq, Embed], to: type[D]) -> NT[T, *B, Embed, D]:
    return nt.dot(a[Seq, 1:], a[Seq, :-1].rename(Embed, to), over=Seq)


@pytest.mark.parametrize("f", [lagged, lagged_backwards, lambda a: lagged_into(a, Twin[Embed])])
@pytest.mark.parametrize("order", list(permutations((Batch, Seq, Embed))), ids=str)
def test_by_name_never_transposes_a_matrix(f, order):
    a = nt.randn(Batch(2), Seq(5), Embed(3))
    expected = np.einsum("bti,btj->bij", a.numpy()[:, 1:], a.numpy()[:, :-1])
    result = f(a.permute(*order))
    np.testing.assert_allclose(result.permute(Batch, ...).numpy(), expected, atol=1e-5)


def test_by_name_keeps_a_new_twin_after_its_dim():
    @nt.by_name
    def outer(a: NT[T, Embed, *B]) -> NT[T, Embed, Twin[Embed], *B]:
        return nt.dot(a, a.rename(Embed, Twin[Embed]), over=()).permute(Embed, Twin[Embed], ...)

    assert outer(x).dims == (Batch, Embed, Twin[Embed])
    assert lagged(nt.ones(Seq(3), Batch(2), Embed(2))).dims == (Batch, Embed, Twin[Embed])


@pytest.mark.parametrize("order", list(permutations((Batch, Seq, Twin[Seq]))), ids=str)
def test_by_name_finds_a_dim_and_its_twin(order):
    @nt.by_name
    def row_sums(a: NT[T, *B, D, Twin[D]]) -> NT[T, *B, D]:
        return a.sum(a.dims[-1])

    a = nt.randn(Batch(2), Seq(2), Twin[Seq](2)).permute(*order)
    assert row_sums(a).tolist() == a.sum(Twin[Seq]).tolist()


def test_by_name_reads_an_alias_in_the_order_of_its_parameters():
    @nt.by_name
    def rows(a: Reversed[Embed, Batch]) -> list[list[float]]:
        return a.tolist()

    a = nt.randn(Batch(2), Embed(2))
    assert rows(a) == rows(a.permute(Embed, Batch)) == a.tolist()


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


class Summing(Generic[D]):
    @nt.by_name
    def __call__(self, a: NT[T, *B, D]) -> NT[T, *B]:
        return a.sum(a.dims[-1])


@dataclass(frozen=True, slots=True)
class FromField(Summing[D]):
    mean: NT[Float32, Seq, D] | None


@dataclass
class FromTwin(Summing[E]):
    square: "NT[Float32, *B, E, Twin[E]]"


@dataclass
class FromDim(Summing[E], Generic[T, D, E]):
    dtype: type[T]
    unused: type[D]
    over: type[E]


@dataclass
class FromLayer(Summing[E], Generic[D, E]):
    layer: nn.Linear[D, E]


@dataclass
class FromObject(Summing[E]):
    inner: FromField[E]


class FromParameter(Summing[E]):
    def __init__(self, mean: NT[Float32, E]):
        self.mean = mean


class FromBase(nn.Linear[D, E], Summing[E], Generic[D, E]):
    __call__ = Summing.__call__


@pytest.mark.parametrize(
    "make",
    [
        lambda dim: FromField(nt.zeros(Seq(1), dim)),
        lambda dim: FromField(nt.zeros(dim, Seq(1))),
        lambda dim: FromTwin(nt.zeros(Seq(1), dim, nt.twin(dim))),
        lambda dim: FromDim(Float32, Seq, type(dim)),
        lambda dim: FromLayer(nn.Linear(Seq(1), dim)),
        lambda dim: FromLayer(nn.Linear(dim, dim)),
        lambda dim: FromObject(FromField(nt.zeros(Seq(1), dim))),
        lambda dim: FromParameter(nt.zeros(dim)),
        lambda dim: FromBase(Seq(1), dim),
    ],
)
def test_an_instance_shows_the_dims_of_its_class(make):
    for _ in range(2):
        assert make(Batch(2))(x).dims == (Embed,)
        assert make(Embed(3))(x).dims == (Batch,)
        with pytest.raises(nt.DimError, match=r"is annotated \[\*B, Key\]"):
            make(Key(2))(x)


def test_class_dims_follow_the_instance_and_are_never_guessed():
    summing = FromParameter(nt.zeros(Batch(2)))
    assert summing(x).dims == (Embed,)
    summing.mean = nt.zeros(Embed(3))
    assert summing(x).dims == (Batch,)
    for silent in (FromField(None), FromParameter(x), Summing()):
        with pytest.raises(nt.DimError, match="nothing says which dim D stands for"):
            silent(x)


class Linked(Summing[E]):
    partner: "Linked[E]"
    over: type[E]


def test_instances_may_hold_each_other():
    first, second = Linked(), Linked()
    first.partner, second.partner, second.over = second, first, Batch
    assert first(x).dims == (Embed,)


def test_a_layer_may_replace_a_dim_by_itself():
    @dataclass
    class Project(Generic[D, E]):
        linear: nn.Linear[D, E]

        @nt.by_name
        def __call__(self, a: NT[T, *B, D]) -> NT[T, *B, E]:
            return self.linear(a)

        @nt.by_name
        def scores(self, a: NT[T, D], b: NT[T, E]): ...

    square, row = Project(nn.Linear(Embed(3), Embed(3))), x.sum(Batch)
    assert square(flipped).dims == flipped.dims
    with pytest.raises(nt.DimError, match="D and E would both stand for Embed"):
        square.scores(row, row)


def test_variables_with_twins_stand_for_unrelated_dims():
    f = taking(NT[T, D, Twin[D]], NT[T, E, Twin[E]])
    square, far = nt.zeros(Seq(1), Twin[Seq](1)), Twin[Twin[Seq]]
    f(square, nt.zeros(Key(1), Twin[Key](1)))
    with pytest.raises(nt.DimError, match="treats them as unrelated"):
        f(square, nt.zeros(far(1), Twin[far](1)))


def test_a_subclass_may_reuse_a_variable_for_another_dim():
    class Both(Summing[Embed], Generic[D]):
        def __init__(self, over: D):
            self.over = over

        @nt.by_name
        def own(self, a: NT[T, *B, D]) -> NT[T, *B]:
            return a.sum(a.dims[-1])

    assert (Both(Batch(2))(x).dims, Both(Batch(2)).own(x).dims) == ((Batch,), (Embed,))


def test_a_class_may_be_generic_in_several_dims_at_once():
    class Buffer(Generic[*B]):
        @nt.by_name
        def __init__(self, like: NT[Float32, Seq, *B]):
            self.like = like

        @nt.by_name
        def seen(self, a: NT[Float32, *B]):
            return a.dims

    assert Buffer(nt.zeros(Batch(2), Embed(3), Seq(1))).seen(flipped) == x.dims


@nt.checked
@dataclass
class Examples(Generic[D]):
    inputs: NT[Float32, D, Embed]
    labels: "NT[Int64, D] | None" = None
    notes: list[str] = field(default_factory=list)


def test_a_checked_dataclass():
    labels = nt.zeros(Batch(2), dtype=Int64)
    examples = Examples(x, labels)
    assert examples.inputs is x and Examples(inputs=x).labels is None
    assert pickle.loads(pickle.dumps(examples)).labels.dims == (Batch,)
    for _ in range(2):
        with pytest.raises(nt.DimError, match=r"^Examples\(\): inputs has \[Batch, Hidden\]"):
            Examples(other)
        with pytest.raises(nt.DimError, match=r"labels has \[Seq\], but is annotated \[Batch\]"):
            replace(examples, labels=labels.rename(Batch, Seq))
        with pytest.raises(nt.DTypeError, match="labels is Float32"):
            Examples(x, labels.astype(Float32))
        with pytest.raises(nt.SizeError, match=r"inputs has Batch\(2\), but labels has Batch\(1\)"):
            Examples(x, labels[Batch, :1])
    with pytest.raises(TypeError, match="missing 1 required"):
        Examples()
    assert nt.vmap(lambda each: each.inputs.sum(), examples, over=Batch).dims == (Batch,)


@pytest.mark.parametrize("options", [{}, {"frozen": True, "slots": True}])
def test_a_checked_dataclass_holds_every_kind_of_field(options):
    @dataclass(**options)
    class Base:
        inherited: X

    @nt.checked
    @dataclass(**options)
    class Derived(Base):
        seed: InitVar[NT[Float32, Embed]]
        over: type[Dim] = Embed
        computed: NT[Float32, Batch] = field(init=False)
        never_set: X = field(init=False)

        def __post_init__(self, seed):
            object.__setattr__(self, "computed", x.sum(self.over))

    seed = nt.zeros(Embed(3))
    assert Derived(x, seed).computed.dims == (Batch,)
    wrong = {"inherited": (other, seed), "seed": (x, x), "computed": (x, seed, Batch)}
    for name, args in wrong.items():
        with pytest.raises(nt.DimError, match=rf"^Derived\(\): {name} has"):
            Derived(*args)


def test_only_a_dataclass_is_checked_as_a_whole():
    class Plain(Examples): ...

    with pytest.raises(TypeError, match="checked above @dataclass"):
        nt.checked(Plain)
    with pytest.raises(TypeError, match="expected a function"):
        nt.by_name(Examples)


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
