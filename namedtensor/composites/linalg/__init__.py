"""Linear algebra on stacks of Float32 or Float64 matrices, `[batch, rows, columns]`."""
