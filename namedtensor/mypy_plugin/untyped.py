"""An untyped value that can only be a number, such as `2**n` or `array[0]`, beside a tensor.

mypy calls no hook for an operator with an untyped operand. So the call that makes the value looks
at where it goes. Anywhere else it stays untyped, since `range(2**n)` has to pass.
"""

import functools
from typing import cast

from mypy import nodes, types
from mypy.argmap import map_actuals_to_formals
from mypy.checker import TypeChecker
from mypy.lookup import lookup_fully_qualified
from mypy.types import Type, get_proper_type

from .calls import CallContext
from .marks import marks_of
from .syntax import children, descendants
from .translation import ANY, has_base, tensors_within

_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**"}


def is_real(typ: Type) -> bool:
    """Whether `typ` is one of Python's ints or floats."""
    proper = get_proper_type(typ)
    number = proper.fallback if isinstance(proper, types.LiteralType) else proper
    return has_base(number, "builtins.int") or has_base(number, "builtins.float")


def as_number(ctx: CallContext) -> Type:
    """The result of a call that never gives a tensor, as a number if it is an untyped operand."""
    checker, declared = cast(TypeChecker, ctx.api), ctx.default_return_type
    if not isinstance(get_proper_type(declared), types.AnyType):
        return declared
    symbol = lookup_fully_qualified("numpy.number", checker.modules)
    number = symbol.node if symbol else None
    if not (isinstance(number, nodes.TypeInfo) and _is_operand(ctx.context, checker)):
        return declared
    return types.Instance(number, [ANY] * len(number.type_vars))


def _is_operand(node: nodes.Context, checker: TypeChecker) -> bool:
    """Whether a value meets a tensor, directly or after some arithmetic."""
    parent = _parents(checker.scope.top_level_function() or checker.tree).get(node)
    if isinstance(parent, nodes.CallExpr):
        return _takes_operand(parent, node, checker)
    if isinstance(parent, nodes.UnaryExpr):
        return parent.op in _ARITHMETIC and _is_operand(parent, checker)
    if isinstance(parent, nodes.OpExpr) and parent.op in _ARITHMETIC:
        left, right = parent.left, parent.right
    elif isinstance(parent, nodes.ComparisonExpr) and len(parent.operands) == 2:
        left, right = parent.operands
    else:
        return False
    with checker.msg.filter_errors():
        other = checker.get_expression_type(right) if node is left else None
    other = other or checker.lookup_type_or_none(left)
    if other and has_base(other, "namedtensor.named.base.Named"):
        return True
    return isinstance(parent, nodes.OpExpr) and _is_operand(parent, checker)


def _takes_operand(call: nodes.CallExpr, argument: nodes.Context, checker: TypeChecker) -> bool:
    """Whether an operation takes a tensor or a number there."""
    callee = get_proper_type(checker.lookup_type_or_none(call.callee))
    if not (isinstance(callee, types.CallableType) and marks_of(callee, "rule")):
        return False
    kinds, names = callee.arg_kinds, callee.arg_names
    actuals = map_actuals_to_formals(call.arg_kinds, call.arg_names, kinds, names, lambda _: ANY)
    return any(
        tensors_within(formal)
        and any(has_base(x, "numpy.number") for x in types.flatten_nested_unions([formal]))
        for formal, positions in zip(callee.arg_types, actuals, strict=True)
        if any(call.args[at] is argument for at in positions)
    )


def _parents(scope: nodes.FuncItem | nodes.MypyFile) -> dict[nodes.Context, nodes.Node]:
    # The daemon keeps a definition's node when its text is edited, and replaces what is in it.
    return _parents_in(tuple(children(scope)))


@functools.lru_cache(4)
def _parents_in(roots: tuple[nodes.Node, ...]) -> dict[nodes.Context, nodes.Node]:
    return {x: node for root in roots for node in descendants(root) for x in children(node)}
