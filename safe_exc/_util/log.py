"""The ``safe_exc`` logger. Each error that we swallow goes to it at DEBUG."""

import contextvars
import sys
from types import TracebackType

from . import upcalls
from .signals import raise_if_from_a_signal

DEBUG = 10

# Preparing a record can swallow errors too, and a handler may pickle what it is given.
_is_logging = contextvars.ContextVar("safe_exc.logging", default=False)


def log_ignored(error: BaseException, depth: int = 1) -> None:
    """Put an error that is being ignored on the ``safe_exc`` logger, under the policies in force.

    The record names the function that is `depth` calls above this one. An error that a signal
    handler has raised, such as a time limit, is not ours to ignore, and is raised again.
    """
    raise_if_from_a_signal(error)
    # We never import it. A program that has not imported it cannot have turned it on.
    logging = sys.modules.get("logging")
    if logging is None or _is_logging.get():
        return
    try:
        logger = logging.getLogger("safe_exc")
        if logger.isEnabledFor(DEBUG):
            token = _is_logging.set(True)
            try:
                shown, name = upcalls.fit_for_log(error), type(error).__name__
                logger.debug("carried on after %s", name, exc_info=shown, stacklevel=depth + 1)
            finally:
                _is_logging.reset(token)
    except Exception as fault:
        # There is nowhere left to report this, and the user's failure must still be sent.
        raise_if_from_a_signal(fault)


class ignore_errors:
    """Like ``contextlib.suppress(Exception)``, but the error goes to the ``safe_exc`` logger."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, tb: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        log_ignored(error, 2)
        return True
