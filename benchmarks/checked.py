"""What `@nt.checked` adds to a call, beside jaxtyping with beartype.

    python benchmarks/checked.py

Each function returns an argument, so the time is the checking alone. jaxtyping checks NumPy
arrays, the cheapest kind for it. Both check the dims, the dtypes and the result.
"""

import timeit
from typing import TypeVar, TypeVarTuple

import numpy as np
from beartype import beartype
from jaxtyping import Float, Float32 as F32, jaxtyped

import namedtensor as nt
from namedtensor import Dim, Float32, Floating, NamedTensor


class Batch(Dim): ...


class Seq(Dim): ...


class Key(Dim): ...


class Head(Dim): ...


T = TypeVar("T", bound=Floating)
B = TypeVarTuple("B")


def one(x):
    return x


def three(q, k, v):
    return q


def listed(xs, mask=None):
    return xs[0]


def annotated(function, *annotations):
    names = [*function.__code__.co_varnames[: function.__code__.co_argcount], "return"]
    fresh = type(function)(function.__code__, globals(), argdefs=function.__defaults__)
    fresh.__annotations__ = dict(zip(names, annotations, strict=True))
    return fresh


def main():
    q, k = nt.zeros(Batch(2), Seq(3), Head(4)), nt.zeros(Batch(2), Key(5), Head(4))
    ours = NamedTensor[Float32, Batch, Seq, Head], NamedTensor[T, *B, Seq, Head]
    theirs = F32[np.ndarray, "batch seq head"], Float[np.ndarray, "*b seq head"]
    keys = NamedTensor[T, *B, Key, Head], Float[np.ndarray, "*b key head"]
    sides = [
        (nt.checked, *ours, keys[0], q, k),
        (jaxtyped(typechecker=beartype), *theirs, keys[1], q.numpy(), k.numpy()),
    ]
    calls = {}
    for check, fixed, generic, key, q, k in sides:
        for name, function, annotations, args in [
            ("one tensor", one, (fixed, fixed), (q,)),
            ("attention's three, generic", three, (generic, key, key, generic), (q, k, k)),
            (
                "a list of four and an optional",
                listed,
                (list[fixed], fixed | None, fixed),
                ([q] * 4, q),
            ),
        ]:
            checked = check(annotated(function, *annotations))
            calls.setdefault(name, []).append(timeit.Timer(lambda f=checked, args=args: f(*args)))
    print(f"{'µs per call':32}{'nt.checked':>12}{'jaxtyping':>12}{'ratio':>8}")
    for name, timers in calls.items():
        bursts = [[timer.timeit(200) / 200 * 1e6 for timer in timers] for _ in range(30)]
        mine, peer = map(min, zip(*bursts, strict=True))
        print(f"{name:32}{mine:12.2f}{peer:12.2f}{mine / peer:8.3f}")


if __name__ == "__main__":
    main()
