"""`Module`, the base of every layer and model, and `parameter`."""

from __future__ import annotations

import collections
import dataclasses
import functools
import textwrap
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from typing_extensions import override

from ..backends import backend_for
from ..core.mode import watch
from ..core.values import Leaf, rebind
from ..dims import is_dim, listed
from ..dtypes import CONCRETE, Floating
from ..errors import DTypeError
from ..named.base import AnyTensor, Named, new_leaf
from ..named.plans import naming_the_call
from ..named.positional import Tensor
from ..named.showing import VIEWS
from ..named.state import Stateful, clear_gradients, convert
from ..rules import Layer
from ..transforms.compile import Compiled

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


class Module(Stateful):
    """A layer or a model. Set attributes in `__init__`, and compute in `__call__`.

    It finds its tensors through attributes, submodules, lists, tuples, dicts and dataclasses.
    Those that collect a gradient are its parameters, and those that none flows to are its buffers.
    Attributes that start with `_` move with it, but are not saved.

    >>> class Scale(nn.Module):
    ...     def __init__(self, embed):
    ...         self.weight = nn.parameter(nt.ones(embed))
    ...     def __call__(self, x):
    ...         return x * self.weight
    >>> Scale(Embed(4))
    Scale(weight=Float32[Embed(4)])
    """

    _training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for key, held, _ in _contents(dict(vars(cls))):
            if isinstance(held, Named) and held.requires_grad:
                raise TypeError(
                    f"class {cls.__name__}: the parameter {key} belongs to the class, so no "
                    "instance would train or save it. Set it on self, in __init__."
                )

    def _members(self) -> Iterable[tuple[str, object]]:
        """What the module holds, by key. A container overrides this to choose its keys."""
        state: Any = object.__getstate__(self)
        members: dict[str, object] = (state[0] or {}) | state[1] if type(state) is tuple else state
        return (members or {}).items()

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
        inner = (held for _, held, _ in _contents(self) if isinstance(held, Module))
        return list({id(module): module for module in (self, *inner)}.values())

    def named_parameters(self) -> list[tuple[str, AnyTensor]]:
        """Each parameter once, with its first key."""
        found: dict[Leaf, tuple[str, AnyTensor]] = {}
        for key, held, _ in _contents(self):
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
        found = {id(held): held for _, held, _ in _contents(self) if isinstance(held, Named)}
        return list(found.values())  # type: ignore[arg-type]

    @override
    def _tensors(self) -> dict[str, AnyTensor]:
        found: list[tuple[str, Any]] = []
        for key, held, saved in _contents(self):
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
        for _, held, saved in _contents(self):
            if saved and not isinstance(held, Named | Module):
                held._loaded()

    def __repr__(self) -> str:
        return _described(self, ())

    def _repr_html_(self) -> str:
        html: str = VIEWS["html"](self)
        return html


_SEQUENCES = (list, tuple, collections.deque)


def _fields(holder: Any) -> Iterable[tuple[str, object]]:
    return [(field.name, getattr(holder, field.name, None)) for field in dataclasses.fields(holder)]


def _attributes(holder: object) -> Iterable[tuple[str, object]]:
    return vars(holder).items()


def _values(positional: Tensor[Any]) -> Iterable[tuple[str, object]]:
    return [("values", positional._named)]


def _nothing(holder: object) -> tuple[()]:
    return ()


def _wrapper(holder: object) -> tuple[()]:
    """Marks a callable that may stand for a module, as `nt.compile(layer)` does."""
    return ()


def _unwrapped(held: object) -> object:
    while True:
        if isinstance(held, Compiled):
            held = held._function
        elif isinstance(held, functools.partial):
            held = held.func
        elif isinstance(held, types.MethodType):
            held = held.__self__
        else:
            return held


class _Openers(dict[type, Callable[[Any], Iterable[tuple[object, Any]]] | None]):
    """For each class, how to list what an instance holds, or None if it is of no interest.

    Training steps ask for `parameters()`, so this is decided once.
    """

    def __missing__(self, kind: type) -> Any:
        opener: Any = None
        if issubclass(kind, Module):
            opener = kind._members
        elif issubclass(kind, Named | Stateful):
            opener = _nothing
        elif issubclass(kind, Tensor):
            opener = _values
        elif kind is Layer:
            pass  # Every built-in layer has one, and it holds only dims.
        elif issubclass(kind, _SEQUENCES):
            opener = enumerate
        elif issubclass(kind, Mapping):
            opener = kind.items
        elif dataclasses.is_dataclass(kind):
            opener = _fields
        elif issubclass(kind, types.SimpleNamespace):
            opener = _attributes
        elif issubclass(kind, Compiled | functools.partial | types.MethodType):
            opener = _wrapper
        if len(self) > 1024:
            self.clear()
        self[kind] = opener
        return opener


_OPENERS = _Openers()


def _items(holder: object) -> Iterable[tuple[object, Any]]:
    return (_OPENERS[type(holder)] or _nothing)(holder)


def _contents(
    root: object, prefix: str = "", saved: bool = True, above: tuple[int, ...] = ()
) -> list[tuple[str, Any, bool]]:
    """Every parameter, buffer and stateful object within, with its key and whether it is saved."""
    found: list[tuple[str, Any, bool]] = []
    wrapped: list[tuple[int, str, Module, bool, tuple[int, ...]]] = []
    _collect(root, prefix, saved, (*above, id(root)), found, wrapped)
    # A wrapped module has the keys that it would have bare, unless it is held bare as well.
    for position, key, module, is_saved, path in reversed(wrapped):
        if not any(held is module and kept >= is_saved for _, held, kept in found):
            inner = _contents(module, key + ".", is_saved, path)
            found[position:position] = [(key, module, is_saved), *inner]
    return found


def _collect(
    holder: object, prefix: str, saved: bool, above: tuple[int, ...], found: Any, wrapped: Any
) -> None:
    hides = isinstance(holder, Module)
    for name, held in _items(holder):
        opener = _OPENERS[type(held)]
        if opener is None or id(held) in above:
            continue
        key = f"{prefix}{name}"
        is_saved = saved and not (hides and key[len(prefix)] == "_")
        if opener is _wrapper:
            if isinstance(module := _unwrapped(held), Module) and id(module) not in above:
                wrapped.append((len(found), key, module, is_saved, above))
        elif not isinstance(held, Named):
            if isinstance(held, Stateful):
                found.append((key, held, is_saved))
            _collect(held, key + ".", is_saved, (*above, id(held)), found, wrapped)
        elif type(held._edge) is not list:
            found.append((key, held, is_saved))


def _is_setting(held: object) -> bool:
    if type(held) is tuple:
        return all(map(_is_setting, held))
    return isinstance(held, int | float | str) or is_dim(held)


def _has_own_repr(module: Module) -> bool:
    return type(module).__repr__ is not Module.__repr__


def _described(held: Any, above: tuple[int, ...]) -> str:
    """How a member is shown, or nothing if it is neither a setting nor holds a tensor or layer."""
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
    if not is_module and not _contents(held):
        return ""
    parts = [
        shown if str(name).isdigit() else f"{name}={shown}"
        for name, member in _items(held)
        if not str(name).startswith("_") and (shown := _described(member, (*above, id(held))))
    ]
    opening, closing = "[]" if isinstance(held, _SEQUENCES) else (f"{type(held).__name__}(", ")")
    if any(isinstance(inner, Module) for _, inner, _ in _contents(held)):
        lines = "".join(textwrap.indent(part, "  ") + ",\n" for part in parts)
        return f"{opening}\n{lines}{closing}"
    return f"{opening}{', '.join(parts)}{closing}"
