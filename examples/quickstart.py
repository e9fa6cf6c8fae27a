"""Watch mypy reject a model with a shape bug, then check the corrected model and train it."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = Path(__file__).with_name("digits.py")

# Height and Width both have size 8, so no check of sizes would notice this scrambling.
RIGHT = "self.read(images)"
WRONG = "self.read(images.reshape(Sample, Width, Height))"


def run(*arguments: str | Path, cwd: str | None = None) -> int:
    """Run Python with these arguments, and give its exit status."""
    return subprocess.run([sys.executable, *arguments], cwd=cwd, check=False).returncode


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    # scikit-learn and tqdm come without types.
    check = ("-m", "namedtensor", "check", "--pretty", "--ignore-missing-imports", MODEL.name)

    with tempfile.TemporaryDirectory() as folder:
        source, copy = MODEL.read_text(), Path(folder, MODEL.name)
        print(f"1. Checking {MODEL.name} with a planted bug\n", flush=True)
        copy.write_text(source.replace(RIGHT, WRONG))
        if run(*check, cwd=folder) != 1:
            return "mypy should have rejected the bug."
        print(f"\n2. Checking {MODEL.name} as it is\n", flush=True)
        copy.write_text(source)
        if run(*check, cwd=folder) != 0:
            return "mypy should have accepted the model."
    print(f"\n3. Training it on {device}\n", flush=True)
    return run(MODEL, "--device", device)


if __name__ == "__main__":
    sys.exit(main())
