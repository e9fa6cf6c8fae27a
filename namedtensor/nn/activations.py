"""Activation functions as layers, for use in a `Sequential`."""

from typing import Annotated, Literal, TypeVar, TypeVarTuple

from ..dtypes import Floating
from ..named.tensor import NamedTensor
from ..rules import layers
from .arguments import floating_input
from .module import Module

T = TypeVar("T", bound=Floating)
Dims = TypeVarTuple("Dims")


class ReLU(Module):
    """The layer form of `x.relu()`."""

    def __call__(
        self, x: NamedTensor[T, *Dims]
    ) -> Annotated[NamedTensor[T, *Dims], layers.elementwise]:
        """Apply the layer."""
        return floating_input(self, x).relu()


class GELU(Module):
    """The layer form of `x.gelu(approximate)`."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f"GELU(): approximate is {approximate!r}. Pass 'none' or 'tanh'.")
        self.approximate = approximate

    def __call__(
        self, x: NamedTensor[T, *Dims]
    ) -> Annotated[NamedTensor[T, *Dims], layers.elementwise]:
        """Apply the layer."""
        return floating_input(self, x).gelu(approximate=self.approximate)


class Sigmoid(Module):
    """The layer form of `x.sigmoid()`."""

    def __call__(
        self, x: NamedTensor[T, *Dims]
    ) -> Annotated[NamedTensor[T, *Dims], layers.elementwise]:
        """Apply the layer."""
        return floating_input(self, x).sigmoid()


class Tanh(Module):
    """The layer form of `x.tanh()`."""

    def __call__(
        self, x: NamedTensor[T, *Dims]
    ) -> Annotated[NamedTensor[T, *Dims], layers.elementwise]:
        """Apply the layer."""
        return floating_input(self, x).tanh()
