"""The compiler's target for NVIDIA GPUs.

`target` makes the choices that shape a schedule. `planning` turns each of its steps into launches
of generated kernels (`kernels`, `scatters`), or leaves it to a library (`products`, `networks`).
None of that needs a GPU. `running` then launches them one by one, and `replaying` as one graph.

Sizes, strides and most constants are arguments of a kernel, so a new size seldom needs a new one.
"""
