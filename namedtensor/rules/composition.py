"""Rules for operations that call other callables."""

from typing import Any

from .tokens import Function, Layer, Many, Undecidable


def chain(layers: Layer, x: object) -> Any:
    """What comes of passing `x` through each of the receiver's type arguments in turn."""
    for layer in layers.args:
        if isinstance(layer, Function):
            x = layer(x)
        # Any number of one kind, as in `Sequential(*blocks)`, is known if each keeps the type.
        elif not isinstance(layer, Many) or layer.item(x) != x:
            raise Undecidable
    return x
