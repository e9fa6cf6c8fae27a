"""An untyped value that can only be a number, such as `2**n` or `array[0]`, beside a tensor.

mypy calls no hook for an operator with an untyped operand. So the call that makes the value looks
at where it goes. Anywhere else it stays untyped, since `range(2**n)` has to pass. If it goes into a
variable, each use of that as an operand is wrapped in a call, which does the same.
"""

import functools
from collections import Counter
from typing import NamedTuple, cast

from mypy import nodes, types
from mypy.argmap import map_actuals_to_formals
from mypy.checker import TypeChecker
from mypy.lookup import lookup_fully_qualified
from mypy.types import Type, get_proper_type

from .calls import CallContext
from .marks import marks_of
from .syntax import bindings, call_of, children, descendants, replace_child
from .translation import ANY, has_base, tensors_within

NUMBER = "<namedtensor number>"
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
    _follow_variable(ctx.context, checker)
    symbol = lookup_fully_qualified("numpy.number", checker.modules)
    number = symbol.node if symbol else None
    if not (isinstance(number, nodes.TypeInfo) and _is_operand(ctx.context, checker)):
        return declared
    return types.Instance(number, [ANY] * len(number.type_vars))


def _follow_variable(value: nodes.Context, checker: TypeChecker) -> None:
    """If this is all that a variable is ever given, have each use of it ask `as_number` too."""
    parents, uses, assignments = _index(checker)
    parent = parents.get(value)
    while isinstance(parent, nodes.OpExpr | nodes.UnaryExpr) and parent.op in _ARITHMETIC:
        if not all(x is value or _is_plain_number(x, checker) for x in children(parent)):
            return
        value, parent = parent, parents.get(parent)
    statement = parents.get(parent) if isinstance(parent, nodes.TupleExpr) else parent
    pairs = bindings(statement) if isinstance(statement, nodes.AssignmentStmt) else []
    targets = [target for target, source in pairs if source is value]
    variable = getattr(targets[0], "node", None) if len(targets) == 1 else None
    if not (isinstance(variable, nodes.Var) and variable.is_inferred and not variable.is_argument):
        return
    for use in uses.pop(variable, ()) if assignments[variable] == 1 else ():
        if _may_take_operand(parent := parents[use]):
            function = checker.named_type("builtins.function")
            same = types.CallableType([ANY], [nodes.ARG_POS], [None], ANY, function, NUMBER)
            call = call_of(nodes.TempNode(same), [use])
            call.set_line(use)
            replace_child(parent, use, call)
            parents[use], parents[call] = call, parent


def _is_plain_number(node: nodes.Node, checker: TypeChecker) -> bool:
    return is_real(_type_of(cast(nodes.Expression, node), checker))


def _may_take_operand(node: nodes.Node) -> bool:
    if isinstance(node, nodes.CallExpr):
        # A bare name may be `isinstance` or `reveal_type`, which look at the variable itself.
        return isinstance(node.callee, nodes.MemberExpr) and not node.analyzed
    if isinstance(node, nodes.ComparisonExpr):
        return node.operators in (["<"], ["<="], [">"], [">="])
    is_operator = isinstance(node, nodes.OpExpr | nodes.UnaryExpr | nodes.OperatorAssignmentStmt)
    return is_operator and getattr(node, "op", "") in _ARITHMETIC


def _type_of(node: nodes.Expression, checker: TypeChecker) -> Type:
    """The type of an operand, which mypy may not have come to yet."""
    with checker.msg.filter_errors():
        return checker.lookup_type_or_none(node) or checker.get_expression_type(node)


def _is_operand(node: nodes.Context, checker: TypeChecker) -> bool:
    """Whether a value meets a tensor, directly or after some arithmetic."""
    parent = _index(checker).parents.get(node)
    if isinstance(parent, nodes.CallExpr):
        return _takes_operand(parent, node, checker)
    if isinstance(parent, nodes.UnaryExpr):
        return parent.op in _ARITHMETIC and _is_operand(parent, checker)
    if isinstance(parent, nodes.OpExpr) and parent.op in _ARITHMETIC:
        left, right = parent.left, parent.right
    elif isinstance(parent, nodes.ComparisonExpr) and len(parent.operands) == 2:
        left, right = parent.operands
    elif isinstance(parent, nodes.OperatorAssignmentStmt):
        left, right = parent.lvalue, parent.rvalue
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


class _Index(NamedTuple):
    """Of a function or a module: each node's parent, and how each variable is read and written."""

    parents: dict[object, nodes.Node]
    uses: dict[object, list[nodes.NameExpr]]
    assignments: Counter[object]


def _index(checker: TypeChecker) -> _Index:
    # The daemon keeps a definition's node when its text is edited, and replaces what is in it.
    return _index_of(tuple(children(checker.scope.top_level_function() or checker.tree)))


@functools.lru_cache(4)
def _index_of(roots: tuple[nodes.Node, ...]) -> _Index:
    index = _Index({}, {}, Counter())
    for node in (node for root in roots for node in descendants(root)):
        index.parents.update(dict.fromkeys(children(node), node))
        index.assignments.update(getattr(target, "node", None) for target, _ in bindings(node))
        if isinstance(node, nodes.NameExpr):
            index.uses.setdefault(node.node, []).append(node)
    return index
