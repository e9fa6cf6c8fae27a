"""The steps on dims that rules are made of: require, remove, replace and align."""

from collections.abc import Iterable

from ..dims import lineage, listed, root, twin
from ..errors import DimError
from .abstract import ANY_DIMS, Dims, Name, TensorType, is_variadic

_USE_A_TWIN = "A tensor holds a name once: use another dim, or Twin[{dim}]."


def unknown(*dim_tuples: Dims) -> bool:
    """Whether any of these dims are hidden from the type checker."""
    return any(ANY_DIMS in dims for dims in dim_tuples)


def distinct(dims: Dims, way_out: str = _USE_A_TWIN) -> Dims:
    """`dims`, provided that no name comes twice."""
    for position, dim in enumerate(dims):
        if dim in dims[:position] and dim is not ANY_DIMS:
            raise DimError(f"{dim} comes twice in {listed(dims)}. {way_out.format(dim=dim)}")
    return dims


def require(
    x: TensorType, *dims: Name, way_out: str = "Use one of those.", subject: str = "the tensor"
) -> None:
    """Refuse unless `x` has every one of `dims`."""
    if unknown(x.dims, dims):
        return
    for dim in dims:
        if dim not in x.dims:
            if not x.dims:
                raise DimError(f"{subject} has no dims. Was {dim} removed earlier?")
            spare = [each for each in x.dims if each not in dims]
            raise DimError(f"{subject} has {x}. {_suggestion(dim, spare, x.dims) or way_out}")


def _suggestion(missing: Name, spare: Iterable[Name], present: Dims) -> str:
    import difflib

    by_spelling = {dim.__name__.lower(): dim for dim in spare if not is_variadic(dim)}
    for match in difflib.get_close_matches(missing.__name__.lower(), by_spelling, 1, 0.7):
        return f"Did you mean {by_spelling[match]}?"
    for variadic in filter(is_variadic, present):
        return f"{variadic} may not hold {missing}, so name it in the annotation."
    return ""


def without(dims: Dims, *removed: Name) -> Dims:
    """`dims` less those `removed`, which need not all be there."""
    if unknown(dims, removed):
        return (ANY_DIMS,) if dims else ()
    return tuple(dim for dim in dims if dim not in removed)


def remove(x: TensorType, *dims: Name, way_out: str = "Use one of those.") -> Dims:
    """The dims of `x` less `dims`, which it must have."""
    require(x, *dims, way_out=way_out)
    return without(x.dims, *dims)


def replace(x: TensorType, old: Dims, new: Dims, way_out: str = "Use one of those.") -> Dims:
    """The dims of `x` with `new` in place of `old`: where the last one named used to be."""
    require(x, *old, way_out=way_out)
    if unknown(x.dims, old, new):
        return (ANY_DIMS,)
    if not old:
        return distinct(x.dims + new)
    place = x.dims.index(old[-1])
    return distinct(without(x.dims[:place], *old) + new + without(x.dims[place:], *old))


def merge(first: Dims, second: Dims) -> Dims:
    """The dims of `first`, then those that only `second` has."""
    return first + without(second, *first)


def beside(first: Dims, second: Dims) -> Dims:
    """The dims of `first`, then all of `second`, with a twin for each name that is taken."""
    dims = first
    for dim in second:
        name = dim
        while name in dims or (name is not dim and name in second):
            name = twin(name)
        dims += (name,)
    return dims


def related(first: Name, second: Name) -> bool:
    """Whether the two are one dim, or a dim and its twin."""
    return root(first) is root(second)


def named_dims(dims: Dims) -> Dims:
    """`dims` as they are when every `*B` is empty."""
    return tuple(dim for dim in dims if not is_variadic(dim))


def ends_in_pair(dims: Dims) -> bool:
    """Whether the last two are a dim and its twin, in either order: a square matrix."""
    return len(dims) > 1 and related(*dims[-2:])


def _family(dim: Name, dims: Dims) -> list[Name]:
    """Those of `dims` that are related to `dim`, each before its twin."""
    return sorted((each for each in dims if related(each, dim)), key=lambda x: len(lineage(x)))


def _way_to_match(first: Dims, second: Dims) -> str:
    """The renames that make two tensors agree, where one has a twin for a dim of the other."""
    steps = []
    for dims, others in ((first, second), (second, first)):
        calls = [
            f"rename({old}, {new})"
            for dim in dict.fromkeys(map(root, dims))
            if len(own := _family(dim, dims)) == len(theirs := _family(dim, others))
            for old, new in zip(own, theirs, strict=True)
            if new in lineage(old)[1:]
        ]
        steps += [f"{'.'.join(calls)} on {listed(dims)}"] if calls else []
    return f" If the twin is left over from `@`, call {' and '.join(steps)}." if steps else ""


def require_within(part: Dims, whole: Dims, subject: str, target: str = "the tensor") -> None:
    """Refuse unless `part` broadcasts to `whole` and adds nothing to it."""
    if not unknown(part, whole) and (extra := without(part, *whole)):
        raise DimError(
            f"{subject} has {listed(part)}, but {target} has {listed(whole)}. "
            f"Reduce or index away {joined(extra)}, or expand {target} first."
            + _way_to_match(part, whole)
        )


def require_same(first: Dims, second: Dims, subjects: tuple[str, str]) -> None:
    """Refuse unless both hold the same dims, in any order."""
    if not unknown(first, second) and set(first) != set(second):
        raise DimError(
            f"{subjects[0]} has {listed(first)}, but {subjects[1]} has {listed(second)}. "
            "They need the same dims, in any order." + _way_to_match(first, second)
        )


def broadcast_dims(*dim_tuples: Dims) -> Dims:
    """The dims of the leftmost operand that holds all the dims of the others."""
    if unknown(*dim_tuples):
        return (ANY_DIMS,)
    widest = max(dim_tuples, key=len, default=())
    for position, dims in enumerate(dim_tuples):
        if not set(dims) <= set(widest):
            left, right = (widest, dims) if widest in dim_tuples[:position] else (dims, widest)
            raise DimError(
                f"cannot broadcast {listed(left)} with {listed(right)}, as neither holds all the "
                "dims of the other. Rename or reduce a dim, or ask for the outer product with "
                "nt.broadcast(a, b)." + _way_to_match(left, right)
            )
    # An empty `*B` would make a tie, and hand the order to an operand further left.
    named = named_dims(widest)
    for dims in dim_tuples[: dim_tuples.index(widest) if dim_tuples else 0]:
        if set(dims) == set(named):
            return widest if dims == named else (ANY_DIMS,)
    return widest


def joined(dims: Iterable[object]) -> str:
    """Dims in a sentence: `Batch, Seq and Embed`."""
    *others, last = map(repr, dims)
    return f"{', '.join(others)} and {last}" if others else last


def spelled(dims: Iterable[object]) -> str:
    """Dims as the arguments of a call: `Batch, Seq`."""
    return listed(dims)[1:-1]
