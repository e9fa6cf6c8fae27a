"""Every case in `typecheck/` holds for mypy and for the run time alike. See `static`."""

import functools

import pytest

from tests import static

PROGRAMS = sorted((static.ROOT / "typecheck").glob("*.py"))
CASES = [
    pytest.param(path, lines, mark, id=f"{path.stem}:{lines.start}")
    for path in PROGRAMS
    for lines, mark in static.cases(path)
]
execute = functools.cache(static.execute)


@pytest.fixture(scope="module")
def reports():
    return static.run_mypy(*PROGRAMS)


@pytest.mark.parametrize(("path", "lines", "mark"), CASES)
def test_case(reports, path, lines, mark):
    errors = [each for line in lines for each in reports[path][line] if each.severity == "error"]
    outcomes = execute(path)[lines.start]
    kind, words = mark or (None, "")
    if kind in ("error", "static error"):
        assert len(errors) == 1
        assert errors[0].message.startswith(words)
    else:
        assert errors == []
    assert outcomes or kind == "static error", "the line never ran"
    for raised in outcomes:
        if kind == "error":
            assert str(raised) == errors[0].message
            assert isinstance(raised, static.CODES[errors[0].code])
        elif kind == "run-time error":
            assert raised is not None
            assert str(raised).startswith(words)
        elif kind is None and raised is not None:
            raise raised


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_other_lines_are_accepted(reports, path):
    expected = {line for lines, _ in static.cases(path) for line in lines}
    assert [each for line in set(reports[path]) - expected for each in reports[path][line]] == []
