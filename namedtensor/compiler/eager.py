"""The engine behind operations that are not inside `nt.compile`."""

from ..core.function import Engine

ENGINE = Engine()
