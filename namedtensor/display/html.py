"""Tensors and modules as HTML, with no script and no dependency. All text in it is escaped."""

import base64
import functools
import itertools
import math
import struct
import zlib
from html import escape
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.dry import is_dry
from ..core.values import Leaf, current
from ..dims import Dim
from ..dtypes import Bool, Complex
from ..named.base import AnyTensor, Named
from ..named.ops.conversion import print_options
from ..named.spec import TensorSpec
from ..named.state import is_parameter
from ..nn import module as modules, parameter_discovery
from ..nn.summary import HEADINGS, Summary
from .colours import Scale, numbers, shrunk

_MOST_PANELS = 8
_LARGEST_TABLE = (16, 10)
_MOST_CELLS = 320
_MOST_PIXELS = 256
_MOST_MEMBERS = 100


def view(thing: AnyTensor | modules.Module | Summary) -> str:
    """What a notebook shows for a tensor, a module or a summary."""
    if isinstance(thing, Summary):
        body = _summary(thing)
    else:
        body = _tensor(thing) if isinstance(thing, Named) else _member("", thing, _count(thing), ())
    return f'<style>{_style()}</style><div class="nt">{body}</div>'


@functools.cache
def _style() -> str:
    return " ".join(resources.files(__package__).joinpath("style.css").read_text().split())


def _faint(text: str) -> str:
    return f'<span class="nt-faint">{escape(text)}</span>'


def _chip(size: Dim) -> str:
    """A dim, in a colour that its name has everywhere."""
    name = type(size).__name__
    hue = zlib.crc32(name.encode()) % 359
    return f'<span class="nt-dim" style="--hue:{hue}"><b>{escape(name)}</b> {int(size):,}</span>'


def _type(spec: TensorSpec) -> str:
    return f"{spec.array.dtype} {''.join(map(_chip, spec.shape))}"


def _tensor(x: AnyTensor) -> str:
    notes = f"on {x.device}{', requires_grad' * x.requires_grad}"
    heading = f"<b>NamedTensor</b> {_type(x._spec)} {_faint(notes)}"
    if is_dry(current(x)):
        return f"{heading} {_faint('· no values, from a dry run')}"
    if issubclass(x.dtype, Complex):  # One colour cannot show both parts.
        return f"{heading}<pre>{escape(repr(x).partition(':')[2].strip())}</pre>"
    array = numbers(x)
    if not x.dims:
        return f'{heading} <span class="nt-key">{x.numpy()[()]!s}</span>'
    if not array.size:
        return heading
    scale = Scale.of(array)
    body = f"{_statistics(array, scale, x.dtype is Bool)}{_panels(x, array, scale)}"
    return f"<details open><summary>{heading}</summary>{body}</details>"


def _statistics(array: NDArray[Any], scale: Scale, is_mask: bool) -> str:
    if is_mask:
        return f"<div>{_faint(f'{np.count_nonzero(array):,} of {array.size:,} True')}</div>"
    finite, parts = array[np.isfinite(array)], []
    if finite.size:
        with np.errstate(all="ignore"):
            mean, std = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
        figures = {"min": finite.min(), "max": finite.max(), "mean": mean}
        shown = [f"{name} {_number(value, scale.digits + 1)}" for name, value in figures.items()]
        parts.append(_faint(" · ".join([*shown, f"std {_number(std, 4)}"])))
    for name, found in (("NaN", np.isnan(array)), ("infinite", np.isinf(array))):
        if count := np.count_nonzero(found):
            parts.append(f'<span class="nt-alarm">{count:,} {name}</span>')
    return f"<div>{' '.join(parts)}</div>"


def _number(value: Any, digits: int) -> str:
    """So many significant digits, or as many decimals as NumPy's print options ask for."""
    if isinstance(value, np.integer):
        return str(value)
    if "precision" in print_options():
        return np.array2string(np.array(value)).removesuffix(".")
    # Past the shortest spelling that tells a float from its neighbours, digits are noise.
    return min(f"{value:.{digits}g}", str(value), key=len)


def _panels(x: AnyTensor, array: NDArray[Any], scale: Scale) -> str:
    """The last two dims as a grid, for each of the first few positions of the others."""
    leading, names = x.shape[:-2], [escape(dim.__name__) for dim in x.dims]
    places = list(itertools.islice(np.ndindex(*leading), _MOST_PANELS))
    grids = [np.atleast_2d(array[place]) for place in places]
    rows, columns = grids[0].shape
    as_table = rows <= _LARGEST_TABLE[0] and columns <= _LARGEST_TABLE[1]
    as_table &= len(grids) * rows * columns <= _MOST_CELLS
    down = f"{names[-2]} →" if x.ndim > 1 else ""
    panels = []
    for place, grid in zip(places, grids, strict=True):
        caption = ", ".join(f"{name} {i}" for name, i in zip(names, place, strict=False))
        picture = _table(grid, scale, x) if as_table else _image(grid, scale, len(grids))
        panels.append(
            f'<div class="nt-panel"><div class="nt-caption">{caption}</div>'
            f'<div class="nt-across nt-faint">{names[-1]} →</div>'
            f'<div class="nt-down nt-faint">{down}</div>{picture}</div>'
        )
    notes = []
    if len(places) < math.prod(leading):
        notes.append(f"the first {len(places)} of {math.prod(leading):,} slices")
    if max(rows, columns) > _MOST_PIXELS:
        notes.append("each pixel shows the largest magnitude in its block")
    legend = "" if as_table else _legend(scale)
    return f'<div class="nt-panels">{"".join(panels)}</div>{legend}{_faint("; ".join(notes))}'


def _legend(scale: Scale) -> str:
    gradient = f"background:linear-gradient(90deg,{','.join(scale.stops)})"
    low, high = (_faint(_number(end, scale.digits)) for end in (scale.low, scale.high))
    return f'{low}<span class="nt-bar" style="{gradient}"></span>{high} &emsp;'


def _table(grid: NDArray[Any], scale: Scale, x: AnyTensor) -> str:
    def cell(value: Any, colour: NDArray[np.uint8]) -> str:
        ink = "#fff" if colour @ (0.3, 0.59, 0.11) < 140 else "#111"
        text = bool(value) if x.dtype is Bool else _number(value, scale.digits)
        return f'<td style="background:#{bytes(colour).hex()};color:{ink}">{text}</td>'

    lines = ["<th></th>" + "".join(f"<th>{j}</th>" for j in range(grid.shape[1]))]
    for i, (row, colours) in enumerate(zip(grid, scale.rgb(grid), strict=True)):
        lines.append(f"<th>{i if x.ndim > 1 else ''}</th>{''.join(map(cell, row, colours))}")
    return f'<table class="nt-grid">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'


def _image(grid: NDArray[Any], scale: Scale, count: int) -> str:
    blocks = [np.arange(0, size, -(-size // _MOST_PIXELS)) for size in grid.shape]
    pixels = scale.rgb(shrunk(grid, blocks))
    rows, columns = grid.shape
    room = (640, 320) if count == 1 else (340, 200) if count < 3 else (190, 190)
    zoom = min(room[0] / columns, room[1] / rows, 24)
    zoom = math.floor(zoom) or zoom
    size = f"width:{max(columns * zoom, 24):.0f}px;height:{max(rows * zoom, 24):.0f}px"
    return f'<img alt="heat map" style="{size}" src="data:image/png;base64,{_png(pixels)}">'


def _png(pixels: NDArray[np.uint8]) -> str:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">4s2I5B", b"IHDR", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    image = b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + rows) + chunk(b"IEND")
    return base64.b64encode(image).decode()


def _count(holder: object) -> int:
    """How many numbers are trained within, counting a shared parameter once."""
    held = (x for _, x, _ in parameter_discovery.contents(holder) if isinstance(x, Named))
    sizes = {x._edge: math.prod(x._spec.array.shape) for x in held if type(x._edge) is Leaf}
    return sum(sizes.values())


def _member(key: str, held: Any, total: int, above: tuple[int, ...]) -> str:
    """A row for a tensor, a branch for whatever holds some, and nothing for the rest."""
    label = f'<span class="nt-key">{escape(key)}</span> ' if key else ""
    if isinstance(held, Named):
        tensor: Any = held
        notes = ["frozen" if is_parameter(held) else "buffer"] * (held._edge is None)
        notes += [f"on {held.device}"] * (held.device != "cpu")
        row = f"<div>{label}{_type(tensor._spec)} {_faint(', '.join(notes))}</div>"
        return "" if type(held._edge) is list else row
    is_module = isinstance(held, modules.Module)
    if id(held) in above or not (is_module or parameter_discovery.contents(held)):
        return ""
    members = [
        (str(k), x) for k, x in parameter_discovery.members(held) if not str(k).startswith("_")
    ]
    notes = [f"{k}={x!r}" for k, x in members if is_module and modules._is_setting(x)]
    notes += ["eval"] * (is_module and not above and not held.training)
    heading = f"{label}<b>{escape(type(held).__name__)}</b> {_faint(', '.join(notes))}"
    if count := _count(held):
        share = f'<span class="nt-share" style="--share:{count / total:.1%}"></span>'
        heading += f" {_faint(f'· {count:,} parameters')}{share * bool(above)}"
    rows = [row for k, x in members if (row := _member(k, x, total, (*above, id(held))))]
    if not rows:
        return f"<div>{heading}</div>"
    if len(rows) > _MOST_MEMBERS:
        rows[_MOST_MEMBERS:] = [_faint(f"and {len(rows) - _MOST_MEMBERS:,} more")]
    opened = " open" * (len(above) < 2 or (len(above) == 2 and key == "0"))
    inner = f'<div class="nt-members">{"".join(rows)}</div>'
    return f"<details{opened}><summary>{heading}</summary>{inner}</details>"


def _summary(summary: Summary) -> str:
    rows = ["".join(f"<th>{heading}</th>" for heading in HEADINGS)]
    for call, label, figures in summary._lines(summary.rows[0]):
        name = (
            f'<td class="nt-key" style="padding-left:{8 + 16 * call.depth}px">{escape(label)}</td>'
        )
        cells = ["<br>".join(map(_type, call.results)), *figures]
        rows.append(name + "".join(f"<td>{cell}</td>" for cell in cells))
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table class="nt-summary">{table}</table>{_faint(summary._totals())}'
