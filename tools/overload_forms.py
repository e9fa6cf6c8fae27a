"""For each rule that the type system can partly express, the overloads that do so.

A form gives the types of an operation's leading parameters and of its result. The remaining
parameters are copied from the source. `N` is short for NamedTensor.

Forms that name a dim have no catch-all, which is what makes a missing dim an error. Around them:
- first, a form that only unknown dims match, so that a checker does not guess their position;
- last, forms for ranks and argument shapes beyond those listed, whose result is unknown.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations


@dataclass(frozen=True)
class Form:
    leading: tuple[str, ...]
    result: str
    # The type for `*args`, if the overload keeps it.
    star: str | None = None
    # Keyword-only parameters that this overload requires, or (with None) leaves out.
    keywords: dict[str, str | None] = field(default_factory=dict)


ANY = "*tuple[Any, ...]"
UNKNOWN = f"N[Any, {ANY}]"
NAME, SIZED, EITHER = "type[Dim]", "Dim", "type[Dim] | Dim"
# A dim is found among the last three or the first three.
PLACES = ["*S, {}", "*S, {}, P", "*S, {}, P, Q", "{}, *S", "P, {}, *S", "P, Q, {}, *S"]

# A pair is the dtype of `self` and of the result.
KEPT = [("T", "T")]
KEPT_IF_FLOATING = [("F", "F"), ("Any", "Any")]


def at_least(rank: int) -> str:
    return "Any, " * rank + ANY


HOLDING = [f"{ANY}, D, Any", f"{ANY}, D, Any, Any", at_least(7)]
HOLDING += [f"{'Any, ' * before}D, Any, {ANY}" for before in range(3)]


def on_one_dim(dtypes: list[tuple[str, str]], outcome: str, *rest: str) -> Iterator[Form]:
    """A dim passed first becomes `outcome`, which is empty if the dim is removed."""
    for own, new in dtypes:
        yield Form((f"N[{own}, Unseen]", EITHER, *rest), f"N[{new}, {ANY}]")
        for place in PLACES:
            dims = ", ".join(filter(None, place.format(outcome).split(", ")))
            yield Form((f"N[{own}, {place.format('D')}]", "type[D]", *rest), f"N[{new}, {dims}]")
        yield Form((f"N[{own}, {at_least(7)}]", NAME, *rest), f"N[{new}, {ANY}]")
        yield Form((f"N[{own}, {ANY}]", SIZED, *rest), f"N[{new}, {ANY}]")


def reduction(dtypes: list[tuple[str, str]]) -> Iterator[Form]:
    for own, new in dtypes:
        yield Form((f"N[{own}, {ANY}]",), f"N[{new}]")
    yield from on_one_dim(dtypes, "")
    yield from several_dims(dtypes, f"N[{{}}, {ANY}]")


def unary(dtypes: list[tuple[str, str]]) -> Iterator[Form]:
    for own, new in dtypes:
        yield Form((f"N[{own}, *S]",), f"N[{new}, *S]")


def binary(alike: str, otherwise: str = "Any") -> Iterator[Form]:
    """Exact with a number or a tensor of the same dims. Two of dtype `alike` give that dtype.

    That is never a type variable, which some checkers would solve as the union of two dtypes.
    """
    if alike == "Float32":
        yield Form(("N[F, *S]", "Number"), "N[F, *S]")
    yield Form(("N[Any, *S]", "Number | complex"), f"N[{otherwise}, *S]")
    yield Form((UNKNOWN, "N[Any, Unseen]"), f"N[{otherwise}, {ANY}]")
    if alike:
        yield Form((f"N[{alike}, *S]", f"N[{alike}, *S]"), f"N[{alike}, *S]")
    yield Form(("N[Any, *S]", "N[Any, *S]"), f"N[{otherwise}, *S]")
    yield Form((UNKNOWN, f"{UNKNOWN} | Number | complex"), f"N[{otherwise}, {ANY}]")


# The dims of the operands of `@` and of its result, and the pairs that may fill the gaps.
PRODUCTS = [
    ("*S, E, {}", "{}, E", "*S, E, Twin[E]"),
    ("*S, {}", "{}, E", "*S, E"),
    ("*S, {}", "{}", "*S"),
    ("*S, E, {}", "*S, {}, E", "*S, E, Twin[E]"),
    ("*S, P, {}", "*S, {}, E", "*S, P, E"),
]
CONTRACTED = [("D", "D"), ("Twin[D]", "D"), ("D", "Twin[D]")]


def matmul() -> Iterator[Form]:
    yield Form(("N[Any, Unseen]", UNKNOWN), UNKNOWN)
    yield Form((UNKNOWN, "N[Any, Unseen]"), UNKNOWN)
    for dtype in ("Float32", "Any"):
        for left, right, result in PRODUCTS:
            for own, theirs in CONTRACTED:
                operands = f"N[{dtype}, {left.format(own)}]", f"N[{dtype}, {right.format(theirs)}]"
                yield Form(operands, f"N[{dtype}, {result}]")
    for own, theirs in CONTRACTED:
        yield Form((f"N[Any, {ANY}, {own}]", f"N[Any, Any, {ANY}, {theirs}, Any]"), UNKNOWN)


def transpose() -> Iterator[Form]:
    loose = f"N[T, {ANY}]"
    yield Form(("N[T, Unseen]",), loose)
    for pair in ("D, Twin[D]", "Twin[D], D"):
        yield Form((f"N[T, *S, {pair}]",), f"N[T, *S, {pair}]")
    yield Form(("N[T, *S, D, E]",), "N[T, *S, E, D]")
    yield Form((loose,), loose)


def swap_dims() -> Iterator[Form]:
    loose = f"N[T, {ANY}]"
    yield Form(("N[T, Unseen]", EITHER, EITHER), loose)
    for first, second in sorted(permutations(range(4), 2), key=max):
        fillers = iter("PQ")
        named = {first: "D", second: "E"}
        dims = [named.get(at) or next(fillers) for at in range(max(named) + 1)][::-1]
        swapped = [{"D": "E", "E": "D"}.get(dim, dim) for dim in dims]
        own = f"N[T, *S, {', '.join(dims)}]"
        yield Form((own, "type[D]", "type[E]"), f"N[T, *S, {', '.join(swapped)}]")
    yield Form((f"N[T, {at_least(5)}]", NAME, NAME), loose)
    yield Form((loose, SIZED, EITHER), loose)
    yield Form((loose, EITHER, SIZED), loose)


def rename() -> Iterator[Form]:
    yield from on_one_dim(KEPT, "E", "type[E]")
    yield Form((f"N[T, {ANY}]", EITHER, SIZED), f"N[T, {ANY}]")
    yield Form((f"N[T, {ANY}]", *[EITHER] * 4), f"N[T, {ANY}]", star=EITHER)


def index() -> Iterator[Form]:
    loose = f"N[T, {ANY}]"
    # This comes first, so that an index of unknown type is not taken for an int.
    yield Form((loose, f"tuple[{EITHER}, {UNKNOWN}]"), loose)
    for value, outcome in (("int | np.integer[Any]", ""), ("slice", "D")):
        for form in on_one_dim(KEPT, outcome):
            yield Form((form.leading[0], f"tuple[{form.leading[1]}, {value}]"), form.result)
    yield Form((loose, f"tuple[{EITHER}, Any, {EITHER}, Any, {ANY}]"), loose)


def create(default: str, dims: str = "*S", *leading: str) -> Iterator[Form]:
    """A tensor with `dims`, whose dtype is `default` unless one is passed."""
    yield Form(leading, f"N[{default}, {dims}]", star="*S", keywords={"dtype": None})
    yield Form(leading, f"N[U, {dims}]", star="*S", keywords={"dtype": "type[U]"})
    yield Form(leading, f"N[Any, {dims}]", star="*S", keywords={"dtype": "type[DType] | None"})


def tensor() -> Iterator[Form]:
    typed: dict[str, str | None] = {"dtype": "type[T]"}
    for dtype, keywords in (("T", typed), ("Any", {})):
        for rank in range(5):
            dims = "DEPQ"[:rank]
            result = f"N[{', '.join((dtype, *dims))}]"
            yield Form(("object", *(f"type[{dim}]" for dim in dims)), result, keywords=keywords)
        yield Form(("object",), f"N[{dtype}, {ANY}]", star="Any", keywords=keywords)


def several_dims(dtypes: list[tuple[str, str]], result: str, dims: str = ANY) -> Iterator[Form]:
    """The forms for a tuple of dims, and for two or more. `result` has a gap for the dtype."""
    for own, new in dtypes:
        yield Form((f"N[{own}, {dims}]", f"tuple[{EITHER}, ...]"), result.format(new))
        yield Form((f"N[{own}, {dims}]", EITHER, EITHER), result.format(new), star=EITHER)


UNCHANGED = Form(("Self",), "Self", star="Any")
FORMS = {
    "same": [UNCHANGED],
    "numeric": [UNCHANGED],
    "bitwise_not": [UNCHANGED],
    "to_floating": [*unary(KEPT_IF_FLOATING)],
    # ty matches `abs` only to an overload whose `self` is not annotated with variables.
    "part": [Form((f"N[Complex, {ANY}]",), f"N[Any, {ANY}]"), UNCHANGED],
    "angle": [*unary(KEPT_IF_FLOATING)],
    "to_bool": [*unary([("Any", "Bool")])],
    "astype": [Form(("N[Any, *S]", "type[T]"), "N[T, *S]")],
    "arithmetic": [*binary("Float32")],
    "multiply": [*binary("Float32")],
    "divide": [*binary("Float32")],
    "compare": [*binary("", "Bool")],
    "logical": [*binary("", "Bool")],
    "shift": [*binary("Int64")],
    "bitwise": [*binary("Bool")],
    "mask_fill": [UNCHANGED],
    "arithmetic_in_place": [UNCHANGED],
    "multiply_in_place": [UNCHANGED],
    "divide_in_place": [UNCHANGED],
    "copy_in_place": [UNCHANGED],
    "matmul": [*matmul()],
    "swap_dims": [*swap_dims()],
    "transpose": [*transpose()],
    "rename": [*rename()],
    "total": [*reduction(KEPT_IF_FLOATING)],
    "average": [*reduction(KEPT_IF_FLOATING)],
    "extreme": [*reduction(KEPT)],
    "truth": [*reduction([("Any", "Bool")])],
    "arg_extreme": [
        *on_one_dim([("Any", "Int64")], ""),
        *several_dims([("Any", "Int64")], f"tuple[N[{{}}, {ANY}], ...]"),
    ],
    "along": [*on_one_dim(KEPT, "D")],
    "floating_along": [*on_one_dim(KEPT_IF_FLOATING, "D")],
    "floating_over": [
        *on_one_dim(KEPT_IF_FLOATING, "D"),
        *several_dims(KEPT_IF_FLOATING, "N[{}, *S]", "*S"),
    ],
    "index": [*index()],
    "create": [*create("Float32")],
    "random_floats": [*create("Float32")],
    "random_integers": [*create("Int64")],
    "filled": [*create("Any")],
    "like": [*create("T", "*S", "N[T, *S]")],
    "filled_like": [*create("T", "*S", "N[T, *S]")],
    "random_floats_like": [*create("T", "*S", "N[T, *S]")],
    "arange": [*create("Any", "D", "type[D] | D")],
    "spaced": [*create("Float32", "D", "Number", "Number", "D")],
    "matrix": [*create("Float32", "D, E", "D", "E")],
    "identity": [*create("Float32", "D, Twin[D]", "D")],
    "activation": [*unary(KEPT_IF_FLOATING)],
    "statistic": [*reduction(KEPT_IF_FLOATING)],
    "running_total": [*on_one_dim(KEPT_IF_FLOATING, "D")],
    "argsort": [*on_one_dim([("Any", "Int64")], "D")],
    "counted_along": [UNCHANGED],
    "repeat_interleave": [UNCHANGED],
    "diff": [UNCHANGED],
    "flip": [UNCHANGED],
    "pad": [UNCHANGED],
    "triangle": [UNCHANGED],
    "scatter": [UNCHANGED],
    "tensor": [*tensor()],
}
# For an operation whose signature is unlike the others with its rule.
BY_OPERATION = {"randperm": [Form(("D",), "N[Int64, D]")]}
