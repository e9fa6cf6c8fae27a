"""`Module`, the base of every layer and model, and `parameter`."""

from __future__ import annotations

import textwrap
import weakref
from typing import Any, Self, TypeVar

from typing_extensions import override

from ..backends import backend_for
from ..core.mode import watch
from ..core.values import Leaf, rebind
from ..dims import is_dim, listed
from ..dtypes import CONCRETE, Floating
from ..errors import DTypeError
from ..named.base import AnyTensor, Named, new_leaf
from ..named.checks import naming_the_call
from ..named.showing import VIEWS
from ..named.state import clear_gradients, convert
from ..transforms.compile import Compiled
from .hidden import all_contents
from .holding import SEQUENCES, Holder, contents, members

T = TypeVar("T", bound=Named)


def parameter(tensor: T) -> T:
    """A new tensor with these values that collects its own gradient, so that a module trains it.

    >>> scale = nn.parameter(nt.ones(Embed(4)) * 0.1)
    >>> scale.requires_grad
    True
    """
    if not isinstance(tensor, Named):
        raise TypeError(
            f"parameter() takes a named tensor, not a {type(tensor).__name__}. "
            "Name its axes with nt.tensor(data, *dims)."
        )
    given: Any = tensor
    if not issubclass(given.dtype, Floating):
        raise DTypeError(
            f"parameter(): the tensor is {given.dtype}, which has no gradient. "
            "Convert it with astype(Float32)."
        )
    leaf: T = given.detach().clone()
    leaf._edge = new_leaf(leaf._layout)
    return leaf


class Module(Holder):
    """A layer or a model. Set attributes in `__init__`, and compute in `__call__`.

    It finds its tensors through attributes, submodules, lists, tuples, dicts and dataclasses.
    Those that collect a gradient are its parameters, and those that none flows to are its buffers.
    Attributes that start with `_` move with it, but are not saved. Weights that it holds only in
    a set, a closure or another kind of object are an error.

    >>> class Scale(nn.Module):
    ...     def __init__(self, embed):
    ...         self.weight = nn.parameter(nt.ones(embed))
    ...     def __call__(self, x):
    ...         return x * self.weight
    >>> Scale(Embed(4))
    Scale(weight=Float32[Embed(4)])
    """

    _training = True
    _needs_mode = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for key, held, _ in contents(dict(vars(cls))):
            if isinstance(held, Named) and held.requires_grad:
                raise TypeError(
                    f"class {cls.__name__}: the parameter {key} belongs to the class, so no "
                    "instance would train or save it. Set it on self, in __init__."
                )
            if isinstance(held, Module) and held._needs_mode:
                raise TypeError(
                    f"class {cls.__name__}: the {type(held).__name__} {key} belongs to the class, "
                    "so eval() would not reach it. Set it on self, in __init__."
                )

    @property
    def training(self) -> bool:
        """Whether layers such as dropout act as in training. It starts True."""
        watch(self, "_training")
        return self._training

    def train(self, mode: bool = True) -> Self:
        """Put this module and all within it in training mode, or with False in evaluation mode."""
        for module in self.modules():
            vars(module)["_training"] = bool(mode)
        return self

    def eval(self) -> Self:
        """Put this module and all within it in evaluation mode. Gradients still flow."""
        return self.train(False)

    def modules(self) -> list[Module]:
        """This module and all within it, each once."""
        inner = (held for _, held, _ in all_contents(self) if isinstance(held, Module))
        return list({id(module): module for module in (self, *inner)}.values())

    def named_parameters(self) -> list[tuple[str, AnyTensor]]:
        """Each parameter once, with its first key."""
        found: dict[Leaf, tuple[str, AnyTensor]] = {}
        for key, held, _ in all_contents(self):
            if isinstance(held, Named) and type(held._edge) is Leaf:
                found.setdefault(held._edge, (key, held))  # type: ignore[arg-type]
        return list(found.values())

    def parameters(self) -> list[AnyTensor]:
        """Each parameter once, to give to an optimizer."""
        return [tensor for _, tensor in self.named_parameters()]

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to None."""
        clear_gradients(self.parameters())

    def freeze(self) -> Self:
        """Turn every parameter into a buffer: it is still saved, and no optimizer changes it."""
        for tensor in self.parameters():
            tensor.grad = None
            rebind(tensor, tensor._value)
            tensor._edge = None
        return self

    def to(self, device: str) -> Self:
        """Move the parameters and buffers. They stay the same objects, so optimizers follow."""
        with naming_the_call("to"):
            device = backend_for(device).device
        convert((tensor, tensor.dtype, device) for tensor in self._held())
        return self

    def astype(self, dtype: type[Floating]) -> Self:
        """Convert the floating parameters and buffers. They stay the same objects."""
        if dtype not in CONCRETE or not issubclass(dtype, Floating):
            raise DTypeError(
                f"astype({dtype!r}): a module's weights need a floating dtype, such as Float32."
            )
        convert((x, dtype, x.device) for x in self._held() if issubclass(x.dtype, Floating))
        return self

    def _held(self) -> list[AnyTensor]:
        """Each parameter and buffer once, saved or not."""
        found = {id(held): held for _, held, _ in all_contents(self) if isinstance(held, Named)}
        return list(found.values())  # type: ignore[arg-type]

    @override
    def _tensors(self) -> dict[str, AnyTensor]:
        found: list[tuple[str, Any]] = []
        for key, held, saved in all_contents(self, every_key=True):
            if saved and isinstance(held, Named):
                found.append((key, held))
            elif saved and not isinstance(held, Module):
                found += [(f"{key}.{inner}", x) for inner, x in held._tensors().items()]
        tensors = dict(found)
        for key, tensor in found:
            if tensors[key] is not tensor:
                raise ValueError(
                    f"{type(self).__name__} holds two tensors under the key {key!r}, so one could "
                    "not be saved. Rename one."
                )
        return tensors

    @override
    def _loaded(self) -> None:
        for _, held, saved in all_contents(self, every_key=True):
            if saved and not isinstance(held, Named | Module):
                held._loaded()

    def __repr__(self) -> str:
        return _described(self, ())

    def _repr_html_(self) -> str:
        html: str = VIEWS["html"](self)
        return html


def _is_setting(held: object) -> bool:
    if type(held) is tuple:
        return all(map(_is_setting, held))
    return isinstance(held, int | float | str) or is_dim(held)


def _has_own_repr(module: Module) -> bool:
    return type(module).__repr__ is not Module.__repr__


def _described(held: Any, above: tuple[int, ...]) -> str:
    """How a member is shown, or nothing if it is neither a setting nor holds a tensor or layer."""
    if type(held) in weakref.ProxyTypes:
        return ""
    if isinstance(held, Named):
        shown = f"{held._layout.spec.dtype}{listed(held._layout.shape)}"
        shown += "" if held.device == "cpu" else f" on {held.device}"
        return "" if type(held._edge) is list else shown
    if isinstance(held, Compiled) and isinstance(held._function, Module):
        held = held._function
    if id(held) in above:
        return "..."
    is_module = isinstance(held, Module)
    if _is_setting(held) or (is_module and above and _has_own_repr(held)):
        return repr(held)
    if not is_module and not contents(held):
        return ""
    parts = [
        shown if str(name).isdigit() else f"{name}={shown}"
        for name, member in members(held)
        if not str(name).startswith("_") and (shown := _described(member, (*above, id(held))))
    ]
    opening, closing = "[]" if isinstance(held, SEQUENCES) else (f"{type(held).__name__}(", ")")
    if any(isinstance(inner, Module) for _, inner, _ in contents(held)):
        lines = "".join(textwrap.indent(part, "  ") + ",\n" for part in parts)
        return f"{opening}\n{lines}{closing}"
    return f"{opening}{', '.join(parts)}{closing}"
