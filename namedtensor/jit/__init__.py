"""The front of `nt.compile`: note a body's operations, then run them as one cached program."""
