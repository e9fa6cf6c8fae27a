"""The choices that shape a schedule for a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import override

from ...backends import backend_for
from ...core.expr import Expr, Shape
from ...core.primitives.casts import CAST
from ...core.primitives.contraction import CONTRACT
from ..steps import Call, Kernel, Schedule, View
from ..target import Target
from ..terms import Buffer
from . import networks, products, tiling
from .dependencies import LARGE
from .planning import plan
from .replaying import Replayer
from .running import Runner
from .scalars import has_form

_BRANCH_LENGTH = 8


class CudaTarget(Target):
    """Generated kernels, cuBLASLt and cuDNN. One that `replays` captures its programs as graphs."""

    longest_row = 1 << 17

    def __init__(self, device: str, replays: bool = True) -> None:
        self.device = device
        self.replays = replays

    @override
    def fuses(self, node: Expr) -> bool:
        return node.primitive is CAST or has_form(node.primitive.name, node.operands[-1].dtype)

    @override
    def calls(self, node: Expr) -> bool:
        if node.primitive in networks.CONVOLUTIONS:
            return networks.convolves(node)
        if node.primitive is CONTRACT:
            return products.is_matrix_product(node)
        return node.primitive in networks.ATTENTIONS

    @override
    def operand_orders(
        self, node: Expr, operands: Sequence[View], uses: Sequence[int]
    ) -> Sequence[Shape | None]:
        if node.primitive is CONTRACT:
            return products.operand_orders(node, operands)
        return networks.operand_orders(node, operands)

    @override
    def result_order(self, node: Expr, operands: Sequence[View], wanted: Shape | None) -> Shape:
        if node.primitive is CONTRACT:
            return products.result_order(node, operands, wanted)
        return networks.order_for(node, node.rank)

    @override
    def takes_epilogue(self, call: Call, epilogue: Kernel) -> bool:
        return call.node.primitive is CONTRACT and products.bias_of(call, epilogue) is not None

    @override
    def rest(self, buffer: Buffer) -> int:
        # A step that reused the memory at once could not run beside the one that last read it.
        return _BRANCH_LENGTH if self.replays and buffer.nbytes <= LARGE // 2 else 0

    @override
    def part_length(self, kernel: Kernel) -> int:
        return tiling.part_length(kernel)

    @override
    def build(self, schedule: Schedule) -> Callable[..., Any]:
        planned = plan(schedule, self.replays)
        runner = (Replayer if planned.replayed else Runner)(planned, self.device)
        return backend_for(self.device).bind(runner.__call__)
