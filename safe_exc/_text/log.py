"""Take a log through every step, and give each failure in it, in order."""

import heapq
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import engines, patterns
from .block import Block
from .ending import settle
from .grammar import parse
from .in_json import Damaged, Found, JsonSearch, may_hold_a_failure
from .json_lines import JsonLines, Lines
from .lines import Line, lines_of
from .printed import Printed
from .repeats import once_each
from .scanner import LOOK_BACK, Scanner
from .skim import Skimmer
from .translator import Translator, Whole
from .unread import Unread, looks_like_a_traceback
from .unwrap import Containers, printed_lines

# How ``logging``, ``asyncio`` and ``warnings`` introduce frames that are no failure.
_A_STACK = re.compile(r"(?i)stack|(?:created|allocated) at")


class Log:
    """Iterating gives each failure with the number of its line. `chunks` can be cut anywhere.

    With no `search`, what is inside JSON is passed over. A message ends after `max_lines`.
    """

    def __init__(
        self, chunks: Iterable[str], search: JsonSearch | None = None, max_lines: int = sys.maxsize
    ) -> None:
        self._search = search
        self._skimmer = Skimmer(chunks, self._is_busy)
        self._containers, self._json = Containers(), JsonLines()
        self._translator, self._scanner = Translator(), Scanner(max_lines)
        self.unread = Unread()
        # Failures wait here until no earlier one can still end.
        self._waiting: list[tuple[int, int, Found]] = []
        self._order = itertools.count()

    @property
    def length(self) -> int:
        """How many lines there have been so far."""
        return self._skimmer.length

    def __iter__(self) -> Iterator[tuple[int, Found]]:
        return once_each(self._in_order())

    def _in_order(self) -> Iterator[tuple[int, Found]]:
        last = 0
        for number, record in self._skimmer:
            if number > last + 1:
                self._finish(last)  # What came before the quiet stretch is not above this line.
            last = number
            if (unwrapped := self._containers.unwrap(record)) is not None:
                self._feed(number, *unwrapped)
            if self._waiting or self.unread.is_crowded():
                first_open = self._first_open_line() or number + 1
                yield from self._before(first_open)
                self.unread.settle(first_open - LOOK_BACK)
        self._finish(last)
        yield from self._before(sys.maxsize)

    def _is_busy(self) -> bool:
        return bool(
            self._scanner.is_busy() or self._first_open_line() or self._containers.is_busy()
        )

    def _first_open_line(self) -> int | None:
        steps = self._scanner, self._translator, self._json
        starts = [start for step in steps if (start := step.first_open_line())]
        return min(starts) if starts else None

    def _finish(self, number: int) -> None:
        for stream, text in self._containers.unended():
            self._feed(number, stream, text)
        self._search_json(self._json.finish())
        self._scan(self._translator.finish())
        self._add(self._scanner.finish())
        self.unread.settle(sys.maxsize)

    def _before(self, line: int) -> Iterator[tuple[int, Found]]:
        while self._waiting and self._waiting[0][0] < line:
            number, _, found = heapq.heappop(self._waiting)
            yield number, found

    def _wait(self, line: int, found: Found) -> None:
        heapq.heappush(self._waiting, (line, next(self._order), found))

    def _feed(self, number: int, stream: str, text: str) -> None:
        # As a prefix, the stream's name keeps its lines apart from the other's.
        prefix = stream and f"{stream}: "
        for each in printed_lines(text):
            line = Line(number, prefix + each)
            self.unread.watch(line)
            may_be_json = (
                "{" in each or "\\" in each or '":' in each or self._json.first_open_line()
            )
            # After a traceback, ``pack_text`` gives the same failure again.
            is_repeat = patterns.AS_DATA in each and self._scanner.is_busy()
            if self._search and may_be_json and not is_repeat:
                self._search_json(self._json.feed(line, each))
            self._scan(self._translator.feed(line))

    def _search_json(self, objects: Iterable[Lines]) -> None:
        for lines in objects:
            text = "\n".join([text for _, text in lines])
            if self._search is None or not may_hold_a_failure(text):
                continue
            index = counted = 0
            for offset, found in self._search.failures_in(text):
                index, counted = index + text.count("\n", counted, offset), max(offset, counted)
                self._wait(lines[index][0].number, found)
                for line, _ in lines if not lines[-1][0].is_used else ():
                    line.is_used = True

    def _scan(self, items: Iterable[Line | Whole]) -> None:
        for item in items:
            if isinstance(item, Line):
                if blocks := self._scanner.feed(item):
                    self._add(blocks)
                continue
            self._add(self._scanner.end(item.prefix))
            if (printed := parse(item.lines)) is None:
                self.unread.add(item.first.number, len(item.lines))
            else:
                printed.copy = item.printer.copy
                self._wait(item.first.number, printed)

    def _add(self, blocks: list[Block]) -> None:
        for block in blocks:
            if (printed := parse(block.lines)) is not None:
                settle(printed, block.setting)
                printed.copy = engines.copy_of(block.first.text)
                self._wait(block.first.number, printed)
            elif any(map(looks_like_a_traceback, block.lines)) and not _A_STACK.search(block.above):
                self.unread.add(block.first.number, len(block.lines))


def json_search(read_document: Callable[[Any], BaseException | Damaged] | None) -> JsonSearch:
    return JsonSearch(lambda text: _printed_in(lines_of(text)), read_document)


def _printed_in(lines: list[str], search: JsonSearch | None = None) -> list[Printed]:
    found = Log(["\n".join(lines) + "\n"], search)
    return [each for _, each in found if isinstance(each, Printed)]


def last_printed(text: str) -> Printed | None:
    """JSON is searched last, since a message may quote the reply of another program that failed."""
    lines = lines_of(text)
    if found := _printed_in(lines) or _printed_in(lines, json_search(None)):
        return found[-1]
    # An exception that was never raised prints only its own line.
    lines = [patterns.COLOUR.sub("", line) for line in lines]
    return parse(lines) if patterns.names_an_exception(lines[0]) else None
