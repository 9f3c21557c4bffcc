"""Take a log through every step, and give each failure in it, in order."""

import heapq
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._json.line import MARK
from . import engines, patterns
from .block import Block
from .copies import once_each
from .ending import settle
from .grammar import parse
from .in_json import Damaged, Found, JsonSearch, may_hold_a_failure
from .json_lines import JsonLines, Lines
from .lines import Line, lines_of
from .mixed import untangle
from .packed import PackedLines
from .prefixes import MAX_GAP, Pace
from .printed import Printed
from .printers.faulthandler import is_only_a_stack
from .scanner import LOOK_BACK, Scanner
from .skim import Skimmer
from .suffixes import Suffixes
from .translator import Translator, Whole
from .unread import Unread, looks_like_a_traceback
from .unwrap import Containers, printed_lines

# How ``logging``, ``asyncio`` and ``warnings`` introduce frames that are no failure.
_A_STACK = re.compile(r"(?i)stack|(?:created|allocated) at")


def _may_matter(text: str) -> bool:
    """Whether the line has a part of any clue: a printer's, JSON's, a suffix's or `Unread`'s.

    These tests take a third of the time that one pattern for them all would.
    """
    return (
        "File " in text or "recent call" in text or "Trace" in text or "xception" in text
        or "{" in text or "\\" in text or '":' in text or '="' in text or "safe_exc" in text
        or " In" in text or ", in " in text or ": in " in text or '" in' in text or "_ " in text
        or "E   " in text or "Stack:" in text or "Fatal" in text or "Timeout" in text
        or not text.isascii()
    )  # fmt: skip


class Log:
    """Iterating gives each failure with the number of its line. `chunks` can be cut anywhere.

    With no `search`, what is inside JSON is passed over. A message ends after `max_lines`.
    """

    def __init__(
        self, chunks: Iterable[str], search: JsonSearch | None = None, max_lines: int = sys.maxsize
    ) -> None:
        self._search, self.pace = search, Pace()
        self._skimmer = Skimmer(chunks, self._is_busy)
        self._containers, self._suffixes, self._json = Containers(), Suffixes(), JsonLines()
        self._translator, self._scanner = Translator(self.pace), Scanner(self.pace, max_lines)
        self._packed, self.unread = PackedLines(), Unread()
        # Failures wait here until no earlier one can still end.
        self._waiting: list[tuple[int, int, Found]] = []
        self._order = itertools.count()
        # Whether a step before the scanner needs the next line, whatever that holds.
        self._is_gathering = self._has_more_to_settle = False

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
            last = self.pace.now = number
            if (unwrapped := self._containers.unwrap(record)) is not None:
                self._feed(number, *unwrapped)
            if self._waiting or self._has_more_to_settle:
                first_open = self._first_open_line() or number + 1
                self._add_unclaimed(first_open)
                yield from self._before(first_open)
                self.unread.settle(first_open - LOOK_BACK)
                self._has_more_to_settle = bool(self._packed)
        self._finish(last)
        yield from self._before(sys.maxsize)

    def _is_busy(self) -> bool:
        if self._scanner.is_busy() or self._containers.is_busy():
            return True
        return self._is_gathering and self._first_open_line() is not None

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
        self._add_unclaimed(sys.maxsize)
        self.unread.settle(sys.maxsize)
        self.pace.gap = MAX_GAP

    def _add_unclaimed(self, before: int) -> None:
        for number, printed in self._packed.unclaimed(before):
            self._wait(number, printed)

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
            if self._is_gathering or _may_matter(each):
                self._through_each_step(line, each)
            else:  # Even near a failure, most lines are nothing to the steps before the scanner.
                self._translator.pass_over(line)
                if blocks := self._scanner.feed(line, number):
                    self._add(blocks)

    def _through_each_step(self, line: Line, text: str) -> None:
        self.unread.watch(line)
        in_object = self._json.first_open_line()
        may_be_json = in_object or "{" in text or "\\" in text or '":' in text or "Trace" in text
        # A line of data that is damaged costs nothing, where it follows a traceback.
        is_data = MARK in text and not patterns.is_escaped(text.partition(MARK)[0])
        is_data = is_data and (self._packed.take(line, text) or self._scanner.is_busy())
        objects = list(self._json.feed(line, text)) if may_be_json and not is_data else None
        is_json = in_object and text.lstrip().startswith('"')
        for own in [line] if is_json else self._suffixes.undo(line, self._is_in_a_traceback):
            self._scan(self._translator.feed(own))
        if objects:
            self._search_json(objects)
        self._has_more_to_settle = bool(self._packed) or self.unread.is_crowded()
        is_open = self._json.first_open_line() or self._translator.first_open_line()
        self._is_gathering = bool(is_open) or self._suffixes.is_busy()

    def _is_in_a_traceback(self) -> bool:
        return bool(self._scanner.first_open_line() or self._translator.first_open_line())

    def _search_json(self, objects: Iterable[Lines]) -> None:
        for lines in objects:
            text = "\n".join([text for _, text in lines])
            if self._search is None or not may_hold_a_failure(text):
                continue
            # A traceback that is quoted in a line of another is a part of that one.
            is_quote = lines[0][0].is_used or lines[0][0] is self._translator.last_start
            index = counted = 0
            for offset, found in self._search.failures_in(text):
                if is_quote and isinstance(found, Printed):
                    continue
                index, counted = index + text.count("\n", counted, offset), max(offset, counted)
                self._wait(lines[index][0].number, found)
                for line, _ in lines if not lines[-1][0].is_used else ():
                    line.is_used = True

    def _scan(self, items: Iterable[Line | Whole]) -> None:
        for item in items:
            if isinstance(item, Line):
                earliest = min(item.number, self._translator.first_open_line() or item.number)
                if blocks := self._scanner.feed(item, earliest):
                    self._add(blocks)
                continue
            self._add(self._scanner.end(item.prefix))
            if item.printed is None:
                self.unread.add(item.first.number, item.length)
            else:
                self._wait(item.first.number, item.printed)

    def _add(self, blocks: list[Block]) -> None:
        for block in blocks:
            found = (
                untangle(block.lines) if block.is_mixed else [*filter(None, [parse(block.lines)])]
            )
            for printed in found:
                settle(printed, block.setting)
                printed.copy = engines.copy_of(block.first.text)
                self._packed.claim(printed, block.first.number)
                self._wait(block.first.number, printed)
            is_unread = not found and any(map(looks_like_a_traceback, block.lines))
            if is_unread and not _A_STACK.search(block.above):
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
        return next(itertools.filterfalse(is_only_a_stack, reversed(found)), found[-1])
    # An exception that was never raised prints only its own line.
    lines = [patterns.COLOUR.sub("", line) for line in lines]
    return parse(lines) if patterns.names_an_exception(lines[0]) else None
