"""Large uncompiled operations use generated kernels, and memory from a pool."""

import subprocess
import sys

import numpy as np

import namedtensor as nt
from namedtensor.backends import backend_for, pool
from namedtensor.compiler.cpu import machine
from tests.dims import Batch, Embed, Hidden


def test_small_operations_never_load_llvm():
    script = """
import sys, namedtensor as nt
from tests.dims import Batch, Embed
nt.randn(Batch(8), Embed(16), requires_grad=True).softmax(Embed).sum().backward()
assert "llvmlite" not in sys.modules
nt.ones(Batch(800), Embed(160)).softmax(Embed)
assert "llvmlite" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_sizes_need_no_new_code():
    w = nt.randn(Embed(64), Hidden(96))

    def run(rows):
        for count in rows:
            (nt.ones(Batch(count), Embed(64)) @ w).gelu().softmax(Hidden).mean(Batch)
        return len(machine._jit().addresses)

    assert run(range(2000, 2012)) == run(range(2012, 2100, 7))


def test_a_pooled_array_is_owned_only_while_nothing_else_shows_it():
    owns = backend_for("cpu").owns
    array = pool.allocator((300, 100), np.dtype("f4"), (400, 4))()
    assert owns(array)
    view = array.reshape(100, 300)
    assert not owns(view)
    del array
    assert owns(view)
    assert not owns(view[:50]) and not owns(backend_for("cpu").borrow(view))


def test_memory_is_reused_only_when_its_last_view_is_gone():
    allocate = pool.allocator((1 << 16,), np.dtype("f4"), (4,))
    row = allocate()[:10]
    address = row.ctypes.data
    assert address % 64 == 0 and allocate().ctypes.data != address
    del row
    assert allocate().ctypes.data == address


def test_the_pool_stays_near_what_was_in_use(monkeypatch):
    monkeypatch.setattr(pool, "_POOL", own := pool._Pool())
    for size in range(1 << 16, 1 << 22, 1 << 15):
        pool.allocator((size,), np.dtype("u1"), (1,))()
    assert own.leased_bytes == 0 and 0 < own.idle_bytes <= 2 << 22


def test_a_small_scatter_adds_a_vector_along_each_row_of_its_index():
    base, index = np.zeros(3, "f4"), np.array([[0, 1], [2, 0]])
    # A read past the end of the values would find the larger numbers.
    backend_for("cpu").scatter(base, (index,), np.array([1, 2, 100, 200], "f4")[:2], add=True)
    assert base.tolist() == [3, 2, 1]
