"""Rules for operations that call other callables."""

from typing import Any

from .tokens import Function, Layer, Undecidable


def chain(layers: Layer, x: object) -> Any:
    """What comes of passing `x` through each of the receiver's type arguments in turn."""
    for layer in layers.args:
        if not isinstance(layer, Function):
            raise Undecidable
        x = layer(x)
    return x
