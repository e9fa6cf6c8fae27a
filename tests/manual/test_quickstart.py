"""The README's main job, and the installed package."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from examples import digits

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_digits_model_learns(device):
    assert digits.train(device) >= 0.96


@pytest.mark.slow
def test_the_quick_start_runs_from_a_built_wheel(tmp_path, device, monkeypatch):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", ROOT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path) in run(sys.executable, "-c", "import namedtensor; print(namedtensor)")
    assert (tmp_path / "site/namedtensor/py.typed").exists()
    output = run(sys.executable, ROOT / "examples/quickstart.py", "--device", device)
    assert re.search(
        r"(?s)reshape would scramble.*\[named-dims\].*Success.*accuracy: 9[6-9]", output
    )
