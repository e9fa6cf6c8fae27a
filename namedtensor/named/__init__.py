"""`NamedTensor` and its operations, one topic a file. `dispatch` shows how one is written."""

# Unpickling enters by a single topic, and needs the finished class.
