"""Walking mypy's trees. Its own visitors are compiled, and cannot be subclassed."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from mypy import nodes
from mypy.argmap import map_actuals_to_formals
from mypy.nodes import Expression, Node
from mypy.types import AnyType, CallableType, Type, TypeOfAny

Arguments = Sequence[tuple[Expression, nodes.ArgKind, str | None]]

_BODY = ("body", "else_body")
_LOOPS = ("sequences", "condlists")
_BINDERS = {
    *(nodes.AssignmentStmt, nodes.OperatorAssignmentStmt, nodes.AssignmentExpr),
    *(nodes.ForStmt, nodes.WithStmt, nodes.GeneratorExpr, nodes.DictionaryComprehension),
}
_PARTS: dict[type, tuple[str, ...]] = {
    nodes.MypyFile: ("defs",),
    nodes.ClassDef: ("defs",),
    nodes.Block: ("body",),
    nodes.FuncDef: ("body",),
    nodes.Decorator: ("func",),
    nodes.OverloadedFuncDef: ("items", "impl"),
    nodes.IfStmt: ("expr", *_BODY),
    nodes.WhileStmt: ("expr", *_BODY),
    nodes.ForStmt: ("expr", *_BODY),
    nodes.WithStmt: ("expr", "body"),
    nodes.TryStmt: ("handlers", *_BODY, "finally_body"),
    nodes.MatchStmt: ("subject", "guards", "bodies"),
    nodes.ExpressionStmt: ("expr",),
    nodes.ReturnStmt: ("expr",),
    nodes.RaiseStmt: ("expr",),
    nodes.AssertStmt: ("expr", "msg"),
    nodes.AssignmentStmt: ("rvalue",),
    nodes.OperatorAssignmentStmt: ("rvalue",),
    nodes.CallExpr: ("callee", "args"),
    nodes.MemberExpr: ("expr",),
    nodes.IndexExpr: ("base", "index"),
    nodes.SliceExpr: ("begin_index", "end_index", "stride"),
    nodes.OpExpr: ("left", "right"),
    nodes.UnaryExpr: ("expr",),
    nodes.ComparisonExpr: ("operands",),
    nodes.ConditionalExpr: ("cond", "if_expr", "else_expr"),
    nodes.AssignmentExpr: ("value",),
    nodes.LambdaExpr: ("body",),
    nodes.StarExpr: ("expr",),
    nodes.AwaitExpr: ("expr",),
    nodes.YieldExpr: ("expr",),
    nodes.YieldFromExpr: ("expr",),
    nodes.TupleExpr: ("items",),
    nodes.ListExpr: ("items",),
    nodes.SetExpr: ("items",),
    nodes.DictExpr: ("items",),
    nodes.ListComprehension: ("generator",),
    nodes.SetComprehension: ("generator",),
    nodes.GeneratorExpr: (*_LOOPS, "left_expr"),
    nodes.DictionaryComprehension: (*_LOOPS, "key", "value"),
}


def children(node: Node) -> list[Node]:
    """The statements and the evaluated expressions that are directly inside `node`."""
    found = []
    for name in _PARTS.get(type(node), ()):
        part = getattr(node, name)
        if type(part) is list:
            found += _flat(part)
        elif part is not None:
            found.append(part)
    return found


def _flat(parts: Any) -> list[Any]:
    found = []
    for part in parts:
        if type(part) in (list, tuple):
            found += _flat(part)
        elif part is not None:
            found.append(part)
    return found


def descendants(node: Node) -> Iterator[Node]:
    """`node`, and all within it."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += children(node)


def replace_child(parent: Node, child: Node, other: Node) -> None:
    """Put `other` where `child` is. It must be an operand or an argument."""
    for name in _PARTS[type(parent)]:
        part = getattr(parent, name)
        if part is child:
            setattr(parent, name, other)
        elif isinstance(part, list):
            part[:] = [other if each is child else each for each in part]


def partial_parts(node: Expression) -> tuple[nodes.RefExpr, Arguments] | None:
    """The named function in a call to `functools.partial`, and the arguments that it binds."""
    if not (
        isinstance(node, nodes.CallExpr)
        and getattr(node.callee, "fullname", "") == "functools.partial"
        and node.arg_kinds[:1] == [nodes.ARG_POS]
        and isinstance(function := node.args[0], nodes.RefExpr)
    ):
        return None
    return function, list(zip(node.args, node.arg_kinds, node.arg_names, strict=True))[1:]


def call_of(
    callee: Expression, positional: Sequence[Expression], bound: Arguments = ()
) -> nodes.CallExpr:
    """A call, where `bound` is placed as `functools.partial` places it."""
    given: Arguments = [*bound, *((each, nodes.ARG_POS, None) for each in positional)]
    given = sorted(given, key=lambda argument: argument[1].is_named(star=True))
    values, kinds, names = ([argument[at] for argument in given] for at in range(3))
    return nodes.CallExpr(callee, *cast(Any, (values, kinds, names)))


def formals_of(callee: CallableType, call: nodes.CallExpr) -> list[tuple[Type, Expression]]:
    """Each argument of a call, beside the annotation of the parameter that takes it."""
    kinds, names, anything = callee.arg_kinds, callee.arg_names, AnyType(TypeOfAny.special_form)
    taken = map_actuals_to_formals(call.arg_kinds, call.arg_names, kinds, names, lambda _: anything)
    pairs = zip(callee.arg_types, taken, strict=True)
    return [(formal, call.args[at]) for formal, positions in pairs for at in positions]


def bindings(node: Node) -> list[tuple[Expression, Expression]]:
    """Each target that `node` assigns to, with the value that it is, or is taken from."""
    if type(node) not in _BINDERS:
        return []
    if isinstance(node, nodes.AssignmentStmt):
        return [pair for target in node.lvalues for pair in _unpacked(target, node.rvalue)]
    if isinstance(node, nodes.GeneratorExpr | nodes.DictionaryComprehension):
        pairs = list(zip(node.indices, node.sequences, strict=True))
    elif isinstance(node, nodes.WithStmt):
        pairs = [(x, value) for x, value in zip(node.target, node.expr, strict=True) if x]
    elif isinstance(node, nodes.ForStmt):
        pairs = [(node.index, node.expr)]
    elif isinstance(node, nodes.OperatorAssignmentStmt):
        pairs = [(node.lvalue, node.rvalue)]
    else:
        assert isinstance(node, nodes.AssignmentExpr)
        pairs = [(node.target, node.value)]
    return [(name, value) for target, value in pairs for name in _targets(target)]


def _unpacked(target: Expression, value: Expression) -> list[tuple[Expression, Expression]]:
    if isinstance(target, nodes.TupleExpr) and isinstance(value, nodes.TupleExpr):
        is_starred = any(isinstance(x, nodes.StarExpr) for x in target.items + value.items)
        if len(target.items) == len(value.items) and not is_starred:
            return [pair for pairs in map(_unpacked, target.items, value.items) for pair in pairs]
    return [(name, value) for name in _targets(target)]


def _targets(target: Expression) -> list[Expression]:
    if isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        return [name for item in target.items for name in _targets(item)]
    return _targets(target.expr) if isinstance(target, nodes.StarExpr) else [target]
