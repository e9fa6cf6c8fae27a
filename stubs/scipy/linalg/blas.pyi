from typing import Any

from numpy.typing import DTypeLike

def get_blas_funcs(names: str, *, dtype: DTypeLike) -> Any: ...
