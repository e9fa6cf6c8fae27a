"""The positional core. It knows nothing of names.

An operation is written once, on symbolic expressions (`ir`, `primitives`). Calling it on
placeholders gives a `Graph`, and a graph with an engine is a `Function`, which is cached and
then run on arrays as one step. Its VJP is another function, derived from the graph (`autograd`).
Tensors are `Variable`s: a value that never changes, and an edge into the tape. A thread's `mode`
may send functions to a tracer instead.
"""
