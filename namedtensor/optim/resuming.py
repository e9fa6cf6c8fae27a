"""Matching a group's saved state to its parameters, some of which may be or have been frozen."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import Int64
from ..errors import CheckpointError
from ..named.loading import Loading, Source, offered
from .group import MASTER, Group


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
