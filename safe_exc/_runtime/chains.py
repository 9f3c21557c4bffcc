"""Keep a failure's chain from a library that changes it, as ``raise error from None`` does."""

from .._model.metadata import attach_tags, tags_of
from .._model.native import chain_links, link
from .._util.errors import require_exception


def keep_chain(exc: BaseException) -> None:
    """Remember the cause and context of `exc`, for `restore_chain`. Only the first call counts."""
    require_exception(exc, "keep_chain")
    tags = attach_tags(exc)
    tags.kept_chain = tags.kept_chain or chain_links(exc)


def restore_chain(exc: BaseException) -> None:
    """Give `exc` the chain that `keep_chain` remembered, if it was called."""
    require_exception(exc, "restore_chain")
    tags = tags_of(exc)
    if tags.kept_chain is not None:
        link(exc, *tags.kept_chain)
        tags.kept_chain = None
