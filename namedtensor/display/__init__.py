"""Pictures of tensors and modules. Nothing that draws is imported until a picture is asked for."""

from typing import Any

from ..named.ops.interop import VIEWS


def _html(thing: Any) -> str:
    from .html import view

    return view(thing)


def _plot(*arguments: Any) -> Any:
    from ..named.ops.interop import optional

    optional("matplotlib", "plot()")
    from .plots import plot

    return plot(*arguments)


VIEWS.update(html=_html, plot=_plot)
