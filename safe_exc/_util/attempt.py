"""Run other people's code without letting it cause a second failure, and log what it raised."""

import contextvars
import gc
import inspect
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import FrameType, TracebackType
from typing import TypeVar

from . import upcalls
from .cpython import signal_handlers

T = TypeVar("T")
D = TypeVar("D")

MAX_REASON = 300
# A RecursionError after fewer calls than this means that the stack was nearly full already.
MIN_RUNAWAY = 100


class Caught:
    """An error that we caught and logged, as text. The error itself would keep frames alive."""

    __slots__ = ("kind", "reason")

    def __init__(self, error: BaseException) -> None:
        log_ignored(error, 3)
        self.kind = type(error)
        self.reason = or_else(self.kind.__name__, lambda: shorten(f"{self.kind.__name__}: {error}"))


def attempt(func: Callable[..., T], *args: object) -> T | Caught:
    """Return the result of the call, or why there is none."""
    try:
        return func(*args)
    except Exception as error:
        return Caught(error)


def attempt_with_room(func: Callable[..., T], *args: object) -> T | Caught:
    """Like `attempt`, but running out of stack or memory says nothing about `func`, and raises."""
    try:
        return func(*args)
    except Exception as error:
        calls = sum(1 for _ in traceback.walk_tb(error.__traceback__))
        if type(error) is MemoryError or (type(error) is RecursionError and calls < MIN_RUNAWAY):
            raise
        return Caught(error)


def or_else(default: D, func: Callable[..., T], *args: object) -> T | D:
    """Return the result of the call, or `default` if it raises."""
    try:
        return func(*args)
    except Exception as error:
        try:
            log_ignored(error, 2)
        except Exception as fault:
            if type(fault) not in NO_ROOM:  # Otherwise there is no room even for that call.
                raise
        return default


def tries_for(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(0.001)
        yield


def warn(text: str) -> None:
    # Where warnings are errors, raising would break an import or lose a failure. So we print it.
    if isinstance(attempt(warnings.warn, text, RuntimeWarning), Caught):
        or_else(None, warnings.showwarning, text, RuntimeWarning, "safe_exc", 0)


def shorten(text: str, limit: int = MAX_REASON) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


# THE LOGGER
#
# The ``safe_exc`` logger. Each error that we swallow goes to it at DEBUG.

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


# ERRORS FROM A SIGNAL HANDLER
#
# Tell an error that a signal handler has raised from one that the code itself did.
#
# A time limit is mostly a handler for SIGALRM that raises an ordinary ``Exception``. It can land in
# any of our ``try`` blocks, and belongs to the program, so none of them may swallow it.

# Not for an ``except`` clause: on a full stack, Python 3.15 cannot match against a tuple.
NO_ROOM = RecursionError, MemoryError


def raise_if_from_a_signal(error: BaseException) -> None:
    """Call it before you drop an error, even an ``OSError``: a ``TimeoutError`` is one."""
    try:
        is_from_a_signal = _has_a_handlers_frame(error)
    except Exception as fault:
        if type(fault) in NO_ROOM:  # The error is then most likely one of those too.
            return
        raise
    if is_from_a_signal:
        raise error


def _has_a_handlers_frame(error: BaseException) -> bool:
    tb = vars(BaseException)["__traceback__"].__get__(error)
    handlers: set[int] | None = None  # By id() of their code. Listing them asks about every signal.
    while tb is not None and tb.tb_next is not None:
        interrupted, tb = tb.tb_frame, tb.tb_next
        code = tb.tb_frame.f_code
        if code.co_argcount >= 2 or code.co_flags & inspect.CO_VARARGS:
            if handlers is None:
                handlers = {id(getattr(each, "__code__", None)) for each in signal_handlers()}
            # A handler may have removed itself, or deleted its arguments, but hardly both.
            if id(code) in handlers or _is_given(tb.tb_frame, interrupted):
                return True
    return False


def _is_given(frame: FrameType, interrupted: FrameType) -> bool:
    """Whether `frame` has the arguments of a signal handler.

    Python calls a handler with the signal's number, and then the interrupted frame.

    We ask the collector for the frame's values, since ``f_locals`` would leave a copy on it.
    """
    values = gc.get_referents(frame)
    more = (each[-2:] for each in values if type(each) is tuple and len(each) >= 2)
    return any(type(one) is int and two is interrupted for one, two in (*pairwise(values), *more))
