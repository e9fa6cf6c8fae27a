"""The plugin's error codes, and reporting what must not steer mypy's inference."""

from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.nodes import Context


def _code(name: str, description: str, default_enabled: bool = True) -> ErrorCode:
    return ErrorCode(name, description, "namedtensor", default_enabled)


NAMED_DIMS = _code("named-dims", "Check the names of a tensor's dims")
NAMED_DTYPE = _code("named-dtype", "Check a tensor's dtype")
NAMED_UNKNOWN = _code("named-unknown", "Report where dims or a dtype become unknown", False)
NAMED_PRECISION = _code("named-precision", "Report narrow floats in wider results", False)
NAMED_SCALAR = _code("named-scalar", "Report a tensor with dims that is used as a number", False)
STRICT = (NAMED_UNKNOWN, NAMED_PRECISION, NAMED_SCALAR)


def is_wanted(checker: TypeChecker, code: ErrorCode) -> bool:
    """Whether a code of `STRICT` is on here. The library's own insides are generic by design."""
    return (
        code in checker.options.enabled_error_codes
        and checker.path not in checker.errors.ignored_files
        and not checker.tree.fullname.startswith("namedtensor.")
    )


def remark(checker: TypeChecker, message: str, context: Context, code: ErrorCode) -> None:
    """Report an error unseen by mypy's trials, which would go on to another overload."""
    watchers, checker.errors._watchers = checker.errors._watchers, []
    try:
        checker.msg.fail(message, context, code=code)
    finally:
        checker.errors._watchers = watchers
