"""The `namedtensor` command: mypy with the plugin on, and nothing to set up."""

import argparse
import ast
import io
import json
import re
import sys
import tempfile
import time
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from mypy import util
from mypy.fscache import FileSystemCache
from mypy.main import process_options, run_build

# Imported before the configuration is read, which may name its error codes.
from . import mypy_plugin

_DEFAULTS = Path(__file__).parent / "mypy_plugin" / "defaults.ini"

# For each line, the column of each probe and the name that it reveals.
Probes = dict[int, list[tuple[int, str]]]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return mypy's exit status."""
    parser = argparse.ArgumentParser(
        prog="namedtensor",
        description="Check the dims and dtypes of tensors without running the code.",
        epilog="Any other option goes to mypy, which also reads the project's own configuration.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", add_help=False, help="check FILE...: report the mistakes")
    explainer = commands.add_parser("explain", help="explain FILE: show each assignment's dims")
    explainer.add_argument("file", type=Path)
    known, options = parser.parse_known_args(argv)
    return check(options) if known.command == "check" else explain(known.file, options)


def check(arguments: list[str]) -> int:
    """Run mypy with the plugin."""
    return _mypy(arguments, sys.stdout)


def _mypy(arguments: list[str], output: TextIO) -> int:
    sys.setrecursionlimit(2**14)  # as mypy's own entry point does
    files = FileSystemCache()
    sources, options = process_options(arguments, fscache=files, program="namedtensor check")
    if options.config_file is None:
        arguments = [*arguments, "--config-file", str(_DEFAULTS)]
        sources, options = process_options(arguments, fscache=files)
    if mypy_plugin.__name__ not in options.plugins:
        options.plugins = [*options.plugins, mypy_plugin.__name__]
    _, messages, is_blocked = run_build(sources, options, files, time.time(), output, sys.stderr)
    errors, _, faulty_files = util.count_stats(messages)
    if options.error_summary and options.output is None:
        formatter = util.FancyFormatter(output, sys.stderr, options.hide_error_codes)
        colour = options.color_output
        if errors:
            summary = formatter.format_error(
                errors, faulty_files, len(sources), blockers=is_blocked, use_color=colour
            )
        else:
            summary = formatter.format_success(len(sources), colour)
        print(summary, file=output)
    return 2 if is_blocked else 1 if errors else 0


def explain(path: Path, arguments: list[str]) -> int:
    """Print a file with the inferred type beside each assignment of a tensor."""
    try:
        with tokenize.open(path) as file:
            source = file.read()
        tree = ast.parse(source, path)
    except OSError as error:
        print(f"namedtensor explain: cannot read {path}: {error.strerror}", file=sys.stderr)
        return 2
    except (SyntaxError, ValueError) as error:
        print(f"namedtensor explain: {path} is not valid Python: {error}", file=sys.stderr)
        return 2
    lines = source.removesuffix("\n").split("\n")
    remarks = _remarks(path, *_with_probes(lines, tree), file.encoding, arguments)
    width = min(max((len(lines[line - 1]) for line in remarks), default=0), 72)
    for number, text in enumerate(lines, 1):
        print(f"{text:{width}}  # {'; '.join(remarks[number])}" if number in remarks else text)
    sys.stdout.flush()
    return _mypy([str(path), *arguments], sys.stderr)


def _remarks(
    path: Path, probed: str, probes: Probes, encoding: str, arguments: list[str]
) -> dict[int, list[str]]:
    """What mypy reveals on each line when it reads `probed` in place of the file."""
    report = io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        shadow = Path(folder, "shadow.py")
        shadow.write_text(probed, encoding=encoding)
        own = ["--shadow-file", str(path), str(shadow), "--output", "json"]
        _mypy([str(path), *arguments, *own], report)
    remarks: dict[int, list[str]] = defaultdict(list)
    notes = [json.loads(text) for text in report.getvalue().splitlines() if text.startswith("{")]
    for note in sorted(notes, key=lambda note: note["column"]):
        revealed = re.fullmatch(r'Revealed type is "(.*)"', note["message"])
        if revealed and Path(note["file"]).resolve() == path.resolve():
            typ = _short(revealed[1])
            names = [name for column, name in probes[note["line"]] if column <= note["column"]]
            is_tensor = "NamedTensor" in revealed[1] and not typ.startswith(("def ", "Overload("))
            if names and (is_tensor or typ == "Any"):
                remarks[note["line"]].append(f"{names[-1]}: {'unknown' if typ == 'Any' else typ}")
    return remarks


def _with_probes(lines: list[str], tree: ast.Module) -> tuple[str, Probes]:
    """The source with `; reveal_type(x)` after each assignment, and the columns of those probes.

    A probe shares its line with the assignment, so mypy's line numbers stay right.
    """
    encoded = [line.encode() for line in lines]  # `ast` counts columns in bytes
    probes: Probes = defaultdict(list)
    for line, column, name in sorted(_assigned(tree), key=lambda place: place[:2]):
        at = column + len(encoded[line - 1]) - len(lines[line - 1].encode())
        text = encoded[line - 1]
        encoded[line - 1] = text[:at] + f"; reveal_type({name})".encode() + text[at:]
        probes[line].append((at, name))
    return b"\n".join(encoded).decode() + "\n", probes


def _assigned(tree: ast.Module) -> Iterator[tuple[int, int, str]]:
    """Where each assignment ends, and each name that it binds."""

    def names(target: ast.expr) -> Iterator[str]:
        if isinstance(target, ast.Tuple | ast.List):
            for item in target.elts:
                yield from names(item)
        elif isinstance(target, ast.Name | ast.Attribute):
            yield ast.unparse(target)

    # Dataclasses, enums and named tuples allow only declarations in their bodies.
    declarations = {
        each for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for each in node.body
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            # A probe would cut short the inference of `rows = []` from its first `append`.
            if node in declarations or ast.unparse(node.value) in ("[]", "{}", "set()", "None"):
                continue
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for name in (name for target in targets for name in names(target)):
                yield node.end_lineno or 0, node.end_col_offset or 0, name


def _short(typ: str) -> str:
    """`NamedTensor[namedtensor.dtypes.Float32, model.Batch]` as `Float32[Batch]`."""
    typ = re.sub(r"(?:\w+\.)+(?=\w)|`-?\d+|@\d+", "", typ)
    typ = re.sub(r"Unpack\[tuple\[Any, \.\.\.\]\]|\*tuple\[Any, \.\.\.\]", "...", typ)
    typ = re.sub(r"Unpack\[(\w+)\]", r"*\1", typ)
    return re.sub(r"NamedTensor\[(\w+)(?:, )?", r"\1[", typ)
