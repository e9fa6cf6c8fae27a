"""The positional core. It knows nothing of names.

An operation is written once, on symbolic expressions (`expr`, `primitives`). Calling it on
placeholders gives a `Graph`, and a graph with an engine is a `Function`, which is cached and
then run on arrays as one step. Its backward pass is another function, derived from the graph
(`reverse`, `vjp`). Tensors are `Variable`s: a value that never changes, and an edge into
the `tape`, which `backward` walks. A thread's `mode` may send functions to a tracer instead.
"""
