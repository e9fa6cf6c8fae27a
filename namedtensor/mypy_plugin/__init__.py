"""The mypy plugin: `plugins = ["namedtensor.mypy_plugin"]`.

It knows no operation. It finds the rule that a signature names (`marks`), turns the types of a
call into abstract values and the rule's result into a type (`translation`), and reports refusals
(`calls`). The other files keep a type where no rule runs, as in `functions` and `lambdas`, or
serve `check --strict`, as `audit` and `losses` do.
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mypy.plugin
from mypy.nodes import MypyFile

from . import reporting as reporting  # The configuration may name its error codes.
from .marks import SOURCES, digest

if TYPE_CHECKING:
    from .hooks import Hooks

_PACKAGE = Path(__file__).parent.parent


def _asking(name: str) -> Any:
    return lambda self, fullname: getattr(self._hooks, name)(fullname)


class NamedTensorPlugin(mypy.plugin.Plugin):
    """Infers and checks the dims and dtype of every operation that names a rule."""

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        """Keep the modules, where rules are looked up."""
        super().set_modules(modules)
        self.modules = modules
        vars(self).pop("_hooks", None)

    @functools.cached_property
    def _hooks(self) -> "Hooks":
        from .hooks import Hooks  # A run that finds all in the cache is spared this import.

        return Hooks(self.modules)

    @functools.cached_property
    def _own_digest(self) -> str:
        return digest(*sorted([*_PACKAGE.glob("rules/*.py"), *_PACKAGE.glob("mypy_plugin/*.py")]))

    def report_config_data(self, ctx: mypy.plugin.ReportConfigContext) -> object:
        """What a module's cached results depend on, besides the interfaces that it imports."""
        path = SOURCES[ctx.id] = Path(ctx.path)
        if path.suffix != ".py" or not path.is_file():
            return None
        # The body of a user's rule is part of its module's interface.
        return [self._own_digest, digest(path) if b"TensorType" in path.read_bytes() else None]

    get_type_analyze_hook = _asking("get_type_analyze_hook")
    get_customize_class_mro_hook = _asking("get_customize_class_mro_hook")
    get_base_class_hook = _asking("get_base_class_hook")
    get_function_signature_hook = get_method_signature_hook = _asking("get_function_signature_hook")
    get_function_hook = get_method_hook = _asking("get_function_hook")
    get_attribute_hook = _asking("get_attribute_hook")


def plugin(version: str) -> type[NamedTensorPlugin]:
    """The entry point that mypy calls."""
    return NamedTensorPlugin
