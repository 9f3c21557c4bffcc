"""Run other people's code without letting it cause a second failure."""

import traceback
import warnings
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
D = TypeVar("D")

MAX_REASON = 300
# A RecursionError after fewer calls than this means that the stack was nearly full already.
MIN_RUNAWAY = 100


class Caught:
    """An error that we caught, as text. Holding the error itself would keep its frames alive."""

    __slots__ = ("kind", "reason")

    def __init__(self, error: BaseException) -> None:
        self.kind = type(error)
        try:
            self.reason = shorten(f"{self.kind.__name__}: {error}")
        except Exception:
            self.reason = self.kind.__name__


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
    except Exception:
        return default


def warn(text: str) -> None:
    # Where warnings are errors, raising would break an import or lose a failure.
    or_else(None, warnings.warn, text, RuntimeWarning)


def shorten(text: str, limit: int = MAX_REASON) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
