"""Keep count of the lines that look like a traceback, and gave no failure."""

import dataclasses
import re
from collections import deque

from .lines import Line

MAX_NAMED = 5
# Lines that are further apart than this belong to different tracebacks.
_SAME_PLACE = 10
_MAX_WATCHED = 1000
_LOOKS_LIKE_ONE = re.compile(
    r"Traceback \(most recent call|\(most recent call first\)|File \\{0,8}(?:\"|&quot;)[^\"]{0,500}"
    r"\"?, line \d{1,9},? in\b|E   (?<!\wE   ) {0,80}[\w.]{0,200}(?:Error|Exception)\b|❱ +\d"
)


def looks_like_a_traceback(line: str) -> bool:
    is_near = "recent call" in line or ", line " in line or "E   " in line or "❱" in line
    # ``logging`` prints a stack so when it is asked to, and that is no failure.
    return (
        is_near
        and "Stack (most recent call last" not in line
        and bool(_LOOKS_LIKE_ONE.search(line))
    )


@dataclasses.dataclass(slots=True)
class Places:
    """A count of places in a log. It takes no more memory for a million than for ten."""

    count: int = 0
    # The numbers of the first few lines.
    named: list[int] = dataclasses.field(default_factory=list)

    def add(self, number: int) -> None:
        self.count += number not in self.named
        self.named = sorted({*self.named, number})[:MAX_NAMED]


class Unread:
    def __init__(self) -> None:
        self.lines, self.places = 0, Places()
        self._watched: deque[Line] = deque()
        self._last = -_SAME_PLACE

    def watch(self, line: Line) -> None:
        if looks_like_a_traceback(line.text):
            self._watched.append(line)

    def is_crowded(self) -> bool:
        """Whether it is time to `settle`, to free some memory."""
        return len(self._watched) > _MAX_WATCHED

    def add(self, number: int, lines: int = 1) -> None:
        self.lines += lines
        if abs(number - self._last) > _SAME_PLACE:
            self.places.add(number)
        self._last = number + lines - 1

    def settle(self, before: int) -> None:
        """No line above this number can still become part of a failure."""
        while self._watched and self._watched[0].number < before:
            if not (line := self._watched.popleft()).is_used:
                self.add(line.number)
