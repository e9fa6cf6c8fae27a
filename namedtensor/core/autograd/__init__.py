"""Reverse-mode differentiation: the VJP of a graph, the tape, and walking it backwards."""
