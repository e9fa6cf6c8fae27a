"""The errors that namedtensor raises. Each says the call, what it found and the way out."""


class NamedTensorError(Exception):
    """The base of every error about a tensor's names, sizes, dtype, device or gradient."""


class DimError(NamedTensorError):
    """The dimension names do not fit the operation."""


class SizeError(NamedTensorError):
    """The names fit, but the sizes do not."""


class DeclarationError(DimError, SizeError):
    """A dim would have another size than the one that it declares, which names alone may show."""


class DTypeError(NamedTensorError):
    """The operation is not defined for this dtype, or this pair of dtypes."""


class DeviceError(NamedTensorError):
    """A device is unknown or unavailable, or the operands are on different devices."""


class LinAlgError(NamedTensorError):
    """A matrix is singular, or is not symmetric or positive definite where it must be."""


class GradientError(NamedTensorError):
    """A gradient was asked for that cannot be computed."""


class AnomalyError(NamedTensorError):
    """An operation made a NaN inside `nt.detect_anomaly()`."""


class FrozenError(NamedTensorError):
    """A function compiled with `frozen=True` did something that a replay could not repeat."""


class DryRunError(NamedTensorError):
    """Values were needed in `nt.dry_run()`, or of a tensor that was made there and has none."""


class WriteError(NamedTensorError):
    """A write was refused because it would be lost, or would corrupt a gradient."""


class CheckpointError(NamedTensorError):
    """Saved state cannot be read, or does not fit what it is to be loaded into."""
