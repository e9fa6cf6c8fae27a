"""The JIT cache: the programs of one compiled function, by the recording that each is for."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ..backends import backend_for
from ..cache import BoundedCache
from ..compiler.passes.rematerialize import Joiner
from ..core.function import is_worth_reusing, owners_of, picker
from ..core.interpreter import quiet
from ..core.ir import HOST, Expr, Graph, in_order, placeholder
from ..core.primitives.creation import FULL, full
from ..core.primitives.indexing import SLICE, UPDATE
from ..core.primitives.pointwise import BOUNDS_CHECK
from ..core.values import Value, data_of
from ..core.writing import unshared
from ..fork import no_fork

Equation: TypeAlias = tuple[Any, ...]
"""`(function, slot of its first result, *slots of its operands)`.

Slots number the values in the order that they appear. One that no step fills is an input.
"""

Key: TypeAlias = tuple[tuple[Equation, ...], tuple[int, ...], tuple[int, ...]]
"""All that a program depends on: the steps, the slots still wanted, and those it may overwrite."""


def graph_of(steps: Sequence[Equation], wanted: Sequence[int]) -> tuple[list[int], Graph]:
    """The slots that are inputs, and the runnable graph from those to the slots `wanted`.

    After those outputs come the checks that none of them needs, which must raise all the same.
    """
    exprs: dict[int, Expr] = {}
    inputs, joiner = [], Joiner()
    for function, first, *operands in steps:
        for slot, formal in zip(operands, function.graph.inputs, strict=True):
            if slot not in exprs:
                exprs[slot] = placeholder(formal.spec)
                inputs.append(slot)
        results = joiner.inline(function.graph, [exprs[slot] for slot in operands])
        exprs.update(enumerate(results, first))
    outputs = [exprs[slot] for slot in wanted]
    needed = set(in_order(outputs))
    unused = (x for x in in_order(exprs.values(), needed) if x not in needed)
    outputs += [x for x in unused if x.primitive is BOUNDS_CHECK]
    return inputs, Graph([exprs[slot] for slot in inputs], outputs)


def window_starts(graph: Graph) -> list[int]:
    """The positions of the inputs that say where a slice starts."""
    sliced = (node for node in graph.nodes if node.primitive in (SLICE, UPDATE))
    starts = {operand for node in sliced for operand in node.operands if operand.device == HOST}
    return [position for position, x in enumerate(graph.inputs) if x in starts]


def with_starts(graph: Graph, starts: Mapping[int, int]) -> Graph:
    """`graph` with these starts built in, which makes better kernels. They stay as idle inputs."""
    if not starts:
        return graph
    operands = [full(starts[i], x.spec) if i in starts else x for i, x in enumerate(graph.inputs)]
    return Graph(graph.inputs, graph.inline(operands), _build_in_starts)


def _build_in_starts(node: Expr) -> Expr:
    if node.primitive not in (SLICE, UPDATE):
        return node
    operands = [x for x in node.operands if x.device != HOST]
    starts = iter(node.operands[len(operands) :])
    windows = []
    for window in node.params.windows:
        start = next(starts) if window.start is None else None
        if start is not None and start.primitive is FULL:
            window = window._replace(start=start.params.value)
        elif start is not None:
            operands.append(start)
        windows.append(window)
    params = node.params._replace(windows=tuple(windows))
    return Expr(node.primitive, tuple(operands), params, *node.spec)


def difference(old: Key, new: Key) -> str:
    """Why a program for `old` does not serve `new`, in words."""
    for number, (before, now) in enumerate(zip(old[0], new[0], strict=False), 1):
        if before[0] is not now[0]:
            return f"operation {number} is {_described(now)}, and was {_described(before)}"
        if before != now:
            return f"operation {number}, {now[0].name}, takes other tensors than before"
    if len(old[0]) != len(new[0]):
        return f"there are {len(new[0])} operations, and there were {len(old[0])}"
    return "other results are kept than before"


def _described(step: Equation) -> str:
    arrays = (x for x in step[0].graph.inputs if x.device != HOST)
    return (
        f"{step[0].name} on {', '.join(f'{x.dtype}{list(x.shape)}' for x in arrays) or 'nothing'}"
    )


MOST_PROGRAMS = 64

# Compiling at first sight stops once this many programs have been made and never used again:
# among those that differ only in their sizes, and among all.
_MOST_WASTED_ALIKE, _MOST_WASTED = 2, 8
# A full cache gives up a program only after it has sat out this many runs, so it cannot thrash.
_IDLE_RUNS = 1000


class Entry:
    """A compiled recording."""

    def __init__(self, key: Key, values: Sequence[Value], earlier: Entry | None = None) -> None:
        with no_fork:
            from ..compiler.pipeline import compile_graph

        began = time.perf_counter()
        steps, self.wanted, overwritten = key
        self.inputs, graph = graph_of(steps, self.wanted)
        self.pick_inputs = picker(self.inputs)
        self._returns_one = len(graph.outputs) == 1
        # Starts are built in until they are seen to change.
        starts = {i: values[self.inputs[i]].data for i in window_starts(graph)}
        if earlier is not None:
            starts = {i: start for i, start in earlier.starts.items() if starts[i] == start}
        self.starts: dict[int, int] = starts
        position = {slot: i for i, slot in enumerate(self.inputs)}
        given_up = (position[slot] for slot in overwritten if slot in position)
        donated = {i for i in given_up if is_worth_reusing(graph.inputs[i])}
        self.is_large = any(map(is_worth_reusing, graph.outputs))
        self._owners, self._devices = owners_of(graph, donated), [x.device for x in graph.inputs]
        self.is_repeatable = not donated and not any(x.primitive.has_effect for x in graph.nodes)
        """It leaves its inputs and all else as they were, so a run of it can be thrown away."""
        self.may_fail = any(node.primitive is BOUNDS_CHECK for node in graph.nodes)
        self.program = compile_graph(with_starts(graph, starts), frozenset(donated))
        self.kinship = _kinship(key)
        self.seconds = time.perf_counter() - began
        self.reused = earlier is not None
        self.last_run = 0

    def serves(self, values: Sequence[Value]) -> bool:
        """Whether the starts that were built in are still right."""
        return all(values[self.inputs[i]].data == start for i, start in self.starts.items())

    def run(self, inputs: Sequence[Value], references: int) -> Sequence[Any]:
        """The arrays wanted. The caller itself holds `references` to each input it gives up."""
        free = unshared(inputs, references, self._owners) if self._owners else ()
        arrays = [*map(data_of, inputs)]
        del arrays[len(self._devices) :]
        if len(free) < len(self._owners):
            # A snapshot or a view still shows the old values, so the program gets a copy.
            for i in dict(self._owners).keys() - free:
                arrays[i] = backend_for(self._devices[i]).bind(arrays[i].copy)()
        results = quiet().run(self.program.run, *arrays)
        return (results,) if self._returns_one else results[: len(self.wanted)]


def _kinship(key: Key) -> int:
    return hash(tuple([(step[0].name, *step[1:]) for step in key[0]]))


class Programs:
    """A bounded cache, which declines to compile what looks like a stream of new sizes."""

    def __init__(self) -> None:
        self.entries: dict[Key, Entry] = {}
        self.runs = 0
        self.compilations = 0
        self.refusals = 0
        self.latest: Entry | None = None
        self.reason = ""
        self._last_compiled: Key | None = None
        self._seen_once: dict[int, None] = BoundedCache(4096)

    def find(self, key: Key, values: Sequence[Value], insist: bool = False) -> Entry | None:
        """The program for a recording, or None if it had better run step by step."""
        self.runs += 1
        entry = self.entries.get(key)
        if entry is not None and (not entry.starts or entry.serves(values)):
            entry.reused = True
        elif entry is not None:
            entry = self._compile(key, values, entry, "an index changed, so it became an input")
        elif self._is_worthwhile(key) or insist:
            last = self._last_compiled
            entry = self._compile(
                key, values, None, difference(last, key) if last else "first call"
            )
        else:
            self.refusals += 1
            return None
        entry.last_run, self.latest = self.runs, entry
        return entry

    def _compile(
        self, key: Key, values: Sequence[Value], earlier: Entry | None, reason: str
    ) -> Entry:
        entry = Entry(key, values, earlier)
        if earlier is None and len(self.entries) >= MOST_PROGRAMS:
            self.entries.pop(min(list(self.entries.items()), key=lambda x: x[1].last_run)[0], None)
        self.entries[key] = entry
        self.compilations += 1
        self._last_compiled, self.reason = key, reason
        return entry

    def _is_worthwhile(self, key: Key) -> bool:
        entries = list(self.entries.values())
        if len(entries) >= MOST_PROGRAMS and all(
            self.runs - entry.last_run < _IDLE_RUNS for entry in entries
        ):
            return False
        wasted = [entry.kinship for entry in entries if not entry.reused]
        if len(wasted) < _MOST_WASTED and wasted.count(_kinship(key)) < _MOST_WASTED_ALIKE:
            return True
        seen = hash(key) in self._seen_once
        self._seen_once[hash(key)] = None
        return seen
