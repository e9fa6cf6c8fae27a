"""The one template behind fused kernels, and how its positions are shared among threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.primitives.pointwise import add
from ...core.primitives.reductions import Reduction, neutral
from ..ir.scalar import LOAD, Term, walk
from ..ir.schedule import FusedKernel, Store
from .codegen import Context, Launch, Point, Writer, literal
from .ops import applied, c_type

_THREADS = 256
_ENOUGH_THREADS = 1 << 16
_MOST_ITEMS = 4
TILE_ROWS, TILE_COLUMNS = 32, 8


class Tiling(NamedTuple):
    """A block has `lanes * slots` threads, and both are powers of two."""

    width: int
    along: bool
    """The innermost loop is reduced, so a thread's neighbours are in one row, not in several."""
    lanes: int
    slots: int
    items: int
    """How many groups of neighbours a lane takes at a time."""
    blocks: int
    tile: tuple[int, ...] = ()
    """For a pointwise kernel that transposes, how much of each loop a block takes."""

    @property
    def threads(self) -> int:
        """The size of a block."""
        return self.lanes * self.slots

    @property
    def stretch(self) -> int:
        """How many positions of a row its lanes take at a time."""
        return self.lanes * self.items * (self.width if self.along else 1)


def parts(size: int, part: int) -> int:
    """How many parts cover a size."""
    return -(-size // part)


def rounded(size: int) -> int:
    """A size in bytes that keeps what follows aligned."""
    return parts(size, 256) * 256


def power_of_two(size: int) -> int:
    """The least that is no smaller than `size`."""
    return 1 << (size - 1).bit_length()


def width_of(kernel: FusedKernel) -> int:
    """As many neighbours as fill 16 bytes of the widest array that is read or written whole."""
    addresses = [x.params for x in kernel.loads] + [store.address for store in kernel.stores]
    dense = [x for x in addresses if x.at.stride(1) == 1]
    if not dense:
        return 1
    reach = max(x.at.reach for x in dense)
    width = min(8, 128 // max(x.buffer.dtype.bits for x in dense if x.at.reach == reach))
    while kernel.loops[-1].size % width:
        width //= 2
    return width


def _tile(kernel: FusedKernel, width: int) -> tuple[int, ...]:
    """A block that is a square of positions uses the whole of each cache line, in both orders."""
    *outer, innermost = kernel.loops
    against = [x for x in kernel.indices if x.reach == kernel.size and x.stride(1) > 1]
    for i, (size, period, _) in enumerate(outer):
        if any(x.stride(period) == 1 for x in against) and min(size, innermost.size) >= 16:
            return (*(TILE_ROWS if j == i else 1 for j in range(len(outer))), TILE_COLUMNS * width)
    return ()


def tiling_of(kernel: FusedKernel) -> Tiling:
    """Enough threads to fill the GPU, with neighbouring threads on neighbouring elements."""
    width, length = width_of(kernel), kernel.row_length
    rows, along = kernel.size // length, bool(kernel.loops) and kernel.loops[-1].reduced
    if length == 1 < len(kernel.loops) and (tile := _tile(kernel, width)):
        blocks = math.prod(parts(x.size, n) for x, n in zip(kernel.loops, tile, strict=True))
        return Tiling(width, False, 1, _THREADS, 1, blocks, tile)
    if along:
        length //= width
        most = 1024 if kernel.revisits and len(kernel.loads) <= 6 else _THREADS
        lanes = max(min(32, power_of_two(length)), power_of_two(parts(length, _MOST_ITEMS)))
        lanes = min(lanes, most)
    else:
        rows //= width
        side_by_side = power_of_two(kernel.loops[-1].size // width) if kernel.loops else 1
        most, lanes = _THREADS // min(8, side_by_side), 1
    while lanes < min(length, most) and rows * lanes < _ENOUGH_THREADS * (1 if along else 2):
        lanes *= 2
    slots = max(1, _THREADS // lanes)
    items = min(parts(length, lanes), _MOST_ITEMS)
    if items * lanes < length and (len(kernel.loads) * width > 8 or lanes > _THREADS):
        items = 2
    return Tiling(width, along, lanes, slots, items, parts(rows, slots))


def part_length(kernel: FusedKernel) -> int:
    """Parts short enough to give about a thousand blocks, and long enough to be worth a launch."""
    innermost = kernel.loops[-1]
    if innermost.reduced:
        return min(max(kernel.size >> 10, 8192), 1 << 17)
    side_by_side = min(innermost.size, 32)
    return min(max(kernel.size >> 10, 4096), 1 << 17) // side_by_side


class Rows(Writer):
    """Writes any kernel but a scatter that may hit an element twice."""

    def __init__(self, kernel: FusedKernel, context: Context) -> None:
        self.tiling = tiling = tiling_of(kernel)
        super().__init__(kernel, context, tiling.width)
        self._abreast = 1 if tiling.along else tiling.width
        """How many rows a thread has a share in."""
        self._reductions = [x for x in kernel.terms if isinstance(x.op, Reduction)]
        self._loops = kernel.row_length > tiling.stretch
        self._lane, self._inside = "0", "true"
        self._row = self._place_in_tile() if tiling.tile else self._place()
        self._cached = [] if self._loops else self._items("0")

    def _place_in_tile(self) -> Point:
        counter, loops = f"({self.int})blockIdx.x", self.kernel.loops
        coordinates: dict[int, str] = {}
        for i, extent in reversed(list(enumerate(self.tiling.tile))):
            counter, at = self.divided(counter, ("tiles", i), parts(loops[i].size, extent))
            if extent > 1:
                inside = (
                    f"% {TILE_COLUMNS} * {self.width}" if not coordinates else f"/ {TILE_COLUMNS}"
                )
                at = self.let(self.int, f"{at} * {extent} + threadIdx.x {inside}")
                self.lines.append(
                    f"if ({at} >= {self.constant(('loop', i), loops[i].size)}) return;"
                )
            coordinates[i] = at
        return Point(coordinates)

    def _place(self) -> Point:
        along, lanes, slots = self.tiling.along, self.tiling.lanes, self.tiling.slots
        inner = lanes if along else slots
        slot, lane = (f"threadIdx.x {sign} {inner}" for sign in ("/%" if along else "%/"))
        self._lane = self.let("i32", lane)
        row = self.let(self.int, f"(({self.int})blockIdx.x * {slots} + {slot}) * {self._abreast}")
        count = self.constant("rows", self.kernel.size // self.kernel.row_length)
        self._inside = self.let("bool", f"{row} < {count}")
        if lanes == 1:
            self.lines.append(f"if (!{self._inside}) return;")
        else:
            row = self.let(self.int, f"{self._inside} ? {row} : 0")
        if self._reductions and lanes > 1:
            size = max(x.dtype.bits for x in self._reductions) * self._abreast * lanes * slots // 64
            self.lines.append(f"__shared__ i64 shared[{size}];")
        return self.point(row)

    def _items(self, start: str) -> list[tuple[Point, str]]:
        """The positions that a lane takes from one stretch, and whether each is in the row."""
        length, tiling = self.kernel.row_length, self.tiling
        step, items = tiling.width // self._abreast, []
        for item in range(tiling.items):
            at = self.let(self.int, f"{start} + ({self._lane} + {item * tiling.lanes}) * {step}")
            surely = item < tiling.items - 1 and not self._loops
            inside = "true"
            if length % tiling.stretch and not surely:
                inside = self.let("bool", f"{at} < {self.constant('length', length)}")
                at = self.let(self.int, f"{inside} ? {at} : 0")
            items.append((self.point(at, self._row), inside))
        return items

    def written(self) -> Launch:
        """The kernel: its passes, the last of which stores, and then each row's own stores."""
        kernel = self.kernel
        by_row = [x for x in kernel.stores if kernel.row_length == 1 or kernel.once_a_row(x)]
        by_position = [x for x in kernel.stores if x not in by_row]
        depth = max([kernel.passes[x] for x in self._reductions], default=0)
        last = max([depth, *(kernel.passes[x.value] + 1 for x in by_position)])
        for number in range(1, last + 1):
            reductions = [x for x in self._reductions if kernel.passes[x] == number]
            self._pass(reductions, by_position if number == last else [])
        statements = [self._stored(x, self._row, self._abreast) for x in by_row]
        if statements:
            if last > depth and self.tiling.lanes > 1:
                self.lines.append("__syncthreads();")  # Another lane may yet load what these store.
            self.lines.append(f"if ({self._inside} && !{self._lane}) {{ {' '.join(statements)} }}")
        names = dict.fromkeys(x.op.name for x in kernel.terms if x.operands and x.op is not LOAD)
        name = "_".join(["nt", *list(names)[:8]])
        return self.launch(name, self.tiling.blocks, self.tiling.threads)

    def _stored(self, store: Store, at: Point, count: int) -> str:
        values = [self.value(store.value, at, i) for i in range(count)]
        if store.combine:
            targets = [self.element(store.address, store.amounts, at, i) for i in range(count)]
            dtype = store.value.dtype
            values = [
                self.let(c_type(dtype), applied(add, dtype, (f"*{target}", value)))
                for target, value in zip(targets, values, strict=True)
            ]
        return self.storing(store, at, values)

    def _pass(self, reductions: Sequence[Term], stores: Sequence[Store]) -> None:
        totals = {x: self._accumulator(x) for x in reductions}
        items = self._cached
        if self._loops:
            roots = [x.operands[0] for x in reductions] + [store.value for store in stores]
            for x in walk(roots, set(self._reductions)):
                if x not in self.moves_in_row:
                    self.values(x, self._row)
            length, stretch = self.constant("length", self.kernel.row_length), self.tiling.stretch
            self.lines.append("#pragma unroll 1")
            self.lines.append(
                f"for ({self.int} start = 0; start < {length}; start += {stretch}) {{"
            )
            items = self._items("start")
        for at, inside in items:
            for x, total in totals.items():
                self._accumulate(x, total, self.values(x.operands[0], at), inside)
        statements = [
            f"if ({self._inside} && {inside}) {{ {self._stored(store, at, self.width)} }}"
            for at, inside in items
            for store in stores
        ]
        self.lines += statements + ["}"] * self._loops
        for x, total in totals.items():
            self._share(x, total)
            self._row.known.update({(x, i): f"{total}[{i}]" for i in range(self._abreast)})

    def _accumulator(self, x: Term) -> str:
        name, start = f"v{len(self.lines)}", literal(neutral(x.op, x.dtype), x.dtype)
        self.lines.append(f"{c_type(x.dtype)} {name}[] = {{{', '.join([start] * self._abreast)}}};")
        return name

    def _accumulate(self, x: Term, total: str, values: list[str], inside: str) -> None:
        def combined(a: str, b: str) -> str:
            return applied(x.op, x.dtype, (a, b))

        while len(values) > self._abreast:
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [self.let(c_type(x.dtype), combined(a, b)) for a, b in pairs]
        steps = [f"{total}[{i}] = {combined(f'{total}[{i}]', y)};" for i, y in enumerate(values)]
        self.lines.append(f"if ({inside}) {{ {' '.join(steps)} }}")

    def _share(self, x: Term, total: str) -> None:
        tiling, c_name = self.tiling, c_type(x.dtype)
        if tiling.lanes > 1:
            low = 0 if tiling.along else tiling.slots.bit_length() - 1
            high = low + tiling.lanes.bit_length() - 1
            step = applied(x.op, x.dtype, ("x", "y"))
            self.lines.append(
                f"share<{low}, {high}, {tiling.threads}>({total}, ({c_name} *)shared, "
                f"[]({c_name} x, {c_name} y) -> {c_name} {{ return {step}; }});"
            )
