"""Match the dims of a call's arguments to a user's annotations, which may hold variables."""

import itertools
from collections.abc import Collection, Iterable, Sequence

from ..dims import is_twin, listed, twin
from ..errors import DimError
from .abstract import ANY_DIMS, ANY_DTYPE, Callee, Dims, Name, TensorType, is_generic, is_variadic
from .names import related, replace, unknown, without


class Mismatch(DimError):
    """An argument does not have the dims that its parameter is annotated with."""


class Misordered(Mismatch):
    """It has them, in another order."""


def reordering(wanted: Sequence[object], is_all: bool = True) -> str:
    """The way out where the order of dims is wrong, if that `is_all`. `*B` is what `...` leaves."""
    names = [dim if isinstance(dim, str) else repr(dim) for dim in wanted]
    order = ", ".join("..." if name.startswith("*") else name for name in names)
    fault = "Only the order of the dims differs" if is_all else "The order of the dims differs too"
    return f"{fault}. Reorder it with permute({order})"


class ByName:
    """A function that takes its annotated dims wherever they sit."""

    def __init__(self, function: Callee) -> None:
        self.function = function


def by_name(function: object) -> ByName | None:
    """The rule of a decorator whose result calls `Match(..., any_order=True)` on its arguments."""
    return ByName(function) if isinstance(function, Callee) else None


class Match:
    """What each of a function's dim `variables` stands for in one call.

    Give it the dims that are passed as arguments first, and then the tensors in order.
    """

    def __init__(self, function: str, variables: Collection[Name], *, any_order: bool) -> None:
        self.function = function
        self.variables = variables
        self.any_order = any_order
        self.bindings: dict[Name, Dims] = {}
        self._in_parameters: dict[Name, None] = {}
        self._first: tuple[Dims, Dims] | None = None

    def dim(self, annotated: Name, passed: Name) -> None:
        """Take a dim for a parameter annotated `type[D]` or `D`."""
        if annotated in self.variables and passed is not ANY_DIMS:
            self.bindings.setdefault(annotated, (passed,))

    def fix(self, variable: Name, dims: Dims) -> None:
        """Settle a variable of a method's class. It then counts as a named dim, as to mypy."""
        self.variables = [each for each in self.variables if each is not variable]
        self.bindings[variable] = dims

    def declare(self, annotated: Dims) -> None:
        """Take note of the dims in a parameter's annotation, whether or not it is passed."""
        self._in_parameters |= dict.fromkeys(annotated)

    def tensor(self, parameter: str, annotated: Dims, passed: Dims) -> Dims:
        """Take a tensor's dims, and give them back in the order that the function expects."""
        self.declare(annotated)
        if unknown(annotated):
            return passed
        arranged = passed if unknown(passed) else self._arrange(annotated, passed)
        if arranged is None or (arranged != passed and not self.any_order):
            self.require_distinct()
            way_out = "Pass a tensor with those dims."
            if arranged is not None:
                way_out = f"{reordering(arranged)}, or decorate the function with @nt.by_name."
            raise (Mismatch if arranged is None else Misordered)(
                f"{self.function}(): {parameter} has {listed(passed)}, but is annotated "
                f"{listed(self.substitute(annotated))}. {way_out}"
            )
        self._first = self._first or (arranged, passed)
        return arranged

    def fits(self, annotated: Dims, found: Dims) -> bool:
        """Whether a tensor that is no argument, such as the result, has the annotated dims."""
        arranged = self._arrange(annotated, found)
        return arranged is not None and (self.any_order or arranged == found)

    def _arrange(self, annotated: Dims, passed: Dims) -> Dims | None:
        """Find the dims that are known by name, and bind the variables to the rest by position."""
        self._find_pair(annotated, passed)
        free = [dim for dim in annotated if self.is_free(dim)]
        known = self.substitute(tuple(dim for dim in annotated if dim not in free))
        rest = without(passed, *known)
        spare = len(rest) - sum(not is_variadic(dim) for dim in free)
        if len(known) + len(rest) != len(passed) or spare < 0:
            return None
        if spare and not any(map(is_variadic, free)):
            return None
        found: dict[Name, Dims] = {}
        for variable in free:
            count = spare if is_variadic(variable) else 1
            taken, rest = rest[:count], rest[count:]
            while is_twin(variable) and is_twin(taken[0]):
                variable, taken = variable.of, (taken[0].of,)
            is_one_dim = is_variadic(variable) or not is_variadic(taken[0])
            if is_twin(variable) or not is_one_dim or found.setdefault(variable, taken) != taken:
                return None
        self.bindings |= found
        return self.substitute(annotated)

    def _find_pair(self, annotated: Dims, passed: Dims) -> None:
        """Bind the `D` of `[D, Twin[D]]` by name, if only one dim comes with its twin."""
        free = [dim for dim in annotated if self.is_free(dim)]
        rest = without(passed, *self.substitute(without(annotated, *free)))
        variables, dims = _paired(free), _paired(rest)
        if len(variables) == len(dims) == 1 and not is_twin(variables[0]):
            others = without(rest, dims[0], twin(dims[0]))
            if not any(map(is_generic, others)):  # They might stand for a second pair.
                self.bindings[variables[0]] = dims

    def is_free(self, dim: Name) -> bool:
        """Whether `dim` is a variable that nothing has bound yet, or the twin of one."""
        if is_twin(dim):
            return self.is_free(dim.of)
        return dim in self.variables and dim not in self.bindings

    def substitute(self, annotated: Dims) -> Dims:
        """`annotated`, with each variable that is bound replaced by its dims."""
        dims: Dims = ()
        for dim in annotated:
            if is_twin(dim):
                dims += tuple(map(twin, self.substitute((dim.of,))))
            else:
                dims += self.bindings.get(dim, (dim,))
        return dims

    def require_distinct(self, results: Iterable[Dims] = ()) -> None:
        """Refuse two names in the signature that stand for one dim: `dot` would batch over it.

        Only a tensor's annotation counts. `results` are those of the result.
        """
        sides = self._in_parameters, dict.fromkeys(itertools.chain(*results))
        claims: dict[Name, list[Name]] = {}
        for name in sides[0] | sides[1]:
            for dim in () if self.is_free(name) else self.substitute((name,)):
                claims.setdefault(dim, []).append(name)
        for dim, names in claims.items():
            for pair in itertools.combinations(sorted(names, key=repr), 2):
                variadics = sum(map(is_variadic, pair))
                # A function may well replace a dim that it names by one that the caller chooses.
                meet = any(all(name in side for name in pair) for side in sides)
                are_variables = all(name in self.variables for name in pair)
                if variadics == 1 or (not variadics and (meet or are_variables)):
                    raise DimError(f"{self.function}(): {_clash(dim, pair, claims)}")
        # `transpose()` over two such variables counts on this: see `may_be_related`.
        twinned = [x.of for x in sides[0] | sides[1] if is_twin(x) and x.of in self.bindings]
        for first, second in itertools.combinations(sorted(twinned, key=repr), 2):
            one, other = self.substitute((first, second))
            if related(one, other):
                raise DimError(
                    f"{self.function}(): {first} and {second} would stand for {one} and {other}, "
                    "but the function treats them as unrelated. Rename one to another dim."
                )

    def restore(self, result: Dims) -> Dims:
        """A result's dims in the order of the first tensor passed, as a built-in layer gives them.

        A dim that replaces others takes their place, unless that would transpose a matrix. A
        result that the function itself reorders is left as it is.
        """
        arranged, passed = self._first or ((), ())
        if unknown(passed, result):
            return (ANY_DIMS,)
        gone, new = without(arranged, *result), without(result, *arranged)
        if arranged == passed or without(arranged, *gone) != without(result, *new):
            return result
        if gone:
            dims = replace(TensorType(ANY_DTYPE, passed), gone, new)
        else:
            kept = iter(passed)
            dims = tuple(dim if dim in new else next(kept) for dim in result)
        return self._untransposed(dims, result, new)

    def _untransposed(self, dims: Dims, result: Dims, new: Dims) -> Dims:
        """`dims`, with each of `new` moved beside its twin if they are not in `result`'s order."""
        batches = self.substitute(tuple(filter(is_variadic, self.variables)))
        for first, second in itertools.combinations(without(result, *batches), 2):
            if dims.index(first) < dims.index(second) or not (first in new or second in new):
                continue
            if _paired((first, second)):
                moved, anchor = (second, first) if second in new else (first, second)
                dims = replace(
                    TensorType(ANY_DTYPE, without(dims, moved)), (anchor,), (first, second)
                )
            elif is_generic(first) or is_generic(second):
                return (ANY_DIMS,)  # The order depends on whether they turn out to be twins.
        return dims


def _paired(dims: Collection[Name]) -> Dims:
    """Those of `dims` whose twins are among them."""
    return tuple(dim.of for dim in dims if is_twin(dim) and dim.of in dims)


def _clash(dim: Name, names: tuple[Name, Name], taken: Collection[Name]) -> str:
    spare: Name = twin(dim)
    while spare in taken:
        spare = twin(spare)
    if dim in names:
        (variable,) = without(names, dim)
        return (
            f"{variable} would {'hold' if is_variadic(variable) else 'stand for'} {dim}, which the "
            f"signature also names, but the function treats them as different. Rename that one, "
            f"to {spare} for instance, or write {dim} in both places if they are one dim."
        )
    return (
        f"{names[0]} and {names[1]} would both stand for {dim}, but the function treats them as "
        f"different. Rename one, to {spare} for instance."
    )
