"""Keep plain numbers and builtins from ending the checking, as one `Any` operand would."""

import functools
import itertools
from typing import cast

from mypy import nodes, types
from mypy.checker import TypeChecker
from mypy.lookup import lookup_fully_qualified
from mypy.plugin import MethodContext, MethodSigContext
from mypy.types import Type, get_proper_type

from .calls import CallContext, SignatureContext
from .translation import ANY, has_base, is_tensor


def defer_to_tensor(reflected: str, ctx: SignatureContext) -> types.CallableType:
    """Send `1 - x` or `1 == x` straight to the tensor, where it ends up at run time.

    mypy would report the number's own refusal, or believe NumPy's claim to take anything.
    """
    checker, signature = cast(TypeChecker, ctx.api), ctx.default_signature
    is_operator = isinstance(ctx.context, nodes.OpExpr | nodes.ComparisonExpr)
    if is_operator and isinstance(ctx, MethodSigContext) and ctx.args and ctx.args[0]:
        operand = ctx.args[0][0]
        is_typed = isinstance(operand, nodes.TempNode)
        right = get_proper_type(
            checker.get_expression_type(operand)
            if is_typed
            else checker.lookup_type_or_none(operand)
        )
        if isinstance(right, types.Instance) and is_tensor(right) and right.type.get(reflected):
            is_protocol = isinstance(ctx.type, types.Instance) and ctx.type.type.is_protocol
            number = checker.named_type("builtins.float") if is_protocol else ctx.type
            left = nodes.TempNode(number, context=ctx.context)
            result, _ = checker.expr_checker.check_method_call_by_name(
                reflected, right, [left], [nodes.ARG_POS], ctx.context
            )
            return signature.copy_modified(
                arg_types=[ANY] * len(signature.arg_types), ret_type=result, variables=[]
            )
    return signature


def real_power(ctx: CallContext) -> Type:
    """`size ** -0.5` is a float, though it is declared Any."""
    is_real = bool(ctx.arg_types[0]) and _is_real(ctx.arg_types[0][0])
    return ctx.api.named_generic_type("builtins.float", []) if is_real else ctx.default_return_type


def real_ufunc(ctx: CallContext) -> Type:
    """`np.sqrt(size)` is a float64, though it is declared Any."""
    declared = ctx.default_return_type
    ufunc = get_proper_type(ctx.type) if isinstance(ctx, MethodContext) else ANY
    if not (isinstance(ufunc, types.Instance) and ufunc.args):
        return declared
    name, operands = get_proper_type(ufunc.args[0]), list(itertools.chain(*ctx.arg_types))
    if (
        isinstance(get_proper_type(declared), types.AnyType)
        and isinstance(name, types.LiteralType)
        and all(kind == nodes.ARG_POS for kind in itertools.chain(*ctx.arg_kinds))
        and all(map(_is_real, operands))
        and _gives_float64(str(name.value), len(operands))
    ):
        float64 = lookup_fully_qualified("numpy.float64", cast(TypeChecker, ctx.api).modules)
        # Before NumPy 2.2 it is an alias that does not pass for a float, so Any is kinder.
        if float64 and isinstance(float64.node, nodes.TypeInfo):
            return types.Instance(float64.node, [])
    return declared


@functools.cache
def _gives_float64(name: str, count: int) -> bool:
    """Whether a ufunc does for any mix of Python's ints and floats."""
    import numpy as np

    ufunc = getattr(np, name, None)
    if not isinstance(ufunc, np.ufunc) or (ufunc.nin, ufunc.nout) != (count, 1):
        return False
    mixes = itertools.product(map(np.dtype, (int, float)), repeat=count)
    try:
        return all(ufunc.resolve_dtypes((*mix, None))[-1] == np.float64 for mix in mixes)
    except TypeError:  # It takes no floats.
        return False


def _is_real(typ: Type) -> bool:
    proper = get_proper_type(typ)
    number = proper.fallback if isinstance(proper, types.LiteralType) else proper
    return has_base(number, "builtins.int") or has_base(number, "builtins.float")


def as_method(method: str, ctx: CallContext) -> Type:
    """`abs(x)` is `x.__abs__()`, though mypy would go through a protocol and miss its rule."""
    operand = get_proper_type(ctx.arg_types[0][0]) if ctx.arg_types[0] else ANY
    if not is_tensor(operand):
        return ctx.default_return_type
    others = list(itertools.chain(*ctx.args[1:]))
    kinds = [nodes.ARG_POS] * len(others)
    checker = cast(TypeChecker, ctx.api).expr_checker
    return checker.check_method_call_by_name(method, operand, others, kinds, ctx.context)[0]
