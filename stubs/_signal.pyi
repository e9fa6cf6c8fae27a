from collections.abc import Callable
from typing import Any

SIGINT: int

def getsignal(signalnum: int, /) -> Callable[..., Any] | int | None: ...
def signal(signalnum: int, handler: Callable[..., Any], /) -> object: ...
