"""Simplify, fuse, and generate code for the CPU or CUDA.

`pipeline` turns a graph into a program by running the `passes`. Their outcome, a schedule (`ir`),
goes to the device's `target`, which alone knows how to generate code. `eager` sends large
uncompiled operations the same way, as the `cost_model` advises.
"""
