"""Recognise what a log puts before each line of one traceback, and so who printed each line.

The prefix of the first frame is the model. Times may change from line to line, and so may any word
that differs on the header's line. The other words must stay the same, which is what tells one rank,
pid or container from another when their lines are mixed.
"""

import dataclasses
import functools
import re
from collections import OrderedDict
from typing import Generic, NamedTuple, Protocol, TypeVar

from .lines import Line

MAX_PREFIX = 500
_TIME = (
    r"\d{4}-\d\d-\d\d|\d+(?:[:./]\d+)+(?:,\d+)?(?: [AP]M)?|\d{9,}|\d+(?=m?s\b)"
    r"|(?:[A-Z][a-z]{2} ){1,2} ?\d\d?(?= \d\d:)"
)
# A word, a number or an id. Letters that run into a time, as in "T09:00", are none of those.
_WORD = r"(?<![^\W_])[^\W_]+(?![^\W_]|[:./]\d)"
_TOKEN = re.compile(rf" *(?P<time>{_TIME})| *(?P<word>{_WORD})|\d+|[^\W\d_]+| +|.", re.DOTALL)
_ANY_WORD, _OWN_WORD = r" *[^\W_]+(?![^\W_])", r" *([^\W_]+)(?![^\W_])"
_ANY_NUMBER = r" *\d+(?!\d)"


def _any_time(number: int) -> str:
    """Match a time in one way only, since to try every way for each would take exponential time.

    Python 3.10 has no atomic groups, but nothing backtracks into a lookahead.
    """
    return rf" *(?=(?P<t{number}>{_TIME}))(?P=t{number})"


class Shape:
    """What the prefixes of all the writers to one log have in common."""

    def __init__(self, parts: tuple[str, ...], spaces: int) -> None:
        # Each space after the prefix is part of the traceback, but a blank line may have none.
        pattern = re.compile(f"{''.join(parts)}(?: {{{spaces}}}| *$)")
        self._match = pattern.match
        self._words = sorted({*range(1, pattern.groups + 1)} - {*pattern.groupindex.values()})
        self.size = len(parts), spaces

    def split(self, line: str) -> tuple[tuple[str, ...], str] | None:
        """Return the words that name the line's writer, and the rest of the line."""
        match = self._match(line, 0, 2 * MAX_PREFIX)
        return match and (tuple(map(match.group, self._words)), line[match.end() :])


class Prefix(NamedTuple):
    shape: Shape
    words: tuple[str, ...]

    def strip(self, line: str) -> str | None:
        """The rest of the line, or None if it has another prefix."""
        if self.words and self.words[-1] not in line:  # This is quicker, and often settles it.
            return None
        found = self.shape.split(line)
        return found[1] if found and found[0] == self.words else None


_shape_of = functools.lru_cache(maxsize=1024)(Shape)


@functools.lru_cache(maxsize=64)
def prefix_like(model: str, other: str | None = None, *, only_ids: bool = False) -> Prefix:
    """`other` is the same prefix on another line. With `only_ids`, a plain word cannot change."""
    text = model.rstrip(" ")
    tokens = list(_TOKEN.finditer(text))
    others = [] if other is None else list(_TOKEN.finditer(other.rstrip(" ")))
    if len(others) != len(tokens):
        others = tokens
    parts, words = [], []
    for number, (token, beside) in enumerate(zip(tokens, others, strict=True)):
        varies = token[0].lstrip(" ") != beside[0].lstrip(" ")
        varies &= not (only_ids and token[0].lstrip(" ").isalpha())
        if token["time"]:
            parts.append(_any_time(number))
        elif not token["word"]:
            parts.append(re.escape(token[0]))
        elif token.end() == len(model):  # It runs into the line's own first word.
            parts.append(_ANY_NUMBER if varies else re.escape(token[0]))
        else:
            parts.append(_ANY_WORD if varies else _OWN_WORD)
            words += [] if varies else [token["word"]]
    return Prefix(_shape_of(tuple(parts), len(model) - len(text)), tuple(words))


def suffix_like(model: str) -> re.Pattern[str]:
    """Return a pattern for the end of a line, in which only times, numbers and ids may change."""
    parts = []
    for number, token in enumerate(_TOKEN.finditer(model)):
        is_id = token["word"] and not token["word"].isalpha()
        parts.append(
            _any_time(number) if token["time"] else _ANY_WORD if is_id else re.escape(token[0])
        )
    return re.compile("".join(parts) + "$")


# SEVERAL PROCESSES AT ONCE
#
# Hand each line to its own traceback, where several processes are printing theirs at once.

# How many lines of others may come between two of one traceback, and how many more for each writer
# that is known to be waiting for its turn.
MAX_GAP, GAP_FOR_EACH = 1000, 50
# How many tracebacks may be mixed at once, and under how many shapes of prefix.
MAX_OPEN, MAX_SHAPES = 20_000, 128


@dataclasses.dataclass(slots=True)
class Pace:
    """How far a log has been read, and how long a writer to it may be silent."""

    now: int = 0
    gap: int = MAX_GAP
    # The line at which there were first too many writers, if there ever were.
    overflow: int | None = None

    def expect(self, writers: int) -> None:
        self.gap = max(self.gap, MAX_GAP + GAP_FOR_EACH * writers)


class _Open(Protocol):
    prefix: Prefix
    first: Line

    def feed(self, line: Line, text: str) -> bool:
        """`text` is without the prefix. False if the traceback ended before this line."""


T = TypeVar("T", bound=_Open)


class Writers(Generic[T]):
    """Holds what each writer is in the middle of. A line costs the same however many there are."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        # With the longest shape first, since a short one matches the lines of a longer one too.
        self._by_shape: dict[Shape, dict[tuple[str, ...], T]] = {}
        # The number of the last line of each, from the one that has been silent for longest.
        self._last: OrderedDict[T, int] = OrderedDict()
        self._in_order: OrderedDict[T, None] = OrderedDict()
        self.count = 0
        # None has been silent since before this line.
        self._oldest = 0

    def first_line(self) -> int | None:
        return next(iter(self._in_order)).first.number if self._in_order else None

    def add(self, item: T) -> list[T]:
        """Return those that had to make room for it."""
        shape, words = item.prefix
        same = self._by_shape.get(shape, {}).get(words)
        ended = [] if same is None else [self.remove(same)]
        if shape not in self._by_shape:
            shapes = sorted([*self._by_shape, shape], key=lambda each: each.size, reverse=True)
            self._by_shape = {each: self._by_shape.get(each, {}) for each in shapes}
        is_earliest = item.first.number < (self.first_line() or 0)
        self._by_shape[shape][words] = item
        self._last[item], self._in_order[item] = self._pace.now, None
        self._in_order.move_to_end(item, last=not is_earliest)
        self.count += 1
        while self.count > MAX_OPEN or len(self._by_shape) > MAX_SHAPES:
            self._pace.overflow = self._pace.overflow or self._pace.now
            ended.append(self.remove(next(iter(self._last))))
        return ended

    def remove(self, item: T) -> T:
        shape, words = item.prefix
        del self._by_shape[shape][words], self._last[item], self._in_order[item]
        if not self._by_shape[shape]:
            del self._by_shape[shape]
        self.count -= 1
        return item

    def remove_all(self) -> list[T]:
        return [self.remove(each) for each in list(self._in_order)]

    def remove_silent(self, number: int) -> list[T]:
        """Remove those that had printed nothing for too long, by the line of this number."""
        ended, since = [], number - self._pace.gap
        while self._last and self._last[oldest := next(iter(self._last))] < since:
            ended.append(self.remove(oldest))
        self._oldest = next(iter(self._last.values()), number)
        return ended

    def writing(self, text: str) -> list[tuple[T, str | None]]:
        """Return each whose prefix the line has, with the rest of the line.

        One that has no prefix but indentation comes in any case, with None if the line lacks that.
        """
        found = []
        for shape, items in self._by_shape.items():
            words, rest = shape.split(text) or ((), None)
            if (rest is not None or not shape.size[0]) and words in items:
                found.append((items[words], rest))
        return found

    def offer(self, line: Line, text: str, number: int) -> tuple[bool, list[T]]:
        """Return whether one of them took the line, and those that have ended.

        No line from above `number` is still to be offered.
        """
        ended = self.remove_silent(number) if number > self._pace.gap + self._oldest else []
        for item, rest in self.writing(text):
            if rest is not None and item.feed(line, rest):
                self._last[item] = self._pace.now
                self._last.move_to_end(item)
                return True, ended
            ended.append(self.remove(item))
        return False, ended
