"""The recording of a frozen function, which must also know where its inputs live."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from typing_extensions import override

from ...core.function import Function
from ...core.mode import outside, thread
from ...core.tape import next_position
from ...core.values import Cell, Leaf, Node, Pending, Value, current
from ...errors import FrozenError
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
        self._before: dict[Cell, Before] = {}
        self._began = next_position()

    def refuse(self, deed: str, way_out: str = "Do that outside the function.") -> NoReturn:
        """Raise the error for something that the body may not do."""
        raise FrozenError(
            f"{self.name}(): the function {deed}, which a replay would not do again. "
            f"{way_out} Or use nt.compile without frozen=True."
        )

    def touch(self, cell: Cell, value: Value | None) -> None:
        """Remember a cell from outside the recording, given what was read from it.

        The body then keeps seeing that, as another thread's write would pass for a constant.
        """
        if cell in self.staged or self.is_pending(value):
            return
        edge = getattr(cell, "_edge", None)
        if type(edge) is list and edge[1] < self._began:
            self.older.append((edge, edge[2]))
        leaf = edge if type(edge) is Leaf else None
        self._before[cell] = Before(value, getattr(cell, "_layout", None), leaf)
        self.staged[cell] = value

    def slot_of(self, cell: Cell) -> int:
        """The slot of a cell's value, which need not have been an operand."""
        self.touch(cell, cell._value)
        return self.slots.setdefault(current(cell), len(self.slots))

    @override
    def record(
        self, function: Function, values: Sequence[Value], cells: Sequence[Cell]
    ) -> Sequence[Value]:
        for cell, value in zip(cells, values, strict=False):
            self.touch(cell, value)
        return super().record(function, values, cells)

    @override
    def write(
        self, cells: Sequence[Cell], values: Sequence[Any], olds: Sequence[Any] | None
    ) -> bool:
        for i, cell in enumerate(cells):
            if values[i] is None and cell not in self.staged:
                self.cleared.add(id(cell))
            self.touch(cell, cell._value if olds is None else olds[i])
        return super().write(cells, values, olds)

    @override
    def watching(self, owner: object, attribute: str) -> None:
        if isinstance(owner, Leaf):
            return self.touch(owner, owner._value)
        setting = owner, attribute, outside(getattr, owner, attribute)
        self.settings.setdefault((id(owner), attribute), setting)

    @override
    def preparing(self, prepare: Callable[[], None]) -> None:
        self.preparations.append(prepare)

    @override
    def revealing(self) -> NoReturn:
        self.refuse("reads a tensor's value", "Return the tensor, and read it outside.")

    @override
    def screen(self, function: Function, slots: Sequence[int], values: Sequence[Value]) -> None:
        """A frozen function fails as a whole, on its first call too."""

    @override
    def overflow(self) -> None:
        """A frozen function is one program, however long."""

    @override
    def settle(self, cells: Sequence[Cell]) -> None:
        if any(cell in self.staged or self.is_pending(cell._value) for cell in cells):
            self.refuse("changes the dtype or device of a tensor that it has used")

    @override
    def force(self, value: Pending) -> None:
        if thread.mode.transaction is self:
            self.revealing()
        super().force(value)

    def give_up(self) -> None:
        """The body has raised: run and commit what it did until then, as eager code would have."""
        self.undo(list(self.slots), len(self.steps))  # This leaves staged only what was written.
        # Never as a program, which is run again after an error, and may exchange messages.
        self.commit(programs=False)

    def outcome(self) -> tuple[dict[Any, Before], dict[Any, Value | None]]:
        """Commit nothing. Gives the cells that outlived the body, and what it wrote to some."""
        written = {id(cell) for _, cells, _ in self.writes for cell in cells}
        after = {id(cell): value for cell, value in self.staged.items() if id(cell) in written}
        self.undo((), -1)
        self.updated.clear()
        # The cells that die with the call are the body's own, and so are constants.
        met = [(weakref.ref(cell), was) for cell, was in self._before.items()]
        self._before.clear()
        met = [x for x in met if x[0]() is not None]  # This frees the gradients of its own leaves.
        before = {cell: was for held, was in met if (cell := held()) is not None}
        for cell in before:
            if id(cell) in after and getattr(cell, "_edge", None) is not before[cell].leaf:
                cell._edge = before[cell].leaf  # type: ignore[attr-defined]
        return before, {cell: after[id(cell)] for cell in before if id(cell) in after}
