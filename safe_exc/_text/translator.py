"""Gather what another tool printed, and have its reader rewrite that as Python would print it.

So prefixes, chains, groups and the ends of messages are dealt with once, for every tool.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .lines import MAX_OPEN, MAX_PREFIX, Line, offer, prefix_like, with_plain_spaces
from .printers import PRINTERS
from .printers.printer import LOOK_BACK, Printer, under

MAX_LINES = 100_000
_CLUES = [(clue, printer) for printer in PRINTERS for clue in printer.clues]


class Whole(NamedTuple):
    """A translation that is one failure from start to end, and so needs no scanning."""

    first: Line
    prefix: str
    lines: list[str]
    printer: Printer


class _Gathering:
    """`model` is the prefix of the first line, and `above` the log's lines before it."""

    def __init__(
        self, printer: Printer, model: str, above: Iterable[str], line: Line, text: str
    ) -> None:
        self.printer, self.model, self.prefix = printer, model, prefix_like(model)
        self.above = under(model, above)
        self.lines, self.texts, self.last = [line], [text], line.number

    def feed(self, line: Line, text: str) -> bool:
        if len(self.texts) >= MAX_LINES or not self.printer.holds(self.texts, text):
            return False
        self.lines.append(line)
        self.texts.append(text)
        self.last = line.number
        return True

    def finish(self) -> Iterator[Line | Whole]:
        translation = list(self.printer.translate(self.above, self.texts))
        if not translation:
            yield from self.lines
            return
        for line in self.lines:
            line.is_used = True
        if self.printer.is_whole:
            yield Whole(self.lines[0], self.model, translation, self.printer)
        else:
            # Padding stays, so that the scanner knows to take it off the lines that follow.
            first, padding = self.lines[0], " " * self.lines[0].text.endswith((" ", "\t"))
            yield from (Line(first.number, self.model + text + padding) for text in translation)


class Translator:
    """Give it each line of a log. It gives back most as they are, and the rest translated."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=LOOK_BACK)
        self._open: list[_Gathering] = []

    def first_open_line(self) -> int | None:
        return self._open[0].lines[0].number if self._open else None

    def feed(self, line: Line) -> list[Line | Whole]:
        text = with_plain_spaces(line.text)
        is_taken, ended = offer(self._open, line, text) if self._open else (False, ())
        done = [item for each in ended for item in each.finish()] if ended else []
        if not is_taken and not self._begin(line, text):
            done.append(line)
        if len(self._open) > MAX_OPEN:
            done += self._open.pop(0).finish()
        self._recent.append(text)
        return done

    def finish(self) -> list[Line | Whole]:
        done, self._open = [item for each in self._open for item in each.finish()], []
        self._recent.clear()
        return done

    def _begin(self, line: Line, text: str) -> bool:
        for clue, printer in _CLUES:
            if clue in text and 0 <= (start := printer.start(self._recent, text)) < MAX_PREFIX:
                self._open.append(
                    _Gathering(printer, text[:start], self._recent, line, text[start:])
                )
                return True
        return False
