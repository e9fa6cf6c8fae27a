"""Sizes as symbols: run a planner once, and have its result for a whole class of sizes.

The planner is ordinary code. It is given `Symbol`s, which act as the numbers that they stand for
and note a guard wherever it looks at one. So for all sizes that pass the guards it would have gone
the same way, and what it returns for them follows from arithmetic alone.
"""
