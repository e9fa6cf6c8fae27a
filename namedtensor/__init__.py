"""Tensors whose dimension names and dtype are their type.

The names, listed in `public`, load on first use. mypy loads the plugin through this package on
every run, and should not wait for NumPy.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING

from .pickles import MovedModules as _MovedModules

sys.meta_path.append(_MovedModules())

if TYPE_CHECKING:
    from . import (
        distributed as distributed,
        fft as fft,
        linalg as linalg,
        names as names,
        nn as nn,
        optim as optim,
    )
    from .named import inferred as _inferred  # noqa: F401  # The plugin needs mypy to load it.
    from .public import *  # noqa: F403
else:

    def __getattr__(name):
        is_public = name.isidentifier() and name[0] != "_"
        if is_public and importlib.util.find_spec(f".{name}", __name__):
            return importlib.import_module(f".{name}", __name__)
        if (is_public or name == "__all__") and name in __dir__():
            return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        exported = vars(importlib.import_module(".public", __name__))
        names = [name for name in exported if name[0] != "_" and name != "TYPE_CHECKING"]
        globals().update({name: exported[name] for name in names})
        globals()["__all__"] = [*names, "distributed", "fft", "linalg", "nn", "optim"]
        return [*globals()["__all__"], "__all__"]
