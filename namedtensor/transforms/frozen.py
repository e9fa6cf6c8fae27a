"""`nt.compile(frozen=True)`: record a body once, and replay it without running the Python."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from typing_extensions import override

from ..compiler.recording.interrupts import Uninterrupted
from ..compiler.recording.programs import Programs
from ..compiler.recording.watcher import Before, Watcher
from ..core.derivative import Pullback, picker
from ..core.mode import recording
from ..core.tape import next_position
from ..core.values import Leaf, Node, Value, value_of
from ..core.writing import claimed, withheld
from ..errors import FrozenError, GradientError
from ..named.base import Named, tensor_of
from ..named.layout import Layout
from .trees import map_tensors


class _NoGradient(Pullback):
    """An edge that refuses a gradient rather than lose it."""

    name = "a frozen function"

    @override
    def pull(self, saved: Sequence[Any], grad: Any) -> NoReturn:
        raise GradientError(
            "a gradient cannot cross the border of a function compiled with frozen=True. "
            "Call backward() on the same side as the forward pass, or detach() what crosses."
        )

    @override
    def pull_variables(self, node: Node, grad: Any, wanted: int) -> NoReturn:
        self.pull((), grad)


_NO_GRADIENT = _NoGradient()


class _Result:
    """A returned tensor: its layout, the slot of its value, and whether it had a gradient."""

    def __init__(self, layout: Layout, slot: int, had_edge: bool) -> None:
        self.layout, self.slot, self.had_edge = layout, slot, had_edge


def cells_of(tensors: Sequence[Named]) -> list[Any]:
    """What a body can read or write through its arguments: themselves, and their gradients."""
    return [*tensors, *[x._edge for x in tensors if type(x._edge) is Leaf]]


def _stand_in(x: Named) -> Named:
    """A copy with a value of its own, to tell an argument from the same tensor read as a global."""
    edge = x._edge
    if type(edge) is Leaf:
        gradient, edge = edge._value, Leaf(edge.spec)
        edge._value = None if gradient is None else value_of(gradient.data)
    elif edge is not None:
        edge = [_NO_GRADIENT, next_position(), ()]
    return tensor_of(x._layout, value_of(x._value.data), edge)


class Replay:
    """One run of a body, as a program, the cells that feed it and the cells that it rebinds.

    Cells are numbered: first those of the arguments, then the state, which is every other cell
    that the body touched and that outlived it.
    """

    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        arguments: tuple[Sequence[Any], Mapping[str, Any]],
        programs: Programs,
    ) -> None:
        self._name = name
        watcher = Watcher(programs, name)
        stand_ins: list[Named] = []

        def substitute(x: Named) -> Named:
            stand_ins.append(_stand_in(x))
            return stand_ins[-1]

        def describe(x: Named) -> _Result:
            return _Result(x._layout, watcher.slot_of(x), x._edge is not None)

        args, kwargs = map_tensors(substitute, arguments)
        given = cells_of(stand_ins)
        for cell in given:
            watcher.touch(cell)
        try:
            with recording(watcher):
                self._results = map_tensors(describe, body(*args, **kwargs))
        except FrozenError:
            watcher.rewind()
            raise
        except BaseException:
            watcher.abandon()
            raise
        self._given = len(given)
        self._compile(watcher, programs)
        watcher.slots.clear()  # It is in a cycle, and would keep the first call from donating.

    def _compile(self, watcher: Watcher, programs: Programs) -> None:
        before, after = watcher.rewind()
        if any(node[2] is not saved for node, saved in watcher.older):
            _NO_GRADIENT.pull((), None)
        cells = list(before)
        numbers = {id(cell): number for number, cell in enumerate(cells)}
        self._state = cells[self._given :]
        self._settings = list(watcher.settings.values())
        self._preparations = watcher.preparations
        self._writes = [
            (numbers[id(cell)], None if value is None else self._slot_written(watcher, value))
            for cell, value in after.items()
        ]
        del after
        self._pick_written = picker([number for number, _ in self._writes])
        self._refuse_escapes(watcher)
        returned: list[_Result] = []
        map_tensors(returned.append, self._results, _Result)
        kept = {x.slot for x in returned} | {slot for _, slot in self._writes if slot is not None}
        values = list(watcher.slots)
        wanted = [slot for slot in sorted(kept) if watcher.is_pending(values[slot])]
        holders: dict[int, list[int]] = {}
        for number, was in enumerate(before.values()):
            if was.value in watcher.slots:
                holders.setdefault(watcher.slots[was.value], []).append(number)
        rebound = {number for number, _ in self._writes}
        overwritten = [s for s, held in holders.items() if held[0] in rebound and s not in kept]
        key = tuple(watcher.steps), tuple(wanted), tuple(sorted(overwritten))
        entry = programs.find(key, values, insist=True) if watcher.steps else None
        self._entry = entry
        self._passed = sorted(kept.difference(wanted))
        sources = [*(entry.inputs if entry else ()), *self._passed]
        self._sources = [holders[slot][0] if slot in holders else values[slot] for slot in sources]
        """For each input, the number of the cell that holds it, or else the constant itself."""
        self._sharing = [held for held in holders.values() if len(held) > 1]
        self._set_guards(before, watcher, rebound)

    def _set_guards(self, before: dict[Any, Before], watcher: Watcher, rebound: set[int]) -> None:
        cells = list(before)
        self._forms = [
            (cell, before[cell].layout, before[cell].leaf)
            for cell in self._state
            if isinstance(cell, Named)
        ]
        self._leaves = [leaf for _, _, leaf in self._forms if leaf is not None]
        self._cleared = [n for n, cell in enumerate(cells) if id(cell) in watcher.cleared]
        self._gradients = [
            (number, before[cell].value is None)
            for number, cell in enumerate(cells)
            if type(cell) is Leaf and number not in self._cleared
        ]
        self._rebound = rebound
        self._numbers = {id(cell): n for n, cell in enumerate(cells) if n >= self._given}

    def _slot_written(self, watcher: Watcher, value: Value) -> int:
        if value not in watcher.slots:
            watcher.refuse("sets a tensor, a learning rate or a seed from Python values")
        return watcher.slots[value]

    def _refuse_escapes(self, watcher: Watcher) -> None:
        if watcher.in_use():
            gc.collect()
        if watcher.in_use():
            watcher.refuse(
                "stores a new tensor outside itself",
                "Return it, or write into one that exists, as in self.state.copy_(new).",
            )

    def fits(self, given: list[Any]) -> bool:
        """Whether the modes, layouts and gradients that the body saw are still the same."""
        for owner, attribute, setting in self._settings:
            if getattr(owner, attribute) != setting:
                return False
        for prepare in self._preparations:
            prepare()
        for cell, layout, leaf in self._forms:
            edge = cell._edge
            if cell._layout is not layout or (edge if type(edge) is Leaf else None) is not leaf:
                return False
        cells = given + self._state
        return all((cells[n]._value is None) is unset for n, unset in self._gradients) and all(
            cells[n]._value is cells[numbers[0]]._value
            for numbers in self._sharing
            for n in numbers
        )

    def __call__(self, given: list[Any]) -> Any:
        """Run on the cells of these arguments. If the program fails, no tensor changes."""
        self._refuse_aliases(given)
        cells, entry = given + self._state, self._entry
        written = self._pick_written(cells)
        with claimed(written), Uninterrupted():
            inputs: list[Any] = [cells[x]._value if type(x) is int else x for x in self._sources]
            count = len(inputs) - len(self._passed)
            values = dict(zip(self._passed, inputs[count:], strict=True))
            del inputs[count:]
            for number in self._cleared:
                cells[number]._value = None
            with withheld(written, inputs):
                if entry is not None:
                    arrays = entry.run(inputs, references=2)
                    values.update(zip(entry.wanted, map(value_of, arrays), strict=True))
                for number, slot in self._writes:
                    cells[number]._value = None if slot is None else values[slot]

        def build(result: _Result) -> Named:
            tensor = tensor_of(result.layout, values[result.slot])
            if result.had_edge:
                edges = [cell._edge for cell in given if isinstance(cell, Named)]
                tensor._edge = [_NO_GRADIENT, next_position(), (), *edges, *self._leaves]
            return tensor

        return map_tensors(build, self._results, _Result)

    def _refuse_aliases(self, given: list[Any]) -> None:
        seen: dict[int, int] = {}
        for number, cell in enumerate(given):
            other = self._numbers.get(id(cell), seen.setdefault(id(cell), number))
            if other != number and not self._rebound.isdisjoint((number, other)):
                raise FrozenError(
                    f"{self._name}(): one tensor reaches the function by two routes, and is "
                    "written through one of them. Pass it once, or drop frozen=True."
                )
