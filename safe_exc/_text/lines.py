"""One line of a log: its text, its prefix, and the process that printed it."""

import dataclasses
import functools
import re
import unicodedata
from typing import Protocol, TypeVar


@dataclasses.dataclass(slots=True)
class Line:
    number: int
    text: str
    # Whether it has become part of a failure.
    is_used: bool = False


def lines_of(text: str) -> list[str]:
    text = text.removeprefix("\ufeff")
    lines = text.removesuffix("\n").split("\n") if "\n" in text else text.split("\r")
    return [line.rstrip("\r") for line in lines] if "\r" in text else lines


def with_plain_spaces(text: str) -> str:
    """Terminals pad lines, and web pages change spaces."""
    return text.replace("\xa0", " ").rstrip(" \t")


def width_of(text: str) -> int:
    """On a terminal, where a wide character takes two columns."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


def indent_of(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


# PREFIXES
#
# Recognise what a log puts before each line of one traceback, whatever that is.
#
# The prefix of the first frame is the model. Times may change from line to line, and so may any
# word or number that differs on the header's line. The rest must stay the same, which is what tells
# one rank, pid or container from another when their lines are mixed.

MAX_PREFIX = 500
_TIME = (
    r"\d{4}-\d\d-\d\d|\d+(?:[:./]\d+)+(?:,\d+)?(?: [AP]M)?|\d{9,}|\d+(?=m?s\b)"
    r"|(?:[A-Z][a-z]{2} ){1,2} ?\d\d?(?= \d\d:)"
)
_ID = r"\b(?=[a-f]{0,30}\d)[\da-f]{6,64}\b"
_TOKEN = re.compile(rf" *({_TIME})| *({_ID}|\d+|[^\W\d]+)|.", re.DOTALL)
_ANY_TIME, _ANY_NUMBER, _ANY_WORD = rf" *(?:{_TIME})", r" *[\da-f]+", r" *[^\W\d]+"


class Prefix:
    def __init__(self, parts: tuple[str, ...], spaces: int) -> None:
        # Each space after the prefix is part of the traceback, but a blank line may have none.
        self._pattern = re.compile(f"{''.join(parts)}(?: {{{spaces}}}| *$)")
        self.is_blank = not parts
        self.size = len(parts), spaces

    def strip(self, line: str) -> str | None:
        """The rest of the line, or None if it has another prefix."""
        match = self._pattern.match(line)
        return None if match is None else line[match.end() :]


_cached = functools.lru_cache(maxsize=1024)(Prefix)


def prefix_like(model: str, other: str | None = None) -> Prefix:
    """`other` is the same prefix on another line."""
    text = model.rstrip(" ")
    tokens = list(_TOKEN.finditer(text))
    others = [] if other is None else list(_TOKEN.finditer(other.rstrip(" ")))
    if len(others) != len(tokens):
        others = tokens
    return _cached(tuple(map(_part, tokens, others)), len(model) - len(text))


def _part(token: re.Match[str], other: re.Match[str]) -> str:
    if token[1]:
        return _ANY_TIME
    if token[0] == other[0] or not token[2]:
        return re.escape(token[0])
    return _ANY_WORD if token[2].isalpha() else _ANY_NUMBER


# SEVERAL PROCESSES AT ONCE
#
# Hand each line to its own traceback, where several processes are printing theirs at once.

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
