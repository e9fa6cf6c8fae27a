"""Scatters in which indices may repeat.

Atomic additions would round differently on each run, and racing writes would not let the last
win. So the writes are sorted by destination, and one thread does all those to an element in order.
"""

import math

from ...core.primitives.pointwise import add
from ...dtypes import Integer
from ..ir.scalar import Buffer
from ..ir.schedule import FusedKernel
from .codegen import SCRATCH, Context, Launch, Point, Writer
from .kernels import parts, power_of_two, width_of
from .ops import applied, c_type

_THREADS = 256
_TILE = 2048

# A bitonic network. This runs its stages for runs of k[0] to k[1] words that stay inside a tile.
_SORT_TILES = """\
__shared__ u64 tile[TILE];
const i64 first = (i64)blockIdx.x * TILE;
u64 *words = (u64 *)a.p[0] + first;
const i32 thread = threadIdx.x;
tile[thread] = words[thread];
tile[thread + TILE / 2] = words[thread + TILE / 2];
for (i64 run = a.k[0]; run <= a.k[1]; run *= 2)
  for (i32 gap = smaller(run, (i64)TILE) / 2; gap; gap /= 2) {
    __syncthreads();
    i32 low = 2 * thread - (thread & (gap - 1));
    u64 x = tile[low], y = tile[low + gap];
    if ((x > y) == !((first + low) & run)) { tile[low] = y; tile[low + gap] = x; }
  }
__syncthreads();
words[thread] = tile[thread];
words[thread + TILE / 2] = tile[thread + TILE / 2];"""

_SORT_STAGE = """\
u64 *words = (u64 *)a.p[0];
const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x, run = a.k[0], gap = a.k[1];
const i64 low = 2 * thread - (thread & (gap - 1));
u64 x = words[low], y = words[low + gap];
if ((x > y) == !(low & run)) { words[low] = y; words[low + gap] = x; }"""


def may_repeat(kernel: FusedKernel) -> bool:
    """Whether this is a scatter with several writes to place."""
    return bool(kernel.stores[0].address.jumps) and kernel.row_length > 1


class ScatterKernels:
    """The launches of a scatter. Each word of its scratch is a destination above a turn."""

    def __init__(self, kernel: FusedKernel, context: Context) -> None:
        self.kernel, self.context, (self.store,) = kernel, context, kernel.stores
        self.count = kernel.row_length
        self.padded = max(power_of_two(self.count), 256)
        self.bits = (self.count - 1).bit_length()
        assert math.prod(x.last + 1 for x in self.store.address.jumps) << self.bits < 1 << 64
        self.aligned: set[Buffer] = set()
        dtype = self.store.value.dtype
        # Sums of integers are the same in any order.
        if self.store.combine and issubclass(dtype, Integer) and dtype.bits >= 32:
            self.launches, self.scratch = [self._atomic()], 0
        else:
            self.launches = [self._keys(), *self._sort(), self._in_order()]
            self.scratch = 8 * self.padded

    def _begun(self, width: int) -> tuple[Writer, str, Point, int]:
        """A thread for each write and group of neighbours in it, and how many blocks that takes."""
        size, code = self.kernel.size, Writer(self.kernel, self.context, width)
        thread = code.let(
            code.int, f"(({code.int})blockIdx.x * {_THREADS} + threadIdx.x) * {width}"
        )
        code.lines.append(f"if ({thread} >= {code.constant('size', size)}) return;")
        turn, row = code.divided(thread, "rows", size // self.count)
        return code, turn, code.point(row), parts(size // width, _THREADS)

    def _atomic(self) -> Launch:
        code, turn, row, blocks = self._begun(1)
        at, (address, value, amounts, _) = code.point(turn, row), self.store
        target, unsigned = code.element(address, amounts, at, 0), f"u{value.dtype.bits}"
        code.lines.append(
            f"atomicAdd(({unsigned} *){target}, ({unsigned}){code.value(value, at)});"
        )
        return code.launch("nt_scatter_atomic", blocks, _THREADS)

    def _keys(self) -> Launch:
        code, (address, _, amounts, _) = Writer(self.kernel, self.context, 1), self.store
        turn = code.let(code.int, f"({code.int})blockIdx.x * {_THREADS} + threadIdx.x")
        word = f"((u64 *){code.pointer(SCRATCH)})[{turn}]"
        count = code.constant("count", self.count)
        code.lines.append(f"if ({turn} >= {count}) {{ {word} = ~0ULL; return; }}")
        at, key = code.point(turn, code.point("0")), "0ULL"
        for i, amount in enumerate(amounts):
            size = code.constant(("size", i), address.jumps[i].last + 1)
            key = f"({key} * {size} + {code.clamped(address, i, amount, at, 0)})"
        code.lines.append(f"{word} = {key} << {code.constant('bits', self.bits)} | {turn};")
        return code.launch("nt_scatter_keys", self.padded // _THREADS, _THREADS)

    def _sort(self) -> list[Launch]:
        size, words = self.padded, ((SCRATCH, 0),)
        tile = _TILE if size >= _TILE else 256
        body = _SORT_TILES.replace("TILE", str(tile))
        tiles = Launch("nt_sort_tiles", body, size // tile, tile // 2, words, (2, tile))
        stage = Launch("nt_sort_stage", _SORT_STAGE, size // 2 // _THREADS, _THREADS, words, ())
        launches = [tiles]
        for power in range(tile.bit_length(), size.bit_length()):
            gaps = range(power - 1, tile.bit_length() - 2, -1)
            launches += [stage._replace(constants=(1 << power, 1 << gap)) for gap in gaps]
            launches.append(tiles._replace(constants=(1 << power, 1 << power)))
        return launches

    def _in_order(self) -> Launch:
        width = 1 if self.kernel.loops[-1].reduced else width_of(self.kernel)
        code, first, row, blocks = self._begun(width)
        words, bits = f"((u64 *){code.pointer(SCRATCH)})", code.constant("bits", self.bits)
        count, (address, value, amounts, adds) = code.constant("count", self.count), self.store
        key = code.let("u64", f"{words}[{first}] >> {bits}")

        def point(place: str) -> Point:
            return code.point(code.let(code.int, f"{words}[{place}] - ({key} << {bits})"), row)

        def same(place: str) -> str:
            return f"{words}[{place}] >> {bits} == {key}"

        if not adds:
            code.lines.append(f"if ({first} + 1 < {count} && {same(f'{first} + 1')}) return;")
            at = point(first)
            code.lines.append(code.storing(self.store, at, code.values(value, at)))
        else:
            code.lines.append(f"if ({first} && {same(f'{first} - 1')}) return;")
            at = point(first)
            targets = [code.element(address, amounts, at, i) for i in range(width)]
            totals = [code.let(c_type(value.dtype), f"*{target}") for target in targets]
            # Finding the end first leaves the loop's loads free to overlap.
            goes_on = f"last + step < {count} && {same('last + step')}"
            code.lines.append(
                f"i64 last = {first}, step = 1;\n"
                f"for (; {goes_on}; step *= 2) last += step;\n"
                f"while (step /= 2) if ({goes_on}) last += step;"
            )
            for x in self.kernel.terms:
                if x not in code.moves_in_row:
                    code.values(x, row)
            code.lines += ["#pragma unroll 4", f"for (i64 i = {first}; i <= last; i++) {{"]
            for total, part in zip(totals, code.values(value, point("i")), strict=True):
                code.lines.append(f"{total} = {applied(add, value.dtype, (total, part))};")
            code.lines += ["}", code.storing(self.store, at, totals)]
        self.aligned = code.aligned
        return code.launch("nt_scatter", blocks, _THREADS)
