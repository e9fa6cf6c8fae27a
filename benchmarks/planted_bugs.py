"""Plant each bug of planted/bugs.toml in its program, and find what catches it first.

    python benchmarks/planted_bugs.py [--stages STAGE ...]

Every program must pass every stage without its bugs, so a catch is always due to the bug. A bug
that nothing catches must change what its program prints.
"""

import argparse
import contextlib
import io
import json
import runpy
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from namedtensor import cli

PROGRAMS = Path(__file__).parent / "planted"
STAGES = ("check", "check --strict", "dry-run", "dry-run --keep-going")
RUNNING, NEVER = "the real run", "nothing"


class Bug(NamedTuple):
    program: str
    title: str
    kind: str
    right: str
    wrong: str

    def source(self) -> str:
        text = (PROGRAMS / f"{self.program}.py").read_text()
        assert text.count(self.right) == 1, self
        return text.replace(self.right, self.wrong)


def load() -> list[Bug]:
    found = tomllib.loads((PROGRAMS / "bugs.toml").read_text())
    return [Bug(program, **bug) for program, bugs in found.items() for bug in bugs]


def printed(run, *arguments, **options):
    """What a call returns, and what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        return run(*arguments, **options), out.getvalue()


def refusals(stage: str, paths: list[Path]) -> dict[Path, str]:
    """What a command says of each file that it refuses."""
    if stage.startswith("dry-run"):
        runs = {path: printed(cli.main, [*stage.split(), str(path)]) for path in paths}
        return {path: words for path, (status, words) in runs.items() if status}
    folder = paths[0].parent  # It has no configuration, as in a new project.
    command = [sys.executable, "-m", "namedtensor", *stage.split(), "--output=json", *paths]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    reports = map(json.loads, filter(str.strip, done.stdout.splitlines()))
    return {folder / x["file"]: x["message"] for x in reports if x["severity"] == "error"}


def output_of(path: Path) -> str:
    return printed(runpy.run_path, str(path), run_name="__main__")[1]


def verdicts(bugs: list[Bug], stages=STAGES) -> list[tuple[str, str]]:
    """For each bug, the first stage that catches it and what that says."""
    with tempfile.TemporaryDirectory() as folder:
        right = {bug.program: Path(folder, f"{bug.program}.py") for bug in bugs}
        wrong = {Path(folder, f"bug_{i}.py"): bug for i, bug in enumerate(bugs, 1)}
        for path in right.values():
            path.write_text((PROGRAMS / path.name).read_text())
        for path, bug in wrong.items():
            path.write_text(bug.source())
        found: dict[Path, tuple[str, str]] = {}
        for stage in stages:
            refused = refusals(stage, [*right.values(), *(x for x in wrong if x not in found)])
            false_alarms = {x.name: words for x, words in refused.items() if x not in wrong}
            assert not false_alarms, (stage, false_alarms)
            found |= {path: (stage, words) for path, words in refused.items()}
        expected = {program: output_of(path) for program, path in right.items()}
        for path in wrong.keys() - found.keys():
            try:
                output = output_of(path)
            except Exception as error:
                found[path] = RUNNING, repr(error)
            else:
                assert output != expected[wrong[path].program], f"{wrong[path]} does no harm"
                found[path] = NEVER, ""
        return [found[path] for path in wrong]


def tables(bugs: list[Bug], caught: list[str], stages=STAGES) -> tuple[str, str]:
    """The totals, and the bugs that get as far as the real run, in Markdown."""

    def table(*rows):
        lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
        return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])

    def label(stage):
        return f"`{stage}`" if stage in stages else stage.capitalize()

    kinds = {"names": "Names", "dtype": "Dtypes", "size": "Sizes", "values": "Values only"}
    counts = Counter(zip(caught, (bug.kind for bug in bugs), strict=True))
    totals = [
        (label(stage), *(counts[stage, kind] for kind in kinds), caught.count(stage))
        for stage in (*stages, RUNNING, NEVER)
    ]
    misses = [
        (f"`{bug.program}`", bug.title, kinds[bug.kind], label(stage))
        for bug, stage in zip(bugs, caught, strict=True)
        if stage not in stages
    ]
    misses.sort(key=lambda row: row[2] == kinds["values"])
    return (
        table(("First caught by", *kinds.values(), "All"), *totals),
        table(("Program", "Bug", "Kind", "Caught by"), *misses),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--verbose", action="store_true", help="show what is said of each bug")
    args = parser.parse_args()
    bugs = load()
    found = verdicts(bugs, args.stages)
    for bug, (stage, words) in zip(bugs, found if args.verbose else (), strict=False):
        print(f"{bug.program}: {bug.title}\n  {stage}: {words.strip()}")
    print(*tables(bugs, [stage for stage, _ in found], args.stages), sep="\n\n")


if __name__ == "__main__":
    main()
