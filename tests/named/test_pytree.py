import collections
import dataclasses

import pytest

import namedtensor as nt
from tests.dims import Batch, Seq

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Boxed:
    held: object


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: Pair(1, [x]), lambda tree: tree.second[0]),
        (lambda x: collections.OrderedDict(key=x), lambda tree: tree["key"]),
        (lambda x: collections.deque([x], maxlen=1), lambda tree: tree[tree.maxlen - 1]),
        (lambda x: collections.Counter(key=x), lambda tree: tree["key"]),
        (Boxed, lambda tree: tree.held),
    ],
)
def test_every_transform_sees_into_the_same_containers(pack, unpack):
    x = nt.randn(Batch(2), Seq(3))

    def double(tree):
        return pack(unpack(tree) * 2)

    def step(carry, tree):
        return carry, double(tree)

    frozen = nt.compile(double, frozen=True)
    frozen(pack(-x))
    scanned = nt.scan(step, nt.zeros(), pack(x), over=Batch)[1]
    for result in (frozen(pack(x)), nt.vmap(double, pack(x), over=Batch), scanned):
        assert type(result) is type(pack(x)) and nt.equal(unpack(result), x * 2)


def test_a_container_without_tensors_is_handed_on_as_it_is():
    class History(collections.deque):
        def __init__(self):
            super().__init__(maxlen=3)

    log = History()
    nt.vmap(lambda x, log: log.append(x.dims) or x, nt.ones(Batch(2), Seq(3)), log, over=Batch)
    assert list(log) == [(Seq,)]
