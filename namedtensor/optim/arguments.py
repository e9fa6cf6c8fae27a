"""Checking what optimizers and their kin are given."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from ..errors import DeviceError, GradientError
from ..named.base import AnyTensor, Named
from ..named.state import is_parameter


def amount(call: str, name: str, value: object, below: float = math.inf) -> float:
    """`value` as a float that is zero or more, and under `below`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{call}: {name} is a {type(value).__name__}. Pass a Python number.")
    if not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"under {below}"
        raise ValueError(f"{call}: {name} is {value}, but must be zero or more, and {limit}.")
    return float(value)


def as_list(call: str, parameters: object) -> list[Any]:
    """The items of an ordered collection of parameters, which must have some."""
    if isinstance(parameters, Named | set | dict) or not isinstance(parameters, Iterable):
        raise TypeError(
            f"{call}: expected a list of parameters, but got a {type(parameters).__name__}. "
            "Pass model.parameters(), or [weight]."
        )
    items = list(parameters)
    if not items:
        raise ValueError(
            f"{call}: there are no parameters. Check that the model's weights were made "
            "with nn.parameter."
        )
    return items


def distinct_leaves(call: str, parameters: object) -> list[AnyTensor]:
    """Each parameter once, frozen or not. A tensor that could never get a gradient is refused."""
    tensors = as_list(call, parameters)
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Named):
            raise TypeError(
                f"{call}: parameter {position} is a {type(tensor).__name__}, not a tensor. "
                "Pass model.parameters()."
            )
        if not is_parameter(tensor):
            why = "was computed from others" if tensor.requires_grad else "requires no gradient"
            raise GradientError(
                f"{call}: parameter {position}, {tensor._spec.aval}, is not a leaf that "
                f"collects a gradient, as it {why}. Make it with nn.parameter(t)."
            )
    return list({id(tensor): tensor for tensor in tensors}.values())


def one_device(call: str, devices: Iterable[str], way_out: str) -> str:
    """The device that some parameters share."""
    first, *others = dict.fromkeys(devices)
    if others:
        raise DeviceError(f"{call}: the parameters are on {first!r} and {others[0]!r}. {way_out}")
    return first
