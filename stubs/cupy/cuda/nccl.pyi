NCCL_SUM: int
NCCL_UINT8: int

class NcclCommunicator:
    def __init__(self, ndev: int, commId: bytes, rank: int) -> None: ...

def get_unique_id() -> bytes: ...
