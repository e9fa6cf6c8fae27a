from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

_T = TypeVar("_T")

class tqdm(Generic[_T]):
    def __init__(
        self,
        iterable: Iterable[_T],
        desc: str | None = None,
        total: float | None = None,
        *,
        unit: str = "it",
        initial: float = 0,
        disable: bool | None = False,
    ) -> None: ...
    def __iter__(self) -> Iterator[_T]: ...
    def set_postfix(self, *, refresh: bool = True, **values: object) -> None: ...

def trange(
    *bounds: int, desc: str | None = None, unit: str = "it", disable: bool | None = False
) -> tqdm[int]: ...
