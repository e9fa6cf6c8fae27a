"""`x.plot()`, on matplotlib."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from typing_extensions import override

from ..dims import listed, name_of
from ..errors import SizeError
from ..named.base import AnyTensor
from ..named.checks import naming_the_call
from ..named.tracing import axis
from ..rules import Name
from .colours import NOT_A_NUMBER, POSITIVE, Scale, numbers, shrunk

_MOST_PANELS = 64
_MOST_TICKS = 32
_MOST_IN_LEGEND = 10

Labels = Mapping[Name, Sequence[object]]


class Picture(Figure):
    """A figure that a notebook shows by itself, and that pyplot does not keep alive."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot(
    tensor: AnyTensor, x: Any, y: Any, facet: Any, labels: Labels, title: str | None
) -> Figure:
    """See `NamedTensor.plot`, which has checked the names."""
    with naming_the_call("plot", x=x, y=y, facet=facet):
        x, y, facet = (
            None if dim is None else tensor.dims[axis(tensor, dim)] for dim in (x, y, facet)
        )
        labels = {name_of(dim): names for dim, names in labels.items()}
        _require_drawable(tensor, facet, labels)
    rest = [dim for dim in tensor.dims if dim not in (x, y, facet)]
    array = numbers(tensor, *filter(None, (facet, *rest, y, x)))
    panels = array if facet else array[None]
    columns = len(panels) if len(panels) < 5 else min(math.ceil(math.sqrt(2 * len(panels))), 8)
    rows = -(-len(panels) // columns)
    columns = -(-len(panels) // rows)
    width, height = (2.7, 2.6) if len(panels) > 1 else (5.2, 3.8)
    # A name such as "a$b$" is text, and not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = Picture((columns * width + 0.9, rows * height + 0.4), layout="constrained")
        grid = np.ravel(figure.subplots(rows, columns, sharex=True, sharey=True))
        axes, scale = list(grid[: len(panels)]), Scale.of(array)
        for spare in grid[len(panels) :]:
            spare.remove()
        for i, (ax, values) in enumerate(zip(axes, panels, strict=True)):
            if y:
                _heat_map(ax, values, scale)
                _name_axis(ax.yaxis, y, labels, labelled=i % columns == 0)
            elif x:
                _lines(ax, values, rest, labels, legend=i == 0)
            else:
                _histogram(ax, values, array, labelled=i % columns == 0)
            is_lowest = i + columns >= len(panels)
            ax.xaxis.set_tick_params(labelbottom=is_lowest)
            if x:
                _name_axis(ax.xaxis, x, labels, labelled=is_lowest)
            elif is_lowest:
                ax.set_xlabel("value")
            if facet:
                ax.set_title(f"{facet} {labels[facet][i] if facet in labels else i}", fontsize=10)
        if y:
            figure.colorbar(axes[0].images[0], ax=axes, shrink=0.8, pad=0.02)
        if title is not None:
            figure.suptitle(title, fontsize=12)
    return figure


def _require_drawable(tensor: AnyTensor, facet: Name | None, labels: Labels) -> None:
    if 0 in tensor.shape:
        raise SizeError(f"the tensor has {listed(tensor.shape)}, so there is nothing to draw.")
    if facet and tensor.size(facet) > _MOST_PANELS:
        raise SizeError(
            f"{tensor.size(facet)!r} makes too many panels. "
            f"Take a few, as in x[{facet}, :{_MOST_PANELS}]."
        )
    for dim, names in labels.items():
        if len(names) != tensor.size(dim):
            raise SizeError(
                f"there are {len(names)} labels for {tensor.size(dim)!r}. Give one for each."
            )


class _HeatMap(AxesImage):
    """Never blends cells. Where several share a pixel, it shows the largest in magnitude."""

    @override
    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        whole: Any = self.get_array()
        pixels = np.abs(self.get_window_extent(renderer).size[::-1]) * magnification
        counts = np.clip(pixels.astype(int), 1, whole.shape)
        blocks = [np.arange(n) * size // n for n, size in zip(counts, whole.shape, strict=True)]
        self.set_data(shrunk(whole.filled(np.nan), blocks))
        try:
            return super().make_image(renderer, magnification, unsampled)
        finally:
            self.set_data(whole)


def _heat_map(ax: Axes, values: NDArray[Any], scale: Scale) -> None:
    colours = LinearSegmentedColormap.from_list("namedtensor", scale.stops)
    image = _HeatMap(
        ax, cmap=colours.with_extremes(bad=NOT_A_NUMBER), interpolation="nearest", origin="upper"
    )
    rows, columns = values.shape
    image.set_data(np.clip(values.astype(np.float64), scale.low, scale.high))
    image.set_clim(scale.low, scale.high)
    image.set_extent((-0.5, columns - 0.5, rows - 0.5, -0.5))
    ax.add_image(image)
    ax.set_aspect("equal" if 0.5 <= rows / columns <= 2 else "auto")


def _lines(ax: Axes, values: NDArray[Any], rest: list[Name], labels: Labels, legend: bool) -> None:
    lines = ax.plot(values.T, marker="." if values.shape[-1] <= _MOST_TICKS else "", linewidth=1.3)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    if rest and legend and len(lines) <= _MOST_IN_LEGEND:
        names = list(map(str, labels.get(rest[0], range(len(lines)))))
        ax.legend(lines, names, title=str(rest[0]), frameon=False)


def _histogram(ax: Axes, values: NDArray[Any], whole: NDArray[Any], labelled: bool) -> None:
    bins = min(50, math.isqrt(values.size) + 1)
    edges = np.histogram_bin_edges(whole[np.isfinite(whole)].astype(np.float64), bins)
    ax.stairs(*np.histogram(values[np.isfinite(values)], edges), fill=True, color=POSITIVE[3])
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_ylabel("count" * labelled)


def _name_axis(ruler: Axis, dim: Name, labels: Labels, labelled: bool) -> None:
    ruler.set_label_text(str(dim) * labelled)
    if dim not in labels:
        ruler.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        return
    places = range(0, len(labels[dim]), -(-len(labels[dim]) // _MOST_TICKS))
    names = [str(labels[dim][i]) for i in places]
    crowded = ruler.axis_name == "x" and sum(map(len, names)) > 20  # type: ignore[attr-defined]
    ruler.set_ticks(list(places), names, rotation=90 * crowded)
