"""Match the dims of a call's arguments to a user's annotations, which may hold variables."""

from collections.abc import Collection, Iterable

from ..dims import is_twin, listed, twin
from ..errors import DimError
from .names import replace, unknown, without
from .tokens import ANY_DIMS, ANY_DTYPE, Dims, Function, Name, TensorType, is_segment


class Mismatch(DimError):
    """An argument does not have the dims that its parameter is annotated with."""


class ByName:
    """A function that takes its annotated dims wherever they sit."""

    def __init__(self, function: Function) -> None:
        self.function = function


def by_name(function: object) -> ByName | None:
    """The rule of a decorator whose result calls `Match(..., any_order=True)` on its arguments."""
    return ByName(function) if isinstance(function, Function) else None


class Match:
    """What each of a function's dim `variables` stands for in one call.

    Give it the dims that are passed as arguments first, and then the tensors in order.
    """

    def __init__(self, function: str, variables: Collection[Name], *, any_order: bool) -> None:
        self.function = function
        self.variables = variables
        self.any_order = any_order
        self.bindings: dict[Name, Dims] = {}
        self._in_tensors: set[Name] = set()
        self._first: tuple[Dims, Dims] | None = None

    def dim(self, annotated: Name, passed: Name) -> None:
        """Take a dim for a parameter annotated `type[D]` or `D`."""
        if annotated in self.variables and passed is not ANY_DIMS:
            self.bindings.setdefault(annotated, (passed,))

    def tensor(self, parameter: str, annotated: Dims, passed: Dims) -> Dims:
        """Take a tensor's dims, and give them back in the order that the function expects."""
        self._in_tensors.update(annotated)
        if unknown(annotated):
            return passed
        arranged = passed if unknown(passed) else self._arrange(annotated, passed)
        if arranged is None or (arranged != passed and not self.any_order):
            way_out = "Pass a tensor with those dims."
            if arranged is not None:
                way_out = "Reorder it with permute, or decorate the function with @nt.by_name."
            raise Mismatch(
                f"{self.function}(): {parameter} has {listed(passed)}, but is annotated "
                f"{listed(self.substitute(annotated))}. {way_out}"
            )
        self._first = self._first or (arranged, passed)
        return arranged

    def _arrange(self, annotated: Dims, passed: Dims) -> Dims | None:
        """Find the dims that are known by name, and bind the variables to the rest by position."""
        free = [dim for dim in annotated if self.is_free(dim)]
        known = self.substitute(tuple(dim for dim in annotated if dim not in free))
        self.require_distinct()
        rest = without(passed, *known)
        spare = len(rest) - sum(not is_segment(dim) for dim in free)
        if len(known) + len(rest) != len(passed) or spare < 0:
            return None
        if spare and not any(map(is_segment, free)):
            return None
        found: dict[Name, Dims] = {}
        for variable in free:
            count = spare if is_segment(variable) else 1
            taken, rest = rest[:count], rest[count:]
            while is_twin(variable) and is_twin(taken[0]):
                variable, taken = variable.of, (taken[0].of,)
            is_one_dim = is_segment(variable) or not is_segment(taken[0])
            if is_twin(variable) or not is_one_dim or found.setdefault(variable, taken) != taken:
                return None
        self.bindings |= found
        return self.substitute(annotated)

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
        """Refuse two variables that stand for one dim, which `dot` would silently batch over.

        Only variables in a tensor's annotation count. `results` are those of the result.
        """
        counted = self._in_tensors.union(*results)
        owners: dict[Name, Name] = {}
        for variable, dims in self.bindings.items():
            for dim in dims if variable in counted else ():
                other = owners.setdefault(dim, variable)
                if other is not variable and not (is_segment(other) and is_segment(variable)):
                    first, second = sorted((other, variable), key=repr)
                    raise DimError(
                        f"{self.function}(): {first} and {second} would both stand for {dim}, "
                        f"but the function treats them as different. "
                        f"Rename one, to Twin[{dim}] for instance."
                    )

    def restore(self, result: Dims) -> Dims:
        """A result's dims in the order of the first tensor passed, as a built-in layer gives them.

        A dim that replaces others takes their place. A result that the function itself
        reorders is left as it is.
        """
        arranged, passed = self._first or ((), ())
        if unknown(passed, result):
            return (ANY_DIMS,)
        gone, new = without(arranged, *result), without(result, *arranged)
        if arranged == passed or without(arranged, *gone) != without(result, *new):
            return result
        if gone:
            return replace(TensorType(ANY_DTYPE, passed), gone, new)
        kept = iter(passed)
        return tuple(dim if dim in new else next(kept) for dim in result)
