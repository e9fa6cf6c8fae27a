"""`NamedTensor` and its `ops`. `dispatch` shows how an operation is written."""

# Whichever module is imported first needs the finished class.
from . import tensor as tensor
