"""Machine code is shared between processes through files, and unloaded when nothing uses it."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import namedtensor as nt
from namedtensor.compiler.cpu import llvm
from tests.compiler.cpu.test_thread_pool import output_of
from tests.dims import Batch, Embed, Hidden

NO_COMPILING = "from namedtensor.compiler.cpu import llvm; llvm.parsed = None"


def test_processes_share_code_and_survive_damage_to_it(tmp_path):
    def digest(before="", folder=tmp_path):
        return output_of("print(digest())", before, NAMEDTENSOR_CACHE=str(folder))

    with ThreadPoolExecutor() as racing:
        first, second = racing.map(digest, ["", ""])
    files = {path: path.read_bytes() for path in (tmp_path / "cpu").iterdir()}
    assert first == second == digest(NO_COMPILING)
    torn, emptied, swapped, other, *_ = files
    torn.write_bytes(files[torn][:-9])
    emptied.write_bytes(b"")
    swapped.write_bytes(files[other])
    assert digest() == first
    assert {path: path.read_bytes() for path in (tmp_path / "cpu").iterdir()} == files
    assert digest(folder=torn) == first  # No folder can be made there.


def test_only_code_that_nothing_uses_is_unloaded(monkeypatch):
    monkeypatch.setattr(llvm, "_MOST_UNUSED", 2)
    x, w = nt.randn(Batch(70), Embed(50)), nt.randn(Embed(50), Hidden(40))
    kept = nt.compile(lambda: (x @ w).tanh())
    expected = kept().numpy()
    gc.collect()
    loaded = len(llvm._jit().libraries)
    for names in [*itertools.permutations(["tanh", "sin", "cos"])] * 2:
        y = nt.compile(lambda a, b, c: getattr(getattr(getattr(x, a)(), b)(), c)())(*names)
        a, b, c = (getattr(np, name) for name in names)
        np.testing.assert_allclose(y.numpy(), c(b(a(x.numpy()))), atol=1e-5)
        gc.collect(1)
        assert len(llvm._jit().libraries) <= loaded + 3
        np.testing.assert_array_equal(kept().numpy(), expected)
