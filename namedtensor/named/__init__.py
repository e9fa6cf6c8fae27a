"""`NamedTensor` and its operations, one topic a file. `dispatch` shows how one is written."""
