"""`namedtensor dry-run`."""

import subprocess
import sys

import pytest

from namedtensor import cli

TRAINING = """\
import json, math, sys
import namedtensor as nt
from namedtensor import nn, optim
from namedtensor.names import Batch, Embed, Hidden
model = nn.Linear(Embed(100_000), Hidden(100_000))
optimizer = optim.Adam(model.parameters(), lr=0.5)
loss = model(nt.randn(Batch(8), Embed(100_000))).mean()
loss.backward()
optimizer.step()
"""
MISTAKE = "model(nt.randn(Embed(3)))"
CHECKED = "operations, with a backward pass and an optimizer step."


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, *options, arguments=()):
        (tmp_path / "train.py").write_text(source)
        before = list(sys.argv), list(sys.path)
        status = cli.main(["dry-run", *options, "train.py", *arguments])
        assert (sys.argv, sys.path) == before
        return status, *capsys.readouterr()

    return run


def test_a_script_gets_its_arguments_and_its_neighbours(run, tmp_path):
    (tmp_path / "neighbour_of_train.py").write_text("")
    source = TRAINING + "import neighbour_of_train\nprint(__name__, sys.argv[1:])\nsys.exit()"
    status, out, _ = run(source, arguments=["--steps", "3", "--keep-going", "-h"])
    assert status == 0 and "__main__ ['--steps', '3', '--keep-going', '-h']" in out
    assert "train.py: ran to its end" in out and CHECKED in out


def test_it_stops_at_the_first_read(run):
    status, out, _ = run(TRAINING + f"print(loss.item())\n{MISTAKE}")
    assert status == 0 and out.startswith("train.py:10: stopped at the first read of a value")
    assert out.endswith(f"{CHECKED}\n    print(loss.item())\n")


def test_it_says_what_it_did_not_reach(run):
    source = TRAINING.replace("loss.backward()", "optim.Warmup(optimizer, 5).step()")
    assert "no backward pass and no optimizer step" in run(source)[1]


def test_a_mistake_shows_only_the_users_frames(run):
    status, out, err = run(TRAINING + f"def evaluate():\n    {MISTAKE}\nevaluate()")
    assert status == 1 and out.startswith("train.py:11: failed after")
    assert err.count("  File ") == err.count('File "train.py"') == 2
    assert "SizeError: Linear(): the input has [Embed(3)]" in err


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("def (", 1, "SyntaxError"),
        ("import sys; sys.exit('no data')", 1, "exited with 'no data'"),
        ("raise KeyboardInterrupt", 130, "train.py:1: interrupted"),
    ],
)
def test_other_endings(run, source, status, words):
    found, out, err = run(source)
    assert found == status and words in out + err


def test_a_missing_file_or_an_unknown_option(run, capsys):
    assert cli.main(["dry-run", "missing.py"]) == 2
    assert "no such file" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        run("", "--strict")


def test_keep_going_finds_a_mistake_behind_the_logging(run):
    logging = """\
total = sum([loss.item(), 2 * loss.item()]) / 2
print(f"{loss:.3f} {round(total, 2)} {optimizer.lr} {nt.arange(Batch(3)).tolist()}")
"""
    status, out, _ = run(TRAINING + logging + MISTAKE, "--keep-going")
    assert status == 1 and out.startswith("? ? 0.5 [0, 1, 2]\ntrain.py:12: failed")


@pytest.mark.parametrize(
    "use",
    [
        *("loss.item() < 1", "bool(loss)", "float(loss)", "math.exp(loss.item())"),
        *("json.dumps(loss.item())", "loss * loss.item()", "loss.item() * loss", "loss.tolist()"),
        *("nt.full(loss.item())", "nt.tensor([loss.item()], Batch)", "loss.item().is_integer()"),
        *("optimizer.lr = loss.item()", "nt.save('model', model)", "range(loss.item())"),
    ],
)
def test_keep_going_makes_up_no_value(run, use, tmp_path):
    status, out, err = run(TRAINING + f"{use}\n{MISTAKE}", "--keep-going")
    assert status == 0 and out.startswith("train.py:10: stopped where a value is needed"), err
    assert not (tmp_path / "model").exists()


def test_the_command_ends_as_a_script_does(tmp_path):
    (tmp_path / "train.py").write_text("import atexit\natexit.register(print, 'tidied')")
    command = [sys.executable, "-m", "namedtensor", "dry-run", "train.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).endswith("tidied\n")
