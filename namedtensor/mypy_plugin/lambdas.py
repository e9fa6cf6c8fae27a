"""Lambdas in a `Sequential`, whose input is not known until the whole is called.

That may be in another module, when only types are left of this one. So the lambda's type keeps its
body as text, with `_` for the parameter: `Lambda[Literal["_.mean(model.Seq) * _0"], float]`.
"""

import keyword
import sys
from typing import cast

from mypy import fastparse, nodes, types
from mypy.checker import TypeChecker
from mypy.lookup import lookup_fully_qualified
from mypy.nodes import Expression
from mypy.plugin import MethodContext
from mypy.types import CallableType, Instance, Type, get_proper_type

from .calls import CallContext, SignatureContext
from .marks import definition_of, marks_of
from .records import INFERRED, inferred
from .syntax import call_of, descendants, partial_parts
from .translation import result_of_call

LAMBDA_CALL = f"{INFERRED}.Lambda.__call__"


class _Unsupported(Exception):
    """The body has syntax that is not kept, such as a comprehension. Its result stays unknown."""


def keep_lambdas(ctx: SignatureContext) -> CallableType:
    """The signature of a chain's constructor, for a call that passes it functions."""
    checker, signature, call = cast(TypeChecker, ctx.api), ctx.default_signature, ctx.context
    declared = get_proper_type(checker.type_context[-1])
    is_declared = isinstance(declared, Instance) and declared.type.has_base(
        signature.type_object().fullname
    )
    if not (isinstance(call, nodes.CallExpr) and signature.variables):
        return signature
    if is_declared and INFERRED not in str(declared):
        return signature
    with checker.msg.filter_errors():
        kept = [_kept(checker, argument) for argument in call.args]
        if not any(kept):
            return signature
        args = [nodes.TempNode(typ) if typ else x for typ, x in zip(kept, call.args, strict=True)]
        other = nodes.CallExpr(call.callee, args, call.arg_kinds, call.arg_names)
        result = result_of_call(checker, signature.copy_modified(name=None), other)
    anything = [checker.named_type("builtins.object")] * len(signature.arg_types)
    return signature.copy_modified(arg_types=anything, ret_type=result, variables=[])


def _kept(checker: TypeChecker, function: Expression) -> Instance | None:
    """The `Lambda` for a lambda, a `partial`, or an operation, whose type would apply no rule."""
    named, bound = partial_parts(function) or (function, ())
    try:
        if isinstance(function, nodes.LambdaExpr) and function.arg_kinds == [nodes.ARG_POS]:
            writer = _Writer(checker, function.arguments[0].variable)
            text = writer.text(function.expr())
        elif isinstance(named, nodes.RefExpr) and (bound or _is_operation(checker, named)):
            parameter = nodes.NameExpr("_")
            parameter.node = nodes.Var("_")
            writer = _Writer(checker, parameter.node)
            text = writer.text(call_of(named, [parameter], bound))
        else:
            return None
    except _Unsupported:
        return None
    source = types.LiteralType(text, checker.named_type("builtins.str"))
    return inferred(checker, "Lambda", source, *writer.captured)


def _is_operation(checker: TypeChecker, function: nodes.RefExpr) -> bool:
    definition = definition_of(function.node)
    typ = definition.signature if definition else checker.get_expression_type(function)
    typ = get_proper_type(typ)
    return isinstance(typ, CallableType) and bool(marks_of(typ, "rule"))


class _Writer:
    """Writes a body as text. Of whatever does not depend on the parameter, it keeps the type."""

    def __init__(self, checker: TypeChecker, parameter: nodes.Var) -> None:
        self.checker, self.parameter = checker, parameter
        self.captured: list[Type] = []

    def text(self, node: Expression | None) -> str:
        if node is None or isinstance(node, nodes.EllipsisExpr):
            return "" if node is None else "..."
        if isinstance(node, nodes.FloatExpr):
            return repr(min(node.value, sys.float_info.max))
        if isinstance(node, nodes.IntExpr | nodes.StrExpr):
            return repr(node.value)
        if isinstance(node, nodes.UnaryExpr) and node.op != "not":
            return f"({node.op}{self.text(node.expr)})"
        if isinstance(node, nodes.TupleExpr | nodes.ListExpr):
            items = ", ".join(map(self.text, node.items))
            if isinstance(node, nodes.ListExpr):
                return f"[{items}]"
            return f"({items}{',' * (len(node.items) == 1)})"
        if not any(getattr(x, "node", x) is self.parameter for x in descendants(node)):
            return self._name(node) or self._capture(node)
        if isinstance(node, nodes.NameExpr):
            return "_"
        if isinstance(node, nodes.MemberExpr):
            return f"{self.text(node.expr)}.{node.name}"
        if isinstance(node, nodes.CallExpr) and not node.analyzed:
            named = zip(node.args, node.arg_kinds, node.arg_names, strict=True)
            arguments = [_prefix(kind, name) + self.text(x) for x, kind, name in named]
            return f"{self.callee(node.callee)}({', '.join(arguments)})"
        if isinstance(node, nodes.IndexExpr):
            key = node.index.items if isinstance(node.index, nodes.TupleExpr) else [node.index]
            return f"{self.text(node.base)}[{', '.join(map(self._index, key))}]"
        if isinstance(node, nodes.OpExpr):
            return f"({self.text(node.left)} {node.op} {self.text(node.right)})"
        if isinstance(node, nodes.ComparisonExpr) and len(node.operators) == 1:
            return f"({f' {node.operators[0]} '.join(map(self.text, node.operands))})"
        if isinstance(node, nodes.ConditionalExpr):
            one, test, other = map(self.text, (node.if_expr, node.cond, node.else_expr))
            return f"({one} if {test} else {other})"
        raise _Unsupported

    def callee(self, node: Expression) -> str:
        """A method stays with its receiver, since its rule needs both."""
        if isinstance(node, nodes.MemberExpr) and node.kind is None:
            receiver = self.text(node.expr)
            return f"({receiver}).{node.name}" if receiver.isdigit() else f"{receiver}.{node.name}"
        return self.text(node)

    def _index(self, node: Expression) -> str:
        if not isinstance(node, nodes.SliceExpr):
            return self.text(node)
        return ":".join(map(self.text, (node.begin_index, node.end_index, node.stride)))

    def _name(self, node: Expression) -> str | None:
        """The full name of a class or a function, by which hooks know it."""
        if not isinstance(node, nodes.RefExpr) or isinstance(node.node, nodes.Var | None):
            return None
        parts = node.fullname.split(".")
        if len(parts) < 2 or not all(x.isidentifier() and not keyword.iskeyword(x) for x in parts):
            return None
        symbol = lookup_fully_qualified(node.fullname, self.checker.modules)
        return node.fullname if symbol and symbol.node is node.node else None

    def _capture(self, node: Expression) -> str:
        typ = get_proper_type(self.checker.get_expression_type(node))
        is_literal = isinstance(typ, Instance) and typ.last_known_value
        self.captured.append(typ.last_known_value if is_literal else typ)  # type: ignore[attr-defined]
        return f"_{len(self.captured) - 1}"


def _prefix(kind: nodes.ArgKind, name: str | None) -> str:
    return f"{name}=" if name else {nodes.ARG_STAR: "*", nodes.ARG_STAR2: "**"}.get(kind, "")


def call_lambda(ctx: CallContext) -> Type:
    """Check the body for this argument, as if it were written at the call."""
    kept = get_proper_type(ctx.type) if isinstance(ctx, MethodContext) else None
    source = get_proper_type(kept.args[0]) if isinstance(kept, Instance) else None
    if not (isinstance(kept, Instance) and isinstance(source, types.LiteralType) and ctx.args[0]):
        return ctx.default_return_type
    checker = cast(TypeChecker, ctx.api)
    known = {f"_{at}": typ for at, typ in enumerate(kept.args[1:])} | {"_": ctx.arg_types[0][0]}
    module = fastparse.parse(str(source.value), checker.path, None, checker.errors, checker.options)
    statement = module.defs[0]
    assert isinstance(statement, nodes.ExpressionStmt)
    for node in descendants(statement):
        node.set_line(ctx.context)
        if isinstance(node, nodes.NameExpr) and node.name in known:
            node.node, node.kind = nodes.Var(node.name, known[node.name]), nodes.LDEF
            node.fullname = node.name
        elif isinstance(node, nodes.MemberExpr):
            _resolve(node, checker)
    return checker.get_expression_type(statement.expr)


def _resolve(member: nodes.MemberExpr, checker: TypeChecker) -> None:
    """If this is a full name, bind it as mypy's own analysis would."""
    name = nodes.get_member_expr_fullname(member)
    module = name.rpartition(".")[0] if name else ""
    symbol = lookup_fully_qualified(name, checker.modules) if name else None
    if symbol and (module in checker.modules or isinstance(symbol.node, nodes.TypeInfo)):
        member.node, member.kind, member.fullname = symbol.node, nodes.GDEF, name or ""
