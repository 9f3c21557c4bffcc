"""Keep a failure's chain from a library that changes it, as ``raise error from None`` does."""

from .._model.native import cause_of, context_of, link, suppresses
from .._util.errors import require_exception

_KEPT = "__safe_exc_chain__"


def keep_chain(exc: BaseException) -> None:
    """Remember the cause and context of `exc`, for `restore_chain`. Only the first call counts."""
    require_exception(exc, "keep_chain")
    vars(exc).setdefault(_KEPT, [cause_of(exc), context_of(exc), suppresses(exc)])


def restore_chain(exc: BaseException) -> None:
    """Give `exc` the chain that `keep_chain` remembered, if it was called."""
    require_exception(exc, "restore_chain")
    if (kept := vars(exc).pop(_KEPT, None)) is not None:
        link(exc, *kept)
