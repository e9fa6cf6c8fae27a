"""The pages that scripts write say what is true today."""

import pytest

from tools import api, shape_bugs


def test_every_public_name_has_a_docstring():
    assert [call for _, _, call, docstring in api.entries() if not docstring] == []


def test_the_api_reference_is_current():
    is_current = api.PAGE.read_text(encoding="utf-8") == api.page()
    assert is_current, "run `python tools/api.py`"


@pytest.mark.slow
@pytest.mark.parametrize("column", shape_bugs.COLUMNS, ids=lambda column: column.title)
def test_the_table_of_shape_bugs_is_current(column):
    for module in {"ours": (), "torch": ("torch", "jaxtyping", "beartype")}.get(
        column.source, ("xarray",)
    ):
        pytest.importorskip(module)
    lines = shape_bugs.PAGE.read_text().splitlines()
    rows = [line.split(" | ") for line in lines if line[2:3].isdigit() and line[0] == "|"]
    printed = [row[1 + shape_bugs.COLUMNS.index(column)].strip("*| ") for row in rows]
    found = shape_bugs.verdicts(column, shape_bugs.load())
    assert found == printed, "run `python tools/shape_bugs.py`"
    assert not column.plugin or found.count(shape_bugs.BEFORE) >= 22
