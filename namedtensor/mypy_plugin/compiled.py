"""Check a call to `nt.compile(layer)` as a call to the layer.

`Compiled[P, R]` copies a function's parameters and result, which is all there is to a plain
function. A layer's rule, `nt.by_name` and the check of dim variables would be lost, so those get a
type that holds theirs.
"""

from typing import cast

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.plugin import MethodSigContext
from mypy.types import CallableType, Instance, ProperType, Type, get_proper_type

from .calls import CallContext, SignatureContext
from .functions import could_bind_twice, is_by_name
from .marks import definition_of, marks_of
from .translation import ANY, result_of_call

_MODULE = "namedtensor.transforms.compile"
COMPILE, DECORATE = f"{_MODULE}.compile", f"{_MODULE}._Decorator.__call__"
COMPILED_CALL = f"{_MODULE}._CompiledFrom.__call__"


def remember_wrapped(ctx: CallContext) -> Type:
    """The result of `nt.compile`, with the type of what it wraps if that is needed."""
    compiled = get_proper_type(ctx.default_return_type)
    wrapped = get_proper_type(ctx.arg_types[0][0]) if ctx.arg_types[0] else ANY
    if not (isinstance(compiled, Instance) and _needs_the_plugin(wrapped)):
        return ctx.default_return_type
    info = cast(TypeChecker, ctx.api).modules[_MODULE].names["_CompiledFrom"].node
    assert isinstance(info, nodes.TypeInfo)
    return Instance(info, [*compiled.args, wrapped])


def _needs_the_plugin(callee: ProperType) -> bool:
    if not isinstance(callee, Instance):
        return is_by_name(callee) or (isinstance(callee, CallableType) and could_bind_twice(callee))
    symbol = callee.type.get("__call__")
    definition = definition_of(symbol.node) if symbol else None
    if definition and (
        marks_of(definition.signature, "rule") or could_bind_twice(definition.signature)
    ):
        return True
    return symbol is not None and is_by_name(symbol.type)


def call_wrapped(ctx: SignatureContext) -> CallableType:
    """A signature that takes anything, and gives what the wrapped callable does."""
    compiled = get_proper_type(ctx.type) if isinstance(ctx, MethodSigContext) else ANY
    if not (isinstance(compiled, Instance) and isinstance(ctx.context, nodes.CallExpr)):
        return ctx.default_signature
    result = result_of_call(cast(TypeChecker, ctx.api), compiled.args[-1], ctx.context)
    kinds = [nodes.ARG_STAR, nodes.ARG_STAR2]
    return CallableType([ANY, ANY], kinds, [None, None], result, ctx.default_signature.fallback)
