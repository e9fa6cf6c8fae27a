"""The compiler's own IR: scalar terms, indices, and the schedule that a target builds."""
