"""Types that only the mypy plugin makes, for values that no annotation could describe."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple

from ..dims import Dim

Class = TypeVar("Class")
Parts = TypeVarTuple("Parts")

if TYPE_CHECKING:

    class Mapped(Generic[Class, *Parts]):
        """A dataclass that `vmap` or `scan` has sliced or stacked, with its fields' new types."""

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    class MappedTuple(Mapped[Class, *Parts], tuple[Any, ...]):
        """The same for a named tuple, whose fields may hide a tuple's methods."""

        count: Any
        index: Any

    class Extra(Dim):
        """A dim that no layer knows, with which one is tried to see whether it is a `Layer`."""

    def unchanged(dims: Class, /) -> Class:
        """What an activation replaces, as a `Layer`: any dims, by themselves."""

    class Lambda(Generic[*Parts]):
        """A lambda in a `Sequential`: the source of its body, then the types that it captures."""

        def __call__(self, x: Any, /) -> Any:
            """The plugin checks the body again for each call."""
