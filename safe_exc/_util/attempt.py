"""Run other people's code without letting it cause a second failure."""

import traceback
import warnings
from collections.abc import Callable
from typing import TypeVar

from .log import log_ignored
from .signals import NO_ROOM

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
    """The result of the call, or why there is none."""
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
    """The result of the call, or `default` if it raises."""
    try:
        return func(*args)
    except Exception as error:
        try:
            log_ignored(error, 2)
        except Exception as fault:
            if type(fault) not in NO_ROOM:  # Otherwise there is no room even for that call.
                raise
        return default


def warn(text: str) -> None:
    # Where warnings are errors, raising would break an import or lose a failure. So we print it.
    if isinstance(attempt(warnings.warn, text, RuntimeWarning), Caught):
        or_else(None, warnings.showwarning, text, RuntimeWarning, "safe_exc", 0)


def shorten(text: str, limit: int = MAX_REASON) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
