"""Hand each line to its own traceback, where several processes are printing theirs at once."""

from typing import Protocol, TypeVar

from .lines import Line
from .prefixes import Prefix

# How many lines of other processes may come between two of one traceback.
MAX_GAP = 1000
# How many tracebacks may be mixed at once.
MAX_OPEN = 128


class _Open(Protocol):
    prefix: Prefix
    # The number of the last line that it was given.
    last: int

    def feed(self, line: Line, text: str) -> bool:
        """`text` is without the prefix. False if the traceback ended before this line."""


T = TypeVar("T", bound=_Open)


def offer(tracebacks: list[T], line: Line, text: str) -> tuple[bool, list[T]]:
    """Whether one of them took the line, and those that have ended. Those leave the list."""
    ended: list[T] = []
    for each in tracebacks.copy():
        rest = each.prefix.strip(text)
        if rest is not None and each.feed(line, rest):
            return True, ended
        if rest is not None or each.prefix.is_blank or line.number - each.last > MAX_GAP:
            tracebacks.remove(each)
            ended.append(each)
    return False, ended
