"""Square matrices: `@` over twins, `transpose()`, and generic code that is given a twin."""

from typing import Any, Generic, TypeAlias, TypeVar, TypeVarTuple, assert_type

import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor, Twin


class Batch(Dim): ...


class State(Dim): ...


class Meas(Dim): ...


D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
B = TypeVarTuple("B")
Square: TypeAlias = NamedTensor[Float32, D, Twin[D]]

p, r = nt.randn(State(2), Twin[State](2)), nt.randn(Meas(2), Twin[Meas](2))
h, m = nt.randn(Meas(2), State(2)), nt.randn(State(2))
many = p.expand(Batch(2))

assert_type(p.transpose(), NamedTensor[Float32, State, Twin[State]])
assert_type(h.transpose(), NamedTensor[Float32, State, Meas])
assert_type(many.transpose() @ many, NamedTensor[Float32, Batch, State, Twin[State]])
assert_type(h @ p @ h.T + r, NamedTensor[Float32, Meas, Twin[Meas]])
assert_type(p @ m, NamedTensor[Float32, State])
assert_type(m @ p, NamedTensor[Float32, Twin[State]])
assert_type(m @ p @ m, NamedTensor[Float32])
assert_type(nt.outer(m, m), NamedTensor[Float32, State, Twin[State]])
assert_type(p.swap_dims(State, Twin[State]), NamedTensor[Float32, Twin[State], State])

p.T  # error: x.T: the tensor has [State, Twin[State]]. Reordering State and Twin[State] is no transpose
many.mT  # error: x.mT: the tensor has [Batch, State, Twin[State]]. Reordering
many.T  # error: x.T: the tensor has [Batch, State, Twin[State]]. Reordering
m.transpose()  # error: transpose(): the tensor has [State], but needs two dims
(h @ p).T @ h  # error: a @ b: [Twin[State], Meas] @ [Meas, State] would give [Twin[State], State]
nt.outer(m @ p, m)  # error: outer(): the result would have [Twin[State], State]
nt.jacobian(m @ p, wrt=m)  # error: jacobian(): the result would have [Twin[State], State]
nt.affine(m, (p, p))  # error: affine(): a weight has [State, Twin[State]] and its input
p @ p.swap_dims(State, Twin[State])  # error: a @ b: a twin comes before its dim
p @ r  # error: a @ b: the left ends in Twin[State], but the right contracts Meas
p @ nt.ones(State(3))  # run-time error: a @ b: Twin[State] and State are contracted, but have two sizes


def projected(h: NamedTensor[Float32, E, D], p: Square[D], r: Square[E]) -> Square[E]:
    assert_type(p.transpose() @ h.transpose() @ r, NamedTensor[Float32, D, Twin[E]])
    return h @ p @ h.transpose() + r


assert_type(projected(h, p, r), NamedTensor[Float32, Meas, Twin[Meas]])


@nt.checked
def spread(h: NamedTensor[Float32, E, D], p: Square[D]) -> Square[E]:
    return h @ p @ h.transpose()


assert_type(spread(h, p), NamedTensor[Float32, Meas, Twin[Meas]])
spread(p, p.rename(Twin[State], Twin[Twin[State]]).rename(State, Twin[State]))  # error: spread(): D and E would stand for


def symmetrised(a: NamedTensor[Float32, *B, D, Twin[D]]) -> NamedTensor[Float32, *B, D, Twin[D]]:
    return (a + a.transpose()) / 2


assert_type(symmetrised(many), NamedTensor[Float32, Batch, State, Twin[State]])


def gram(x: NamedTensor[Float32, E, D]) -> Square[D]:
    return x.mT @ x


assert_type(gram(h), NamedTensor[Float32, State, Twin[State]])
assert_type(gram(h @ p), NamedTensor[Float32, Twin[State], Twin[Twin[State]]])


def applied(a: Square[D], b: NamedTensor[Float32, D, E]) -> NamedTensor[Float32, D, E]:
    b.transpose()  # static error: transpose(): cannot tell which dim comes first, as D and E may
    return a @ b


assert_type(applied(p, h.T), NamedTensor[Float32, State, Meas])


def flipped(x: NamedTensor[Float32, D, E]) -> NamedTensor[Float32, E, D]:
    return x.mT


flipped(p)  # run-time error: x.mT: the tensor has [State, Twin[State]]


def of_any_rank(x: NamedTensor[Float32, *B, Meas, D]) -> None:
    x.transpose()  # static error: transpose(): cannot tell which dim comes first
    assert_type(x.expand(Batch(2)).sum(Meas).transpose(), NamedTensor[Float32, *tuple[Any, ...]])


of_any_rank(h)


class Filter(Generic[D, E]):
    def spread(self, h: NamedTensor[Float32, E, D], p: Square[D]) -> Square[E]:
        # Nothing checks what the variables of a class stand for.
        h.transpose()  # static error: transpose(): cannot tell which dim comes first
        return h @ p @ h.mT


assert_type(Filter[State, Meas]().spread(h, p), NamedTensor[Float32, Meas, Twin[Meas]])
