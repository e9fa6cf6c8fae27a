"""Write docs/shape-bugs.md by checking and running each bug of shape_bugs.toml in each library.

    python tools/shape_bugs.py

It needs PyTorch and the `peers` extra. The right version of every program must pass both mypy and
the run, so a catch is always due to the slip.
"""

import importlib.metadata
import json
import re
import runpy
import subprocess
import sys
import tempfile
import tomllib
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "shape-bugs.md"
BEFORE, RUNNING, WARNED, NEVER = "before running", "at run time", "a warning", "never"
HARMLESS = "does no harm"

DIMS = """Batch Seq Key Head Heads Embed Hidden Vocab Out Height Width Channel Patch Pixel Row Col
Sample Centre Feature Class"""
OURS = """
from typing import TypeAlias, TypeVarTuple
import namedtensor as nt
from namedtensor import Dim, NamedTensor, Twin, checked, nn
Dims = TypeVarTuple("Dims")
T: TypeAlias = NamedTensor[nt.Float32, *Dims]
Ints: TypeAlias = NamedTensor[nt.Int64, *Dims]
nt.seed(0)
""" + "".join(f"class {name}(Dim): ...\n" for name in DIMS.split())
TORCH = """
from typing import Callable, TypeVar
import torch
import torch.nn.functional as F
from beartype import beartype
from jaxtyping import Bool, Float, Int, jaxtyped
from torch import Tensor, nn, randn
C = TypeVar("C", bound=Callable[..., object])
torch.manual_seed(0)
def checked(function: C) -> C:
    return %s
"""
XARRAY = """
from typing import Any
import numpy as np
import xarray as xr
np.random.seed(0)
def randn(**sizes: int) -> xr.DataArray:
    return xr.DataArray(np.random.randn(*sizes.values()), dims=list(sizes))
def softmax(x: Any, dim: str) -> Any:
    return np.exp(x) / np.exp(x).sum(dim)
"""


class Column(NamedTuple):
    """A set-up: which of a bug's programs it takes, and what comes before that."""

    title: str
    source: str
    preamble: str
    plugin: bool = False


COLUMNS = [
    Column("namedtensor", "ours", OURS, plugin=True),
    Column("without the plugin", "ours", OURS),
    Column("PyTorch", "torch", TORCH % "function"),
    Column("jaxtyping", "torch", TORCH % "jaxtyped(typechecker=beartype)(function)"),
    Column("xarray", "xarray", XARRAY),
]


def versions(code):
    """The right program and the wrong one."""
    return [re.sub(r"\{\{(.*?) \| (.*?)\}\}", rf"\{side}", code) for side in (1, 2)]


def refusals(paths, plugin):
    """What mypy says of each file that it refuses."""
    config = paths[0].with_name("mypy.ini")
    config.write_text("[mypy]\n" + "plugins = namedtensor.mypy_plugin\n" * plugin)
    cache = ROOT / ".mypy_cache" / f"shape-bugs-{plugin}"
    options = [f"--config-file={config}", f"--cache-dir={cache}", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", "--output=json", *options, *map(str, paths)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    reports = map(json.loads, filter(str.strip, done.stdout.splitlines()))
    return {Path(x["file"]).name: x["message"] for x in reports if x["severity"] == "error"}


def run(path):
    """A program's `out`, and whether it gave a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        out = runpy.run_path(str(path))["out"]
    return out, any(each.category is UserWarning for each in caught)


def same(right, wrong):
    """Whether two results agree. Where there are names, their order does not matter."""
    if hasattr(right, "dims"):
        if set(right.dims) != set(wrong.dims):
            return False
        wrong = (wrong.permute if hasattr(wrong, "permute") else wrong.transpose)(*right.dims)
    a, b = (np.array(x.tolist() if hasattr(x, "tolist") else x) for x in (right, wrong))
    return a.shape == b.shape and np.allclose(a, b, atol=1e-6)


def verdicts(column, bugs):
    """Where each bug is caught."""
    with tempfile.TemporaryDirectory() as folder:
        pairs = []
        for i, bug in enumerate(bugs):
            pairs.append([Path(folder, f"bug{i + 1}_{side}.py") for side in ("right", "wrong")])
            for path, code in zip(pairs[-1], versions(bug[column.source]), strict=True):
                path.write_text(column.preamble + code)
        refused = refusals([path for pair in pairs for path in pair], column.plugin)
        false_alarms = {name: words for name, words in refused.items() if "right" in name}
        assert not false_alarms, (column.title, false_alarms)
        return [verdict(right, wrong, wrong.name in refused) for right, wrong in pairs]


def verdict(right, wrong, is_refused):
    """Where one bug is caught."""
    expected, _ = run(right)
    if is_refused:
        return BEFORE
    try:
        found, warned = run(wrong)
    except (NameError, AttributeError, SyntaxError):
        raise  # A fault in the program, and no catch.
    except Exception:
        return RUNNING
    return HARMLESS if same(expected, found) else WARNED if warned else NEVER


def load():
    """The bugs."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["bug"]


def page(bugs, table):
    """The text of the page, from a list of verdicts for each column."""

    def row(*cells):
        return f"| {' | '.join(map(str, cells))} |"

    titles, rule = [column.title for column in COLUMNS], "|---" * (len(COLUMNS) + 1) + "|"
    counts = [Counter(column) for column in table]
    kinds = (BEFORE, RUNNING, WARNED, HARMLESS, NEVER)
    totals = [row(kind.capitalize(), *(count[kind] for count in counts)) for kind in kinds]
    rows = [
        row(f"{i}. {bug['title']}", *(f"**{x}**" if x == NEVER else x for x in found))
        for i, (bug, *found) in enumerate(zip(bugs, *table, strict=True), 1)
    ]
    packages = ("mypy", "torch", "jaxtyping", "beartype", "xarray")
    return TEMPLATE.format(
        count=len(bugs),
        totals="\n".join([row("Caught", *titles), rule, *totals]),
        rows="\n".join([row("Bug", *titles), rule, *rows]),
        releases=", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages),
    )


TEMPLATE = """\
# Shape bugs, and where each is caught

{count} slips, each checked with mypy and then run, in five set-ups. This page is written by
`python tools/shape_bugs.py` from the programs in [shape_bugs.toml](../tools/shape_bugs.toml).

{totals}

"Before running" means that mypy refuses the program. "Does no harm" means that the slip gives the
right answer anyway, because the library goes by name. "Never" means a wrong answer and no error.

{rows}

## What namedtensor misses

- **Sizes** are not in the type, so a wrong one is an error at run time (23).
- **A dim that is there, but is the wrong one**, passes if the result's type is unchanged (24, 25).
  The same goes for `cumsum`, `concat` or `flip` along the wrong dim, for the order of the dims in
  `flatten`, and for swapping two arguments of one type. Names only make these easier to see.

## How the comparison is made

- Every program has a right version, which must pass mypy and run, and a wrong one that differs at
  one place. A run that ends well is compared with the right version's result.
- The namedtensor programs annotate one function and decorate it with `@nt.checked`. The second
  column is the same program under plain mypy.
- The PyTorch programs annotate the same function with jaxtyping. The fourth column enforces that
  with beartype, and the third does not. xarray has no annotations for dims.
- xarray has no reshape, so there the slip of 6 to 9 is the nearest one: a forgotten `transpose`.
- The bugs were chosen for this page, and are no sample of real projects. Those whose title says so
  have two dims of one size, which hides them from any check of sizes.
- The programs are short. In a longer one, a result with the wrong dims or sizes may still fail
  further on, most of all in xarray, where the next use of a missing name is an error.

Releases: {releases}.
"""

if __name__ == "__main__":
    bugs = load()
    PAGE.write_text(page(bugs, [verdicts(column, bugs) for column in COLUMNS]))
