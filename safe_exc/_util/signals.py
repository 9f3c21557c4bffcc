"""Tell an error that a signal handler has raised from one that the code itself did.

A time limit is mostly a handler for SIGALRM that raises an ordinary ``Exception``. It can land in
any of our ``try`` blocks, and belongs to the program, so none of them may swallow it.
"""

import gc
import inspect
from itertools import pairwise
from types import FrameType

from .cpython import signal_handlers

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
    """Python calls a handler with the signal's number, and then the interrupted frame.

    We ask the collector for the frame's values, since ``f_locals`` would leave a copy on it.
    """
    values = gc.get_referents(frame)
    more = (each[-2:] for each in values if type(each) is tuple and len(each) >= 2)
    return any(type(one) is int and two is interrupted for one, two in (*pairwise(values), *more))
