"""Run other people's code without letting it cause a second failure."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
D = TypeVar("D")

MAX_REASON = 300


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


def or_else(default: D, func: Callable[..., T], *args: object) -> T | D:
    """The result of the call, or `default` if it raises."""
    try:
        return func(*args)
    except Exception:
        return default


def shorten(text: str, limit: int = MAX_REASON) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
