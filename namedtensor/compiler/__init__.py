"""Record, simplify, fuse, emit for the CPU or CUDA, and replay.

`recording` turns a Python function into graphs, and `lowering` turns a graph into a program.
It runs `simplify`, cuts the graph into `stages` around what cannot be compiled, and gives each to
`scheduling`: `translation` into kernels of `terms`, then `fusion`, `splitting` and `memory`.
The outcome (`steps`) goes to the device's `target`, which alone knows how to generate code.
`eager` sends large uncompiled operations the same way.
"""
