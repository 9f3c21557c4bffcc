"""Keep a failure's chain from a library that changes it, as ``raise error from None`` does."""

from .._model.metadata import attach_marks, marks_of
from .._model.native import chain_links, link
from .._util.errors import require_exception


def keep_chain(exc: BaseException) -> None:
    """Remember the cause and context of `exc`, for `restore_chain`. Only the first call counts."""
    require_exception(exc, "keep_chain")
    marks = attach_marks(exc)
    marks.kept_chain = marks.kept_chain or chain_links(exc)


def restore_chain(exc: BaseException) -> None:
    """Give `exc` the chain that `keep_chain` remembered, if it was called."""
    require_exception(exc, "restore_chain")
    marks = marks_of(exc)
    if marks.kept_chain is not None:
        link(exc, *marks.kept_chain)
        marks.kept_chain = None
