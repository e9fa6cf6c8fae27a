"""An attribute that is computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class remembered(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, which a fork could leave held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, _: object = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        value = self.compute(owner)
        return vars(owner).setdefault(self.compute.__name__, value)  # type: ignore[no-any-return]
