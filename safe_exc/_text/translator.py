"""Gather what another tool printed, and have its reader rewrite that as Python would print it.

So prefixes, chains, groups and the ends of messages are dealt with once, for every tool.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from .lines import Line, with_plain_spaces
from .prefixes import MAX_GAP, MAX_OPEN, MAX_PREFIX, Prefix, prefix_like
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


@dataclasses.dataclass(slots=True, eq=False)
class _Gathering:
    printer: Printer
    # The prefix of the first line, and what recognises it on the others.
    model: str
    prefix: Prefix
    above: list[str]
    lines: list[Line]
    texts: list[str]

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
        done: list[Line | Whole] = []
        if not (self._open and self._offer(line, text, done)) and not self._begin(line, text):
            done.append(line)
        if len(self._open) > MAX_OPEN:
            done += self._open.pop(0).finish()
        self._recent.append(text)
        return done

    def finish(self) -> list[Line | Whole]:
        done, self._open = [item for each in self._open for item in each.finish()], []
        self._recent.clear()
        return done

    def _offer(self, line: Line, text: str, done: list[Line | Whole]) -> bool:
        for each in self._open.copy():
            rest = each.prefix.strip(text)
            has_room = len(each.texts) < MAX_LINES
            if rest is not None and has_room and each.printer.holds(each.texts, rest):
                each.lines.append(line)
                each.texts.append(rest)
                return True
            has_ended = rest is not None or each.prefix.is_blank
            if has_ended or line.number - each.lines[-1].number > MAX_GAP:
                self._open.remove(each)
                done += each.finish()
        return False

    def _begin(self, line: Line, text: str) -> bool:
        for clue, printer in _CLUES:
            if clue in text and 0 <= (start := printer.start(self._recent, text)) < MAX_PREFIX:
                model, above = text[:start], under(text[:start], self._recent)
                self._open.append(
                    _Gathering(printer, model, prefix_like(model), above, [line], [text[start:]])
                )
                return True
        return False
