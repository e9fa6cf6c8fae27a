"""Tape nodes whose gradient is ordinary Python code, and not a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from typing_extensions import override

from ..dtypes import Floating
from ..errors import GradientError
from .derivative import Pullback, adder
from .expr import Spec
from .function import Engine
from .grad_mode import in_no_grad
from .interceptor import Interceptor
from .mode import thread
from .tape import next_position
from .values import Node, Value, Variable, current, read, variable_of

Backward: TypeAlias = Callable[[Variable, Variable, Sequence[Variable]], Sequence[Variable | None]]
"""From the result's gradient, the result and the operands, to each operand's gradient."""


class Custom(Pullback):
    """The pullback of one result of `spec`, made from operands of `specs`."""

    def __init__(
        self, name: str, backward: Backward, specs: Sequence[Spec], spec: Spec, engine: Engine
    ) -> None:
        self.name, self.backward, self.engine = name, backward, engine
        self.specs, self.spec = specs, spec
        self.adders = [
            adder(each, engine) if issubclass(each.dtype, Floating) else None for each in specs
        ]

    def attach(self, operands: Sequence[Variable], result: Variable) -> None:
        """Give `result`, which is new, its edge, if any of the operands has one."""
        mode, edges = thread.mode, [operand._edge for operand in operands]
        if not in_no_grad() and any(edge is not None for edge in edges):
            if isinstance(mode.recorder, Interceptor):
                mode.recorder.customising(self, operands, result)
            saved = read((result, *operands))
            result._edge = [self, next_position(), saved, *edges]

    @override
    def pull(self, saved: Sequence[Any], grad: Any) -> Sequence[Value | None]:
        result, *operands = map(variable_of, saved)
        grads = self.backward(variable_of(grad), result, operands)
        return [None if each is None else current(each) for each in grads]

    @override
    def pull_variables(self, node: Node, grad: Any, wanted: int) -> Sequence[Variable | None]:
        result, *operands = map(variable_of, node[2], (node, *node[3:]))
        with (spy := _Spy()).entered():
            grads = self.backward(grad, result, operands)
        if not spy.has_read or in_no_grad():
            return grads
        refusal = Refusal(
            self.name,
            f"the gradient of {self.name} reads values, so its own gradient is unknown. Write it "
            "in tensor operations, or in functions that have a custom gradient themselves.",
        )
        edge = [refusal, next_position(), (), grad._edge, node]
        return [None if each is None else variable_of(current(each), edge) for each in grads]


class _Spy(Interceptor):
    """Notices if Python reads a tensor's values, and so may compute what no tape sees."""

    has_read = False

    @override
    def revealing(self) -> None:
        self.has_read = True
        super().revealing()


class Refusal(Pullback):
    """An edge that raises rather than lose a gradient."""

    def __init__(self, name: str, message: str) -> None:
        self.name, self._message = name, message

    @override
    def pull(self, saved: Sequence[Any], grad: Any) -> NoReturn:
        raise GradientError(self._message)

    @override
    def pull_variables(self, node: Node, grad: Any, wanted: int) -> NoReturn:
        raise GradientError(self._message)
