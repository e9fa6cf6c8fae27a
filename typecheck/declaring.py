"""Dims that declare a size or their factors."""

from typing import Final, assert_type

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, Twin, nn
from namedtensor.names import Batch, Channel, Embed, Head, Heads, Height, Rgb, Seq, Width

SIDE: Final = 2
settings = {"actions": 5}


class Xy(Dim, size=SIDE): ...


class Stereo(Dim, factors=(Xy, Rgb)): ...


class Action(Dim, size=settings["actions"]): ...


class Flat(Dim): ...


Rgb(3), Twin[Rgb](3), Xy(SIDE), Stereo(6), Action(5), Flat(Rgb(3))
Rgb(4)  # error: Rgb(4): Rgb is declared with size 3
Rgb(SIDE * 2)  # error: Rgb(4): Rgb is declared with size 3
Xy(Rgb(3))  # error: Xy(3): Xy is declared with size 2
Stereo(5)  # error: Stereo(5): Stereo is declared with size 6
Action(4)  # run-time error: Action(4): Action is declared with size 5

image = nt.zeros(Rgb, Height(4), Width(4))
assert_type(image, NamedTensor[Float32, Rgb, Height, Width])
assert_type(nt.arange(Action), NamedTensor[Int64, Action])
assert_type(nt.identity(Xy), NamedTensor[Float32, Xy, Twin[Xy]])
assert_type(nt.arange(Xy).one_hot(Rgb), NamedTensor[Int64, Xy, Rgb])
assert_type(nt.zeros(Flat(12)).unflatten(Flat, into=(Rgb, Seq)), NamedTensor[Float32, Rgb, Seq])
assert_type(image.sum(Rgb), NamedTensor[Float32, Height, Width])
assert nt.twin(Rgb) is Twin[Rgb]
nt.zeros(Rgb, Height)  # error: zeros(Rgb, Height): Height has no size

stem = nn.Conv2d(Rgb, Channel(8), over=(Height, Width))
assert_type(stem(image), NamedTensor[Float32, Channel, Height, Width])
assert_type(nn.Linear((Rgb, Width(4)), Action)(image), NamedTensor[Float32, Height, Action])

image.rename(Rgb, Xy)  # error: rename(Rgb, Xy): Xy is declared with size 2, but [Rgb] with 3
image[Rgb, :2]  # run-time error: x[Rgb, _]: the result would have [Rgb(2), Height(4), Width(4)]
nt.zeros(Xy, Rgb).flatten(Xy, Rgb, into=Xy)  # error: flatten(Xy, Rgb, into=Xy): Xy is declared with size 2

x = nt.zeros(Batch(2), Embed(8))
heads = x.unflatten(Embed, into=(Heads(2), Head))
assert_type(heads.flatten(Heads, Head, into=Embed), NamedTensor[Float32, Batch, Embed])
assert_type(heads.flatten(Head, Heads, into=Flat), NamedTensor[Float32, Batch, Flat])
assert_type(x.unflatten(Embed, into=(Xy, Head)), NamedTensor[Float32, Batch, Xy, Head])
heads.flatten(Head, Heads, into=Embed)  # error: flatten(Head, Heads, into=Embed): Embed is declared with factors=(Heads, Head)
x.unflatten(Embed, into=(Head(4), Heads))  # error: unflatten(Embed, into=(Head, Heads)): Embed is declared with factors
x.reshape(Batch, Head(2), Xy, Heads)  # error: reshape(Batch, Head, Xy, Heads): Embed is declared with factors
heads.mT.reshape(Batch, Twin[Embed])  # error: reshape(Batch, Twin[Embed]): Embed is declared with factors
assert_type(nt.scan(lambda c: (c, c), nt.zeros(), over=Rgb)[1], NamedTensor[Float32, Rgb])


def never_called() -> None:
    class Wrong(Dim, size=7, factors=(Xy, Rgb)): ...  # static error: class Wrong: size is 7, but its factors come to 6
