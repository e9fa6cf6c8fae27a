"""`Layer`, the type of whatever replaces some dims by others."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from .. import rules
from ..dims import Dim
from ..hints import Scope
from ..named.base import AnyTensor, Named
from ..named.checks import naming_the_call
from ..named.tensor import NamedTensor
from ..rules import layers
from ..transforms.custom_op import held_to
from .module import Module

# A type checker matches it by structure. At run time it is an ordinary base class.
if TYPE_CHECKING:
    from typing import Protocol
else:
    from typing import Generic as Protocol

In = TypeVar("In", bound=Dim | tuple[Dim, ...])
Out = TypeVar("Out", bound=Dim | tuple[Dim, ...])

_SELF_CHECKING: list[type] = []
"""The built-in layers among its subclasses, whose calls apply the rule as part of their plan."""


class Layer(Module, Protocol[In, Out]):  # type: ignore[misc]
    """Any layer that puts `Out` in place of `In`, wherever it sits, and keeps the other dims.

    Either may be a tuple of dims. As an annotation, it takes a built-in layer or a `Sequential`
    that does so, and a module whose `__call__` says so under `@nt.by_name`. `Layer[Embed, Embed]`
    takes a norm over `Embed` and any activation too.

    Derive from it where annotations cannot say as much. `__call__` then takes and returns
    `nt.AnyTensor`. mypy infers its result, and the run time holds the body to that.

    Args:
        inputs: The dim, or tuple of dims, that the layer consumes.
        outputs: What it puts in their place.

    >>> class Gated(nn.Layer[Embed, Hidden]):
    ...     def __init__(self, embed, hidden):
    ...         super().__init__(embed, hidden)
    ...         self.gate, self.up = nn.Linear(embed, hidden), nn.Linear(embed, hidden)
    ...     def __call__(self, x):
    ...         return self.gate(x).silu() * self.up(x)
    >>> Gated(Embed(4), Hidden(8))(nt.ones(Embed(4), Seq(3))).shape
    (Hidden(8), Seq(3))
    """

    def __init__(self, inputs: In, outputs: Out) -> None:
        with naming_the_call(type(self).__name__, inputs, outputs):
            vars(self)["_names"] = rules.Layer((rules.as_dims(inputs), rules.as_dims(outputs)))

    def __init_subclass__(cls, **options: Any) -> None:
        checks_itself = options.pop("checks_itself", False)  # A parameter would join the protocol.
        super().__init_subclass__(**options)
        if checks_itself:
            _SELF_CHECKING.append(cls)
        elif "__call__" in vars(cls):
            cls.__call__ = _held(vars(cls)["__call__"], cls)  # type: ignore[method-assign]

    if TYPE_CHECKING:

        @property
        def _replaces(self) -> Callable[[In], Out]:
            return NotImplemented  # type: ignore[no-any-return]

    def __call__(self, x: AnyTensor, /) -> Annotated[AnyTensor, layers.linear]:
        """Apply the layer."""
        raise NotImplementedError(f"{type(self).__name__} derives from Layer, but has no __call__.")


def _held(method: Callable[..., Any], cls: type) -> Any:
    """`method`, held to the rule of a layer."""
    scope = Scope(method)

    @functools.cache
    def is_held() -> bool:
        # A subclass of Linear may do anything, unless mypy is to infer its result.
        returns = scope.annotations().get("return")
        return not issubclass(cls, tuple(_SELF_CHECKING)) or returns in (Named, NamedTensor)

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(method, self, *args, **kwargs)
        if not ((args or kwargs) and is_held()):
            return run()
        if "_names" not in vars(self):
            raise TypeError(
                f"{cls.__name__} derives from Layer, so its __init__ has to call "
                "super().__init__(inputs, outputs)."
            )
        x = args[0] if args else kwargs.get("x", next(iter(kwargs.values())))
        return held_to(layers.linear, cls.__name__, [self._names, x], {}, run)

    return call
