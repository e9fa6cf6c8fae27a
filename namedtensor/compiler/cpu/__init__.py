"""The CPU target: explicit-vector LLVM IR, run on all cores by one native loop over a table.

Code is generic in sizes, strides and most constants, which it reads from the table, so a new size
costs a new schedule but no compilation.
"""
