"""The mypy plugin: `plugins = ["namedtensor.mypy_plugin"]`.

It knows no operation. It finds the rule that a signature names (`marks`), turns the types of a
call into tokens and the rule's result into a type (`translation`), and reports refusals (`calls`).
Calls that have no rule, but would lose a type, are in `functions`, `compiled` and `scalars`.
"""

from .hooks import NamedTensorPlugin


def plugin(version: str) -> type[NamedTensorPlugin]:
    """The entry point that mypy calls."""
    return NamedTensorPlugin
