"""Without the plugin: the generated overloads, in plain mypy, pyright, pyrefly and ty."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest

from tests import static

# Each checker's arguments, and the file, line and message in one of its errors.
CHECKERS = {
    "mypy": (
        "--config-file= --follow-imports=silent --check-untyped-defs --allow-redefinition",
        r"(\w+\.py):(\d+): error: (.*)",
    ),
    "basedpyright": ("--pythonpath {python}", r"(\w+\.py):(\d+):\d+ - error: (.*)"),
    "pyrefly": (
        "check --python-interpreter-path {python} --preset default --output-format min-text",
        r"ERROR (\w+\.py):(\d+):\S+ (.*)",
    ),
    "ty": ("check --python {python} --output-format concise", r"(\w+\.py):(\d+):\d+: error(.*)"),
}
EXAMPLES = sorted((static.ROOT / "examples").glob("*.py"))
GUARANTEED = static.ROOT / "typecheck" / "without_plugin.py"


def test_the_overloads_are_current():
    script = static.ROOT / "tools" / "generate_overloads.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def errors_of(checker, paths, folder):
    """The messages for each file and line, away from the project's own configuration."""
    pytest.importorskip(checker)
    for path in paths:
        shutil.copy(path, folder)
    (folder / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "standard"}))
    arguments, pattern = CHECKERS[checker]
    command = [checker, *(each.format(python=sys.executable) for each in arguments.split())]
    done = subprocess.run(
        [sys.executable, "-m", *command, *(path.name for path in paths)],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    errors = defaultdict(list)
    for name, line, message in re.findall(pattern, done.stdout):
        errors[name, int(line)].append(message)
    return errors


def refused(path):
    return [lines for lines, mark in static.cases(path) if mark]


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_infers_and_catches(checker, tmp_path):
    errors = errors_of(checker, [GUARANTEED], tmp_path)
    assert {line for _, line in errors} == {lines.start for lines in refused(GUARANTEED)}, errors


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_no_false_error_on_the_examples(checker, tmp_path):
    wrong = {(path.name, line) for path in EXAMPLES for lines in refused(path) for line in lines}
    errors = errors_of(checker, EXAMPLES, tmp_path)
    # The examples also use libraries without types, which each checker treats in its own way.
    ours = re.compile("NamedTensor|namedtensor|[Oo]verload")
    assert {
        at: said for at, said in errors.items() if at not in wrong and ours.search(str(said))
    } == {}
