"""The operations, one topic a file. `rules` has a file of the same name for each."""
