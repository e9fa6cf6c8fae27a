"""The case table: one row for each tensor operation. `table` explains a row.

`tests/named/test_operations.py` checks every row, and `benchmarks/operations.py` times it.
"""

from . import (
    arithmetic,
    contraction,
    creation,
    fourier,
    indexing,
    linalg,
    math,
    reductions,
    shape,
    special,
    statistics,
)

CASES = [
    case
    for topic in (
        creation,
        arithmetic,
        math,
        reductions,
        contraction,
        shape,
        indexing,
        linalg,
        special,
        statistics,
        fourier,
    )
    for case in topic.CASES
]
