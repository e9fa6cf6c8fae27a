"""The case table: one row for each tensor operation. `table` explains a row.

`tests/test_operations.py` checks every row, and `benchmarks/operations.py` times it.
"""

from . import arithmetic, contraction, creation, indexing, pointwise, rearranging, reductions

CASES = [
    case
    for topic in (creation, arithmetic, pointwise, reductions, contraction, rearranging, indexing)
    for case in topic.CASES
]
