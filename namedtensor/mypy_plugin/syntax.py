"""Walking mypy's trees. Its own visitors are compiled, and cannot be subclassed."""

from collections.abc import Iterator
from typing import Any

from mypy import nodes
from mypy.nodes import Expression, Node

_BODY = ("body", "else_body")
_LOOPS = ("sequences", "condlists")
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
    return _flat([getattr(node, name) for name in _PARTS.get(type(node), ())])


def _flat(parts: Any) -> list[Any]:
    found = []
    for part in parts:
        if isinstance(part, list | tuple):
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


def bindings(node: Node) -> list[tuple[Expression, Expression]]:
    """Each target that `node` assigns to, with the value that it is, or is taken from."""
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
    elif isinstance(node, nodes.AssignmentExpr):
        pairs = [(node.target, node.value)]
    else:
        return []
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
