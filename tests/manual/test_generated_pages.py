"""The pages that scripts write say what is true today."""

import pytest

from benchmarks import planted_bugs
from tools import api


def test_every_public_name_has_a_docstring():
    assert [call for _, _, call, docstring in api.entries() if not docstring] == []


def test_the_api_reference_is_current():
    is_current = api.PAGE.read_text(encoding="utf-8") == api.page()
    assert is_current, "run `python tools/api.py`"


@pytest.mark.slow
def test_the_count_of_planted_bugs_is_current():
    bugs, page = planted_bugs.load(), api.PAGE.with_name("shape-bugs.md").read_text("utf-8")
    caught = [stage for stage, _ in planted_bugs.verdicts(bugs)]
    for table in planted_bugs.tables(bugs, caught):
        assert table in page, "paste in the tables from `python benchmarks/planted_bugs.py`"
    assert f"**{sum(stage in planted_bugs.STAGES for stage in caught)} are caught" in page
