"""The one door through which the run time and the plugin call a rule."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..dims import full_name, is_dim, is_twin, root, twin
from ..errors import DimError, DTypeError
from ..hints import signature
from .abstract import (
    ANY_DIMS,
    ANY_DTYPE,
    OMITTED,
    UNKNOWN,
    Many,
    Name,
    Sized,
    TensorType,
    Undecidable,
    abstractify,
    dim_variable,
    is_generic,
    is_variadic,
    leaves,
    map_dims,
)
from .arguments import as_tensor
from .complex import require_real
from .names import distinct
from .promotion import require_gradients

Rule = Callable[..., Any]

_BINARY = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "and": "&", "or": "|", "xor": "^"},
    **{"lshift": "<<", "rshift": ">>"},
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPELLINGS = {
    **{f"__{name}__": f"a {symbol} b" for name, symbol in (_BINARY | _COMPARISONS).items()},
    **{f"__r{name}__": f"a {symbol} b" for name, symbol in _BINARY.items()},
    **{f"__i{name}__": f"a {symbol}= b" for name, symbol in _BINARY.items()},
    **{"__neg__": "-x", "__pos__": "+x", "__invert__": "~x", "T": "x.T", "mT": "x.mT"},
}


def evaluate(
    rule: Rule, name: str, positional: Sequence[object], keywords: Mapping[str, object]
) -> Any:
    """Apply `rule` to a call of the operation `name`, with each tensor given as its type.

    An error is prefixed with the call. The result is `UNKNOWN` only if the plugin could not
    see enough of the arguments.
    """
    avals, options = _abstract_call(positional, keywords)
    try:
        require_real(rule, name, avals, options)
        return _apply(rule, avals, options)
    except Undecidable:
        return UNKNOWN
    except (DimError, DTypeError) as error:
        refusal = error
    hidden = ANY_DIMS if isinstance(refusal, DimError) else ANY_DTYPE
    arguments, named = _bind(rule, avals, options)
    if any(leaf is UNKNOWN or leaf is hidden for leaf in leaves((*arguments, *named.values()))):
        return UNKNOWN
    qualified = _qualify(avals, options)
    if qualified != (avals, options):
        try:
            _apply(rule, *qualified)
        except (DimError, DTypeError) as error:
            refusal = error
    raise type(refusal)(f"{describe_call(name, avals, options)}: {refusal}")


def describe_call(name: str, positional: Sequence[object], keywords: Mapping[str, object]) -> str:
    """The call as errors show it: its name and the dims it was given, or its operator."""
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    avals, options = _qualify(*_abstract_call(positional, keywords))
    if name in ("__getitem__", "__setitem__"):
        key = avals[1] if isinstance(avals[1], tuple) else avals[1:2]
        shown = ", ".join(_show(item) or "_" for item in key)
        return f"x[{shown}]" + " = value" * (name == "__setitem__")
    parts = [_show(aval) for aval in avals]
    parts += [f"{key}={_show(value)}" for key, value in sorted(options.items()) if _show(value)]
    return f"{name.strip('_') if name.startswith('__') else name}({', '.join(filter(None, parts))})"


def _show(aval: object) -> str:
    if isinstance(aval, tuple):
        items = [_show(item) for item in aval]
        return f"({', '.join(items)}{',' * (len(items) == 1)})" if items and all(items) else ""
    if isinstance(aval, Sized):
        return repr(aval.name)
    return repr(aval) if is_dim(aval) else "..." if aval is ... else ""


def _abstract_call(
    positional: Sequence[object], keywords: Mapping[str, object]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return abstractify(tuple(positional)), {
        key: abstractify(value) for key, value in keywords.items()
    }


@functools.cache
def _parameters(rule: Rule) -> tuple[inspect.Parameter, ...]:
    return tuple(signature(rule).parameters.values())


def _bind(
    rule: Rule, avals: tuple[Any, ...], options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that `rule` asks for, with its own defaults for those that were not passed."""
    arguments: list[Any] = []
    named: dict[str, Any] = {}
    for position, parameter in enumerate(_parameters(rule)):
        default = None if parameter.default is parameter.empty else parameter.default
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments += [aval for aval in avals[position:] if aval is not OMITTED]
        elif parameter.kind is parameter.VAR_KEYWORD:
            named = options | named
        elif parameter.kind is parameter.KEYWORD_ONLY:
            named[parameter.name] = options.get(parameter.name, default)
        elif position < len(avals) and avals[position] is not OMITTED:
            arguments.append(avals[position])
        else:
            arguments.append(options.get(parameter.name, default))
    return arguments, named


def _apply(rule: Rule, avals: tuple[Any, ...], options: dict[str, Any]) -> Any:
    arguments, named = _bind(rule, avals, options)
    for position, parameter in enumerate(_parameters(rule)):
        annotation = parameter.annotation
        if annotation is TensorType or (
            isinstance(annotation, str) and annotation.rpartition(".")[2] == "TensorType"
        ):
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments[position:] = map(as_tensor, arguments[position:])
            elif parameter.name in named:
                named[parameter.name] = as_tensor(named[parameter.name])
            else:
                arguments[position] = as_tensor(arguments[position])
    result = _settle(rule(*arguments, **named))
    # Each of the many ways to make a tensor takes this, and none of their rules needs it.
    if options.get("requires_grad") is True and isinstance(result, TensorType):
        require_gradients(result.dtype)
    return result


def _settle(result: Any) -> Any:
    """Hold any rule's result to what a tensor's type can say."""
    if isinstance(result, TensorType):
        dims = distinct(tuple(result.dims))
        if ANY_DIMS in dims or sum(map(is_variadic, dims)) > 1:
            dims = (ANY_DIMS,)
        return TensorType(result.dtype, dims)
    if isinstance(result, Many):
        return Many(_settle(result.item), result.container)
    return tuple(map(_settle, result)) if type(result) is tuple else result


def _qualify(
    avals: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call, in which dims that share a bare name print with their modules."""
    dims = {root(leaf) for leaf in leaves((*avals, *options.values())) if is_dim(leaf)}
    spellings = Counter(dim.__name__ for dim in dims)

    def qualified(dim: Name) -> Name:
        if is_twin(dim):
            return twin(qualified(dim.of))
        if spellings[dim.__name__] > 1 and not is_generic(dim):
            return dim_variable(full_name(dim), "", "alias")
        return dim

    renamed = {key: map_dims(qualified, value) for key, value in options.items()}
    return map_dims(qualified, avals), renamed
