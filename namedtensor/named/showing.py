"""A tensor's pictures. The `display` package, which is a layer above, draws them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from ..dims import Dim
from ..rules import pictures
from .base import Named
from .checks import check

VIEWS: dict[str, Callable[..., Any]] = {}
"""`display` puts its "html" and "plot" here."""


class Showing(Named):
    """Pictures, for notebooks and files."""

    __slots__ = ()

    def plot(
        self,
        *,
        x: type[Dim] | None = None,
        y: type[Dim] | None = None,
        facet: type[Dim] | None = None,
        labels: Mapping[Any, Sequence[object]] | None = None,
        title: str | None = None,
    ) -> Annotated[Any, pictures.plot]:
        """A matplotlib figure with its axes labelled by name, and a panel for each `facet`.

        `x` and `y` give a heat map, `x` alone lines (one for each position of the dim that is
        left), and neither a histogram. `labels` names a dim's positions, as in `{Seq: tokens}`.
        """
        check(pictures.plot, "plot", self, x=x, y=y, facet=facet)
        return VIEWS["plot"](self, x, y, facet, labels or {}, title)

    def _repr_html_(self) -> str:
        html: str = VIEWS["html"](self)
        return html
