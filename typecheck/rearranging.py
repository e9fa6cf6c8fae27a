"""Reordering, renaming, splitting and merging dims."""

from typing import assert_type

import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor, Twin


class Batch(Dim): ...


class Seq(Dim): ...


class Key(Dim): ...


class Embed(Dim): ...


class Heads(Dim): ...


class Head(Dim): ...


class Token(Dim): ...


x = nt.randn(Batch(2), Seq(2), Embed(2))
heads = nt.randn(Batch(2), Heads(2), Seq(2), Head(2))

assert_type(x.swap_dims(Embed, Batch), NamedTensor[Float32, Embed, Seq, Batch])
assert_type(x.permute(Seq, Embed, Batch), NamedTensor[Float32, Seq, Embed, Batch])
assert_type(x.permute(..., Batch), NamedTensor[Float32, Seq, Embed, Batch])
assert_type(x.permute(Embed, ..., Batch), NamedTensor[Float32, Embed, Seq, Batch])
assert_type(x.rename(Seq, Key), NamedTensor[Float32, Batch, Key, Embed])
assert_type(x.rename(Seq, nt.twin(Seq)), NamedTensor[Float32, Batch, Twin[Seq], Embed])

x.swap_dims(Seq, Key)  # error: swap_dims(Seq, Key): the tensor has [Batch, Seq, Embed]
x.swap_dims(Seq, Seq)  # error: swap_dims(Seq, Seq): Seq comes twice
x.permute(Seq, Batch)  # error: permute(Seq, Batch): the tensor has [Batch, Seq, Embed], and the order leaves out Embed
x.permute(..., Seq, ...)  # error: permute(..., Seq, ...): `...` comes twice
x.rename(Seq, Batch)  # error: rename(Seq, Batch): Batch comes twice
x.rename(Key, Seq)  # error: rename(Key, Seq): the tensor has [Batch, Seq, Embed]

assert_type(x.reshape(Batch, Seq, Heads(2), Head), NamedTensor[Float32, Batch, Seq, Heads, Head])
assert_type(x.reshape(Token, Embed), NamedTensor[Float32, Token, Embed])
x.reshape(Seq, Batch, Embed)  # error: reshape(Seq, Batch, Embed): reshape would scramble Batch and Seq
x.reshape(Batch, Heads(2), Seq, Head)  # error: reshape(Batch, Heads, Seq, Head): reshape would scramble
x.reshape(Batch, Token(2), Head(2))  # error: reshape(Batch, Token, Head): reshape would scramble
heads.reshape(Batch, Seq, Embed)  # error: reshape(Batch, Seq, Embed): reshape would scramble
x.reshape(Batch, Seq, Heads, Head)  # error: reshape(Batch, Seq, Heads, Head): Heads and Head have no sizes

assert_type(heads.flatten(Heads, Head, into=Embed), NamedTensor[Float32, Batch, Seq, Embed])
assert_type(heads.flatten(Head, Heads, into=Embed), NamedTensor[Float32, Batch, Embed, Seq])
assert_type(x.flatten(Batch, Seq, into=Batch), NamedTensor[Float32, Batch, Embed])
assert_type(x.unflatten(Embed, into=(Heads(2), Head)), NamedTensor[Float32, Batch, Seq, Heads, Head])
x.flatten(Batch, Seq, into=Embed)  # error: flatten(Batch, Seq, into=Embed): Embed comes twice
x.unflatten(Key, into=(Heads(2), Head))  # error: unflatten(Key, into=(Heads, Head)): the tensor has
x.unflatten(Embed, into=(Heads, Head))  # error: unflatten(Embed, into=(Heads, Head)): Heads and Head have no sizes
