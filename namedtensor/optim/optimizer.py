"""What all optimizers share: groups, the learning rate and saved state."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from typing_extensions import override

from ..core.signals import uninterrupted
from ..dtypes import Int64
from ..errors import CheckpointError
from ..named.base import AnyTensor
from ..named.loading import Loading, Source, Stateful, offered
from .group import MASTER, Formula, Group, amount, as_list, distinct_leaves

Parameters: TypeAlias = Iterable[object]
"""Tensors, or groups: dicts of `"params"` and of the settings that differ for those.

It is no narrower, since mypy takes a list of groups with different settings for `list[object]`.
"""


class Optimizer(Stateful):
    """The base of `SGD`, `Adam` and `AdamW`."""

    # With slots, assigning to a setting that nothing would read is an error.
    __slots__ = ("__weakref__", "_groups", "_leader", "_schedules", "_shares")

    def __init__(self, parameters: Parameters, lr: float, formula: Formula) -> None:
        call = f"{type(self).__name__}()"
        items = as_list(call, parameters)
        given = items if all(isinstance(x, Mapping) for x in items) else [{"params": items}]
        lr = amount(call, "lr", lr)
        described = [_described(call, group, lr, formula) for group in given]
        owners: dict[int, int] = {}
        for number, (tensors, _, _) in enumerate(described):
            for tensor in tensors:
                if owners.setdefault(id(tensor), number) != number:
                    raise ValueError(
                        f"{call}: a parameter, {tensor._spec.aval}, is in groups "
                        f"{owners[id(tensor)]} and {number}, so it would be updated twice. "
                        "Put it in one."
                    )
        name = f"{type(self).__name__}.step()"
        self._groups = tuple(Group(name, *group) for group in described)
        rates = [rate for _, rate, _ in described]
        leading = lr if lr and lr in rates else max(rates)
        self._leader = self._groups[rates.index(leading)]
        self._shares = [rate / leading if leading else 1.0 for rate in rates]
        self._schedules = 0
        """How many have been made for it. It follows the last."""

    @property
    def groups(self) -> tuple[Group, ...]:
        """The groups in the order given, each with its own `lr`."""
        return self._groups

    @property
    def lr(self) -> float:
        """The learning rate. When it is set, groups made with another keep their proportion."""
        return self._leader.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        lr = amount("optimizer.lr = x", "lr", lr)
        rates = [lr * share for share in self._shares]
        self._for_each_group(lambda group, rate: setattr(group, "lr", rate), rates)

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to None."""
        for group in self._groups:
            group._zero_grad()

    def step(self) -> None:
        """Update each parameter that has a gradient. Others, such as frozen ones, are skipped."""
        self._for_each_group(Group._step)

    def _for_each_group(self, change: Callable[..., None], *settings: Sequence[Any]) -> None:
        """Change every group, with its entry of each of `settings`. No signal lands between two."""
        changes = map(change, self._groups, *settings)
        list(changes) if len(self._groups) == 1 else uninterrupted(list, changes)

    @override
    def _tensors(self) -> dict[str, AnyTensor]:
        return {
            f"groups.{number}.{key}": tensor
            for number, group in enumerate(self._groups)
            for key, tensor in group._tensors().items()
        }

    @override
    def _adapt(self, loading: Loading, prefix: str) -> None:
        for number, group in enumerate(self._groups):
            adapt(group, loading, f"{prefix}groups.{number}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._groups))})"


def _described(
    call: str, group: Mapping[str, Any], lr: float, formula: Any
) -> tuple[list[AnyTensor], float, Formula]:
    known = ["params", "lr", *(field.name for field in dataclasses.fields(formula))]
    if "params" not in group or not set(group) <= set(known):
        raise ValueError(
            f"{call}: a group has the keys {list(group)}. It needs 'params', and may have "
            f"{', '.join(map(repr, known[1:]))}."
        )
    settings = {key: group[key] for key in known[2:] if key in group}
    return (
        distinct_leaves(call, group["params"]),
        amount(call, "lr", group.get("lr", lr)),
        dataclasses.replace(formula, **settings),
    )


def adapt(group: Group, loading: Loading, key: str) -> None:
    """Make the sources under a group's `key` agree with its tensors, wherever no state is lost."""
    steps = loading.sources.get(f"{key}.steps")
    if steps is None or len(steps.shape) != 1 or steps.dtype is not Int64:
        return  # The load will say so.
    positions = _positions(group, loading, key, steps.shape[0])
    if positions is None:
        return
    if len(positions) < len(group.parameters):
        _spread(group, loading, key, positions)
    counts = functools.cache(functools.partial(_counts, loading.sources[f"{key}.steps"]))
    for position, state in enumerate(group._state):
        needed = group._names(position)
        if MASTER not in needed:  # It was saved in half precision, and is being widened.
            loading.sources.pop(f"{key}.{MASTER}.{position}", None)
        for name in needed:
            inner = f"{key}.{name}.{position}"
            if inner in loading.sources:
                if name not in state:  # It was trained, and is frozen here.
                    blank = loading.targets[inner] = group._blank(position)
                    loading.afterwards.append(functools.partial(state.__setitem__, name, blank))
            elif name != MASTER and counts()[position]:
                if name not in state:
                    loading.problems.append((inner, CheckpointError("is missing")))
            elif name in state:  # It took no step, or had no master, which zeros stand for.
                read = functools.partial(group._blank, position)
                loading.sources[inner] = offered(state[name])._replace(read=read)


def _counts(steps: Source) -> np.ndarray[Any, Any]:
    values = steps.read()
    return values if isinstance(values, np.ndarray) else values.numpy()


def _positions(group: Group, loading: Loading, key: str, count: int) -> Sequence[int] | None:
    """Our position for each of `count` saved parameters. A saved list may lack the frozen ones."""
    everything = range(len(group.parameters))
    fitting = [x for x in (everything, group._unfrozen, group._trainable()) if len(x) == count]
    for positions in fitting:
        if not _misplaced(group, loading, key, positions):
            return positions
    misplaced = _misplaced(group, loading, key, fitting[0] if fitting else everything)
    loading.problems += [(key, CheckpointError(problem)) for problem in misplaced]
    return fitting[0] if fitting else None


def _misplaced(group: Group, loading: Loading, key: str, positions: Sequence[int]) -> list[str]:
    """State is kept by position, so the parameters must be in the order of their saved keys."""
    targets = loading.targets
    keys = {id(targets[name]): name for name in sorted(targets)}
    ours = [keys.get(id(group.parameters[position])) for position in positions]
    return [
        f"has the state of {saved} at position {i}, not that of {name}"
        for i, (name, saved) in enumerate(zip(ours, loading.parameters.get(key, ()), strict=False))
        if name and saved and targets.get(saved, targets[name]) is not targets[name]
    ]


def _spread(group: Group, loading: Loading, key: str, positions: Sequence[int]) -> None:
    """Move the saved state to these positions. The parameters between them have taken no step."""
    sources = loading.sources
    moves = {
        f"{key}.{name}.{saved}": f"{key}.{name}.{position}"
        for name in (*group._formula.state, MASTER)
        for saved, position in enumerate(positions)
    }
    sources.update({new: sources.pop(old) for old, new in moves.items() if old in sources})
    steps = sources[f"{key}.steps"]
    counts = np.zeros(len(group.parameters), np.int64)
    counts[list(positions)] = _counts(steps)
    sources[f"{key}.steps"] = steps._replace(shape=counts.shape, read=counts.copy)
