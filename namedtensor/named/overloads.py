"""Checkers without the plugin read the generated `overloads.pyi` in place of this file."""


class Overloads:
    """Empty at run time. The mypy plugin ignores it, and applies the rules instead."""

    __slots__ = ()
