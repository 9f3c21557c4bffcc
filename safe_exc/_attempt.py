"""Run other people's code without letting it cause a second failure."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")
    D = TypeVar("D")

MAX_TEXT = 300


class Failure:
    """What went wrong, as text: holding the error itself would keep its frames alive."""

    __slots__ = ("kind", "reason")

    def __init__(self, error: BaseException) -> None:
        self.kind = type(error)
        try:
            self.reason = shorten(f"{self.kind.__name__}: {error}")
        except Exception:
            self.reason = self.kind.__name__


def attempt(func: Callable[..., T], *args: object) -> T | Failure:
    try:
        return func(*args)
    except Exception as error:
        return Failure(error)


def or_else(default: D, func: Callable[..., T], *args: object) -> T | D:
    try:
        return func(*args)
    except Exception:
        return default


def shorten(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def message_of(exc: object) -> str | None:
    """``str(exc)`` as an exact ``str``, or None when that raises."""
    text = or_else(None, str, exc)
    return text if text is None else str.__str__(text)


def is_printable(exc: object) -> bool:
    """``traceback`` survives a broken ``__str__``, but not a failing lookup or truth test."""
    outcomes = attempt(getattr, exc, "__notes__", None), attempt(bool, exc)
    return Failure not in map(type, outcomes)


def repr_of(value: object) -> str:
    text = attempt(repr, value)
    if isinstance(text, Failure):
        return f"<repr raised {text.kind.__name__}>"
    return shorten(str.__str__(text))


def name_of(cls: type) -> str:
    module = getattr(cls, "__module__", "builtins")
    return cls.__qualname__ if module == "builtins" else f"{module}.{cls.__qualname__}"
