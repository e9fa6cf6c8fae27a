"""What the plugin adds to mypy's time, beside plain mypy on the same files.

    python benchmarks/checking.py

The dense program is nothing but tensor operations. The ordinary one imports the library and has a
few, so it shows the plugin's fixed cost. Each figure is the least time of interleaved runs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 5
HEADER = """\
import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor
class Batch(Dim): ...
class Seq(Dim): ...
class Key(Dim): ...
class Embed(Dim): ...
class Hidden(Dim): ...
"""
TEN_OPERATIONS = """\
def block_{number}(x: NamedTensor[Float32, Batch, Seq, Embed]) -> NamedTensor[Float32, Batch]:
    w = nt.randn(Embed(8), Hidden(8))
    h = (x @ w).relu()
    scores = h @ h.rename(Seq, Key).swap_dims(Key, Hidden)
    return (scores * 0.5).softmax(Key)[Seq, 0].mean(Key)
"""
CONFIGS = {"plain": "[mypy]\n", "plugin": "[mypy]\nplugins = namedtensor.mypy_plugin\n"}


def seconds(folder, name):
    command = ["mypy", f"--config-file={name}.ini", f"--cache-dir={name}", "model.py"]
    # As for an installed package, the library's own lines are not reported.
    command.append("--follow-imports=silent")
    # An installed package has its bytecode, whatever this shell's settings are.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *command],
        cwd=folder,
        env=os.environ | bytecode,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start


def measure(folder, blocks):
    source = HEADER + "".join(TEN_OPERATIONS.format(number=n) for n in range(blocks))
    best = {}
    for _ in range(REPEATS):
        for name, config in CONFIGS.items():
            (folder / f"{name}.ini").write_text(config)
            shutil.rmtree(folder / name, ignore_errors=True)
            for state, text in (
                ("cold", source),
                ("edited", source + "_ = 0\n"),
                ("unchanged", ""),
            ):
                if text:
                    (folder / "model.py").write_text(text)
                best[state, name] = min(best.get((state, name), 1e9), seconds(folder, name))
    return best


if __name__ == "__main__":
    print(f"{'program':24}{'cache':12}{'plain':>8}{'plugin':>9}{'added':>8}")
    for label, blocks in (("dense, 5,000 operations", 500), ("ordinary, 100", 10)):
        with tempfile.TemporaryDirectory() as folder:
            best = measure(Path(folder), blocks)
        for state in ("cold", "edited", "unchanged"):
            plain, plugin = best[state, "plain"], best[state, "plugin"]
            print(f"{label:24}{state:12}{plain:7.2f}s{plugin:8.2f}s{plugin / plain - 1:+8.0%}")
