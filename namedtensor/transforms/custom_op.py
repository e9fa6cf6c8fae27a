"""`@nt.operation`: a user's own operation, checked by its rule as the built-in ones are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .. import rules
from ..dims import listed
from ..errors import DimError, DTypeError
from ..hints import Scope
from ..named.base import Named
from ..named.ops.shape import reordered
from ..named.pytree import with_children
from ..named.signature import Signature, rule_of
from ..named.tracing import aval_of
from .checked import require_function
from .checked.instances import class_dims, owner_of

F = TypeVar("F", bound=Callable[..., Any])


def operation(function: F) -> F:
    """Apply the rule that a function names in its return annotation to every call, as mypy does.

    The rule runs before the body, and refuses in the same words. The body is ordinary code. Its
    result is put in the rule's order, and must have the rule's dims and dtype.

    >>> from typing import Annotated
    >>> @nt.operation
    ... def spread(x, dim) -> Annotated[nt.AnyTensor, nt.rules.extreme]:
    ...     return x.max(dim) - x.min(dim)
    >>> spread(nt.ones(Batch(2)), Seq)
    Traceback (most recent call last):
    namedtensor.errors.DimError: spread(Seq): the tensor has [Batch]. Reduce over one of those.
    """
    require_function("operation", function)
    name, scope = function.__name__, Scope(function)
    if name == "__call__":
        name = function.__qualname__.split(".")[-2]

    @functools.cache
    def read() -> tuple[Signature, rules.Rule]:
        rule, signature = rule_of(function, scope), Signature(function)
        if rule is None:
            raise TypeError(
                f"@nt.operation: {name}() names no rule. Annotate its result, as in "
                "`-> Annotated[nt.AnyTensor, my_rule]`."
            )
        return signature, rule

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        signature, rule = read()
        try:
            positional, keywords = signature.for_rule(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None
        if signature.is_method and not isinstance(positional[0], Named):
            positional[0] = _layer(positional[0], function)
        return held_to(rule, name, positional, keywords, lambda: function(*args, **kwargs))

    vars(wrapper).update(_scope=scope)
    return wrapper  # type: ignore[return-value]


def held_to(
    rule: rules.Rule,
    name: str,
    positional: list[Any],
    keywords: dict[str, Any],
    body: Callable[[], Any],
) -> Any:
    """Apply `rule` to the arguments, run `body`, and hold its result to the rule's."""
    avals = aval_of(positional), {key: aval_of(value) for key, value in keywords.items()}
    expected = rules.evaluate(rule, name, *avals)
    result = body()
    try:
        return _held(result, expected)
    except _Broken as broken:
        kind, found, promised = broken.args
        raise kind(
            f"{rules.describe_call(name, *avals)}: the body returns {found}, but the rule "
            f"{rule.__name__} promises {promised}. Correct one of them."
        ) from None


def _layer(instance: object, method: Callable[..., Any]) -> rules.Layer:
    bound = class_dims(instance, owner_of(type(instance), method)).values()
    return rules.Layer(tuple(dims[0] if dims and not dims[1:] else rules.UNKNOWN for dims in bound))


class _Broken(Exception):
    """args: the error to raise, what was returned and what was promised."""


def _held(result: Any, expected: object) -> Any:
    if isinstance(expected, rules.TensorType):
        if not isinstance(result, Named):
            raise _Broken(DimError, rules.describe(aval_of(result)), rules.describe(expected))
        if (
            not issubclass(result._spec.array.dtype, expected.dtype)
            and expected.dtype is not rules.ANY_DTYPE
        ):
            raise _Broken(DTypeError, result._spec.array.dtype, expected.dtype)
        if result.dims == expected.dims or rules.unknown(expected.dims):
            return result
        if set(result.dims) != set(expected.dims):
            raise _Broken(DimError, listed(result.dims), expected)
        return reordered(result, expected.dims)  # type: ignore[arg-type]
    if not isinstance(expected, tuple | rules.Many):
        return result
    several = isinstance(result, tuple | list)
    if isinstance(expected, rules.Many) and several:
        expected = (expected.item,) * len(result)
    if not (several and isinstance(expected, tuple) and len(result) == len(expected)):
        found = f"{len(result)} results" if several else rules.describe(aval_of(result))
        raise _Broken(DimError, found, len(expected) if isinstance(expected, tuple) else "several")
    return with_children(result, dict(enumerate(map(_held, result, expected))))
