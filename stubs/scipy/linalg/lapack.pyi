from typing import Any

from numpy.typing import DTypeLike

def get_lapack_funcs(names: str, *, dtype: DTypeLike) -> Any: ...
