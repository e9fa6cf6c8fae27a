"""Formulas written once in primitives, as functions from expressions to expressions.

The named operation that calls one makes it a single tape node, fused into few kernels when large.
"""
