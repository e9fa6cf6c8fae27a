"""The recording of a frozen function, which must also know where its inputs live."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from typing_extensions import override

from ...core.function import Function
from ...core.mode import recording
from ...core.tape import next_position
from ...core.values import Cell, Leaf, Node, Value
from ...errors import FrozenError
from .interrupts import Uninterrupted
from .programs import Programs
from .recording import Recording


class Before(NamedTuple):
    """A cell as the body first met it."""

    value: Any
    layout: Any
    leaf: Leaf | None


class Watcher(Recording):
    """Never runs by itself, and refuses what a replay could not repeat."""

    def __init__(self, programs: Programs, name: str) -> None:
        super().__init__(programs)
        self.name = name
        self.cleared: set[int] = set()
        """The ids of the gradients that were thrown away before anything looked at them."""
        self.settings: dict[tuple[int, str], tuple[object, str, object]] = {}
        self.preparations: list[Callable[[], None]] = []
        self.older: list[tuple[Node, object]] = []
        """The tape nodes of activations from before the call, and what each had saved."""
        # Weak, as the cells that die with the call are the body's own, and so are constants.
        self._before: weakref.WeakValueDictionary[int, Cell] = weakref.WeakValueDictionary()
        self._states: dict[int, Before] = {}
        self._began = next_position()

    def refuse(self, deed: str, way_out: str = "Do that outside the function.") -> NoReturn:
        """Raise the error for something that the body may not do."""
        raise FrozenError(
            f"{self.name}(): the function {deed}, which a replay would not do again. "
            f"{way_out} Or use nt.compile without frozen=True."
        )

    def touch(self, cell: Cell) -> None:
        """Remember the state of a cell from outside the recording."""
        if id(cell) in self._before or self.is_pending(cell._value):
            return
        edge = getattr(cell, "_edge", None)
        self._before[id(cell)] = cell
        self.cleared.discard(id(cell))
        if type(edge) is list and edge[1] < self._began:
            self.older.append((edge, edge[2]))
        self._states[id(cell)] = Before(
            cell._value, getattr(cell, "_layout", None), edge if type(edge) is Leaf else None
        )

    def slot_of(self, cell: Cell) -> int:
        """The slot of a cell's value, which need not have been an operand."""
        self.touch(cell)
        return self.slots.setdefault(cell._value, len(self.slots))

    @override
    def record(
        self, function: Function, values: Sequence[Value], cells: Sequence[Cell]
    ) -> Sequence[Value]:
        for cell in cells:
            self.touch(cell)
        return super().record(function, values, cells)

    @override
    def writing(self, cell: Cell, value: Value | None) -> None:
        is_new = id(cell) not in self._before
        self.touch(cell)
        if is_new and value is None:
            self.cleared.add(id(cell))
        super().writing(cell, value)

    @override
    def watching(self, owner: object, attribute: str) -> None:
        if isinstance(owner, Leaf):
            return self.touch(owner)
        with recording(None):
            setting = owner, attribute, getattr(owner, attribute)
        self.settings.setdefault((id(owner), attribute), setting)

    @override
    def preparing(self, prepare: Callable[[], None]) -> None:
        self.preparations.append(prepare)

    @override
    def revealing(self) -> NoReturn:
        self.refuse("reads a tensor's value", "Return the tensor, and read it outside.")

    @override
    def overflow(self) -> None:
        """A frozen function is one program, however long."""

    @override
    def flush(self) -> None:
        self.revealing()

    def abandon(self) -> None:
        """The body raised: run what it did until then, as eager code would have."""
        # Never as a program, which is run again after an error, and may exchange messages.
        with Uninterrupted():
            wanted = self.in_use()
            self._step_by_step(list(self.slots), wanted)

    def rewind(self) -> tuple[dict[Any, Before], dict[Any, Value | None]]:
        """Undo every write. Gives the cells that outlived the body, and what it left in some."""
        written = {id(cell) for _, cell, _ in self.writes}
        self.writes.clear()
        for key in self._states.keys() - self._before.keys():
            del self._states[key]  # This frees the gradients of the body's own leaves.
        before = {cell: self._states[key] for key, cell in self._before.items()}
        after = {cell: cell._value for cell in before if id(cell) in written}
        for cell in after:
            cell._value = before[cell].value
            if getattr(cell, "_edge", None) is not before[cell].leaf:
                cell._edge = before[cell].leaf  # type: ignore[attr-defined]
        return before, after
