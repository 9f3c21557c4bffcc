"""Gather what another tool printed, and have its reader rewrite that as Python would print it.

So prefixes, chains, groups and the ends of messages are dealt with once, for every tool.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .grammar import parse
from .lines import Line, with_plain_spaces
from .patterns import is_escaped
from .prefixes import MAX_PREFIX, Pace, Writers, prefix_like
from .printed import Printed
from .printers import PRINTERS
from .printers.printer import LOOK_BACK, Printer, under

MAX_LINES = 100_000
_CLUES = [(clue, printer) for printer in PRINTERS for clue in printer.clues]


class Whole(NamedTuple):
    """A translation that is one failure from start to end, and so needs no scanning."""

    first: Line
    prefix: str
    # None if the lines say nothing about an exception after all.
    printed: Printed | None
    length: int


class _Gathering:
    """`model` is the prefix of the first line, and `above` the log's lines before it."""

    def __init__(
        self, printer: Printer, model: str, above: Iterable[str], line: Line, text: str
    ) -> None:
        self.printer, self.model, self.prefix = printer, model, prefix_like(model)
        self.above = under(model, above)
        self.first, self.lines, self.texts = line, [line], [text]

    def feed(self, line: Line, text: str) -> bool:
        if len(self.texts) >= MAX_LINES or not self.printer.holds(self.texts, text):
            return False
        self.lines.append(line)
        self.texts.append(text)
        return True

    def finish(self) -> Iterator[Line | Whole]:
        translation = list(self.printer.translate(self.above, self.texts))
        if not translation:
            yield from self.lines
            return
        for line in self.lines:
            line.is_used = True
        first, texts = self.first, [each for each in translation if isinstance(each, str)]
        if not texts:
            found = (each for each in translation if isinstance(each, Printed))
            yield from (Whole(first, self.model, each, len(self.lines)) for each in found)
        elif self.printer.is_whole:
            yield Whole(first, self.model, parse(texts), len(texts))
        else:
            # Padding stays, so that the scanner knows to take it off the lines that follow.
            padding = " " * first.text.endswith((" ", "\t"))
            yield from (Line(first.number, self.model + text + padding) for text in texts)


class Translator:
    """Give it each line of a log. It gives back most as they are, and the rest translated."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._recent: deque[str] = deque(maxlen=LOOK_BACK)
        self._open: Writers[_Gathering] = Writers(pace)
        # The last line at which another tool's traceback started.
        self.last_start: Line | None = None

    def first_open_line(self) -> int | None:
        return self._open.first_line()

    def feed(self, line: Line) -> list[Line | Whole]:
        text = with_plain_spaces(line.text)
        is_taken, ended = (
            self._open.offer(line, text, line.number) if self._open.count else (False, ())
        )
        done = _finished(ended) if ended else []
        if not is_taken and (begun := self._begin(line, text)):
            done += _finished(self._open.add(begun))
            self.last_start = line
            self._pace.expect(self._open.count - 1)
        elif not is_taken:
            done.append(line)
        self._recent.append(text)
        return done

    def pass_over(self, line: Line) -> None:
        """Take note of a line that has no clue, while nothing is being gathered."""
        self._recent.append(line.text.rstrip(" \t"))

    def finish(self) -> list[Line | Whole]:
        self._recent.clear()
        return _finished(self._open.remove_all())

    def _begin(self, line: Line, text: str) -> _Gathering | None:
        if is_escaped(text):
            return None
        for clue, printer in _CLUES:
            if clue in text and 0 <= (start := printer.start(self._recent, text)) < MAX_PREFIX:
                return _Gathering(printer, text[:start], self._recent, line, text[start:])
        return None


def _finished(gatherings: Iterable[_Gathering]) -> list[Line | Whole]:
    return [item for each in gatherings for item in each.finish()]
