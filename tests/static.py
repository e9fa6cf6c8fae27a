"""Check a program with mypy and also run it, so that the two can be compared line by line.

A program says what it expects with `assert_type(value, Type)`, which is enforced in both worlds,
and with a comment beside a statement:

    # error: WORDS           mypy and the run time both refuse, with one message that starts so
    # static error: WORDS    only mypy refuses: generic code that happens to work for these dims
    # run-time error: WORDS  only the run time refuses: sizes, and what types cannot see

To compare many expressions at once, as for a table of cases, use `inferred` and `spelled`.
"""

import ast
import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import types
import typing
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import namedtensor as nt
from namedtensor import rules

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".mypy_cache" / os.environ.get("PYTEST_XDIST_WORKER", "tests")
MARK = re.compile(r"# (error|static error|run-time error): (.*)")
CODES = {"named-dims": nt.DimError, "named-dtype": nt.DTypeError, "named-precision": nt.DTypeError}


@dataclass(frozen=True)
class Report:
    line: int
    severity: str
    message: str
    code: str


def run_mypy(*paths, options=()):
    """mypy's reports for each file, by line, under the project's own configuration."""
    command = [sys.executable, "-m", "mypy", "--output=json", "--follow-imports=silent"]
    command += [f"--cache-dir={CACHE}", *options, *map(str, paths)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    reports = {Path(path).resolve(): defaultdict(list) for path in paths}
    for found in map(json.loads, filter(str.strip, done.stdout.splitlines())):
        report = Report(found["line"], found["severity"], found["message"], found["code"])
        reports[(ROOT / found["file"]).resolve()][report.line].append(report)
    return reports


def plain(materialize):
    """A type as mypy prints it, without modules: `NamedTensor[Float32, Batch, *B]`."""
    text = re.sub(r"(?:\w+\.)+(?=\w)|`-?\d+|@\d+", "", materialize)
    return re.sub(r"Unpack\[(\w+|tuple\[Any, \.\.\.\])\]", r"*\1", text)


def spelled(value):
    """The type of a real value, in the form that `plain` gives."""
    if isinstance(value, nt.NamedTensor):
        return f"NamedTensor{[value.dtype, *value.dims]}"
    if isinstance(value, tuple):
        return f"tuple[{', '.join(map(spelled, value)) or '()'}]"
    if isinstance(value, list):
        return f"list[{' | '.join(dict.fromkeys(map(spelled, value)))}]"
    return "None" if value is None else type(value).__name__


def check_source(source):
    """mypy's reports for a program, by line."""
    path = CACHE / "programs" / f"program_{hashlib.sha256(source.encode()).hexdigest()[:12]}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    try:
        return run_mypy(path)[path.resolve()]
    finally:
        path.unlink()


def verdict(reports):
    """The errors among one line's reports, or else the type that it revealed."""
    errors = [f"error: {report.message}" for report in reports if report.severity == "error"]
    materialize = [re.fullmatch(r'Revealed type is "(.*)"', report.message) for report in reports]
    return "\n".join(errors or [plain(found[1]) for found in materialize if found])


def inferred(preamble, expressions):
    """The `verdict` on each one-line expression, from one run of mypy over all of them."""
    lines = preamble.splitlines()
    reports = check_source("\n".join([*lines, *(f"reveal_type({each})" for each in expressions)]))
    early = [report for line in range(len(lines) + 1) for report in reports[line]]
    assert not early, early
    return [verdict(reports[len(lines) + 1 + at]) for at in range(len(expressions))]


def fits(value, annotation):
    """Whether a real value has exactly the annotated type. A type variable fits what it could."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is typing.Any:
        return True
    if isinstance(annotation, typing.TypeVar):
        return isinstance(value, annotation.__bound__ or object)
    if origin in (types.UnionType, typing.Union):
        return any(fits(value, each) for each in arguments)
    if origin is nt.NamedTensor:
        dtype, *dims = arguments
        bound = dtype.__bound__ if isinstance(dtype, typing.TypeVar) else dtype
        return (
            isinstance(value, nt.NamedTensor)
            and (bound is typing.Any or issubclass(value.dtype, bound))
            and bool(re.fullmatch("".join(map(_pattern, dims)), _letters(value.dims)))
        )
    if origin is type:
        return isinstance(value, type) and (
            isinstance(arguments[0], typing.TypeVar) or issubclass(value, arguments[0])
        )
    if origin is list or (origin is tuple and arguments[-1:] == (...,)):
        return isinstance(value, origin) and all(fits(item, arguments[0]) for item in value)
    if origin is tuple:
        return len(value) == len(arguments) and all(map(fits, value, arguments))
    return value is None if annotation is None else isinstance(value, origin or annotation)


def _letters(dims):
    return "".join(f"<{id(dim)}>" for dim in dims)


def _pattern(dim):
    if typing.get_origin(dim) in (typing.Unpack, tuple):
        return r"(<\d+>)*"
    return _letters([dim]) if rules.is_bare(dim) else r"<\d+>"


def cases(path):
    """The statements of a program that expect something, with the comment on each, if any."""
    source = path.read_text()
    lines = source.splitlines()
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            mark = MARK.search("\n".join(lines[node.lineno - 1 : node.end_lineno]))
            if mark or lines[node.lineno - 1].lstrip().startswith("assert_type("):
                found.append((range(node.lineno, node.end_lineno + 1), mark and mark.groups()))
    return sorted(found, key=lambda case: case[0].start)


def execute(path):
    """Run a program. For the first line of each case, what it raised (or None) each time it ran."""
    outcomes = {lines.start: [] for lines, _ in cases(path)}

    @contextlib.contextmanager
    def recorded(line):
        try:
            yield
        except Exception as error:
            outcomes[line].append(error)
        else:
            outcomes[line].append(None)

    def assert_type(value, annotation):
        assert fits(value, annotation), f"the real type is {spelled(value)}, not {annotation}"
        return value

    class Tracer(ast.NodeTransformer):
        def visit(self, node):
            if isinstance(node, ast.Name) and node.id == "assert_type":
                node.id = "_assert_type"
            self.generic_visit(node)
            if isinstance(node, ast.stmt) and not hasattr(node, "body") and node.lineno in outcomes:
                guard = ast.parse(f"with _recorded({node.lineno}): pass").body[0]
                guard.body = [node]
                return guard
            return node

    # The module has the name that mypy gives it, since messages may show it.
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    vars(module).update(__file__=str(path), _recorded=recorded, _assert_type=assert_type)
    sys.path.append(str(path.parent))
    try:
        exec(compile(Tracer().visit(ast.parse(path.read_text())), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return outcomes
