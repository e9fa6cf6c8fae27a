"""The one choice between speed and accuracy that is left to the user."""

tf32 = False


def allow_tf32(allowed: bool = True) -> None:
    """Let a GPU round the Float32 operands of matrix products and convolutions to 11 bits.

    That is several times faster, and is off until asked for. It holds for the whole process, from
    the next operation or compiled step that runs.

    >>> nt.allow_tf32(False)
    """
    global tf32
    if not isinstance(allowed, bool):
        raise TypeError(f"allow_tf32() takes True or False, not {allowed!r}.")
    tf32 = allowed
