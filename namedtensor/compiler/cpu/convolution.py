"""Convolution as a contraction with overlapping windows, which the product reads where they lie.

Images are seen as [batch, *positions, group, channel], and weights as [group, filter, channel,
*kernel]. Results have their channels last in memory.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from ...core.ir import ArraySpec, Expr, Shape
from ...core.primitives.contraction import contract
from ...core.primitives.convolution import CONVOLVE, IMAGE_GRADIENT, WEIGHT_GRADIENT, Geometry
from ...core.primitives.creation import constant, full
from ...core.primitives.indexing import Window, update, window
from ...core.primitives.views import move_axis, reshape, strided


def _channels_last(x: Expr, before: Sequence[int], sizes: Sequence[int]) -> Expr:
    """An image with zeros around it, to make these spatial sizes. It may be cropped instead."""
    x = move_axis(x, 1, -1)
    kept, placed = {}, {}
    for axis, (pad, size) in enumerate(zip(before, sizes, strict=True), 1):
        count = max(0, min(x.shape[axis] + pad, size) - max(pad, 0))
        kept[axis], placed[axis] = Window(max(-pad, 0), count), Window(max(pad, 0), count)
    x, shape = window(x, kept), (x.shape[0], *sizes, x.shape[-1])
    if x.shape == shape:
        return x
    padded = update(full(0, ArraySpec(shape, x.dtype, x.device)), placed, x)
    # Writing the margins too, from the inside out, spares clearing the whole.
    for axis in range(len(sizes), 0, -1):
        start, count, _ = placed.pop(axis)
        assert isinstance(start, int)
        for margin in (Window(0, start), Window(start + count, shape[axis] - start - count)):
            if margin.size and x.size:
                padded = update(padded, placed | {axis: margin}, constant(0, x))
    return padded


def _windows(x: Expr, groups: int, sizes: Shape, slide: Shape, kernel: Shape, gap: Shape) -> Expr:
    """[batch, *positions, group, *kernel, channel], from an image that has its channels last."""
    last, channels = x.rank - 1, x.shape[-1] // groups
    axes = [
        (x.shape[0], {0: 1}),
        *((n, {axis: step}) for axis, (n, step) in enumerate(zip(sizes, slide, strict=True), 1)),
        (groups, {last: channels}),
        *((n, {axis: step}) for axis, (n, step) in enumerate(zip(kernel, gap, strict=True), 1)),
        (channels, {last: 1}),
    ]
    return strided(x, (0,) * x.rank, axes)


def _patches(image: Expr, geometry: Geometry, kernel: Shape) -> Expr:
    sizes = image.shape[2:]
    padded = _channels_last(image, geometry.padding, geometry.padded(sizes))
    output = geometry.output(sizes, kernel)
    return _windows(padded, geometry.groups, output, geometry.stride, kernel, geometry.dilation)


def _by_group(x: Expr, axis: int, groups: int) -> Expr:
    shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return reshape(x, shape)


def _labels(rank: int) -> tuple[list[str], list[str]]:
    """The labels of the batch and the positions, and those of the kernel."""
    return ["n", *(f"p{i}" for i in range(rank - 2))], [f"k{i}" for i in range(rank - 2)]


def _result(node: Expr) -> Expr:
    (image, weight), geometry = node.operands, node.params
    places, taps = _labels(node.rank)
    result = contract(
        _patches(image, geometry, weight.shape[2:]),
        [*places, "g", *taps, "c"],
        _by_group(weight, 0, geometry.groups),
        ["g", "f", "c", *taps],
        [*places, "g", "f"],
    )
    return move_axis(reshape(result, (*result.shape[:-2], node.shape[1])), -1, 1)


def _weight(node: Expr) -> Expr:
    (image, result), geometry = node.operands, node.params
    places, taps = _labels(node.rank)
    weight = contract(
        _patches(image, geometry, node.shape[2:]),
        [*places, "g", *taps, "c"],
        _by_group(move_axis(result, 1, -1), node.rank - 1, geometry.groups),
        [*places, "g", "f"],
        [*taps, "c", "g", "f"],
    )
    weight = reshape(weight, (*weight.shape[:-2], node.shape[0]))
    return move_axis(move_axis(weight, -2, 0), -1, 0)


def _image(node: Expr) -> Expr:
    """With a stride, each phase of the image meets only some taps, and is a product of its own."""
    (weight, result), geometry = node.operands, node.params
    places, taps = _labels(node.rank)
    shape = (node.shape[0], *node.shape[2:], node.shape[1])
    image = full(0, ArraySpec(shape, node.dtype, node.device))
    axes = zip(node.shape[2:], result.shape[2:], weight.shape[2:], *geometry[:3], strict=True)
    # Where the result is much smaller than the image, much of the work would be on its padding.
    covered = math.prod(result.shape[2:]) * math.prod(geometry.stride) / math.prod(node.shape[2:])
    exact = covered < 0.9 and math.prod(weight.shape[2:]) <= 9 and result.size >= 64 * weight.size
    for phases in itertools.product(*(_phases(*axis, exact=exact) for axis in axes)):
        pixels, used, befores, gaps = zip(*phases, strict=True)
        sizes, kernel = (tuple(w.size for w in windows) for windows in (pixels, used))
        reach = [n + (k - 1) * gap for n, k, gap in zip(sizes, kernel, gaps, strict=True)]
        padded, ones = _channels_last(result, befores, reach), (1,) * len(sizes)
        part = contract(
            _windows(padded, geometry.groups, sizes, ones, kernel, gaps),
            [*places, "g", *taps, "f"],
            _by_group(window(weight, dict(enumerate(used, 2))), 0, geometry.groups),
            ["g", "f", "c", *taps],
            [*places, "g", "c"],
        )
        part = reshape(part, (*part.shape[:-2], shape[-1]))
        image = part if part.shape == shape else update(image, dict(enumerate(pixels, 1)), part)
    return move_axis(image, -1, 1)


def _phases(
    size: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int, *, exact: bool
) -> Iterator[tuple[Window, Window, int, int]]:
    """Along one axis: pixels, their taps from last to first, and the result's padding and gap.

    If `exact`, pixels near an edge go apart, with only the taps that reach them and no padding.
    """

    def taps_of(pixel: int) -> list[int]:
        places = [divmod(pixel + padding - k * dilation, stride) for k in range(kernel)]
        return [
            k for k, (at, off) in enumerate(places) if not off and (0 <= at < outputs or not exact)
        ]

    def runs(phase: int) -> Iterator[tuple[int, int]]:
        """A pixel and how many are sure to have its taps: one near an edge, and else all."""
        edge, count, done = (kernel - 1) * dilation * exact, -((phase - size) // stride), 0
        while done < count:
            length = count - 2 * edge if done == edge and count > 2 * edge else 1
            yield phase + done * stride, length
            done += length

    for phase in range(stride):
        for taps, alike in itertools.groupby(runs(phase), lambda run: taps_of(run[0])):
            (first, *_), lengths = zip(*alike, strict=True)
            if taps:
                step = taps[1] - taps[0] if len(taps) > 1 else stride
                before = (taps[-1] * dilation - first - padding) // stride
                used = Window(taps[-1], len(taps), -step)
                yield Window(first, sum(lengths), stride), used, before, step * dilation // stride


EXPANSIONS = {CONVOLVE: _result, WEIGHT_GRADIENT: _weight, IMAGE_GRADIENT: _image}
