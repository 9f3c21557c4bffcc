"""Take a log through every step, and give each failure in it, in order."""

import dataclasses
import heapq
import itertools
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .._json.line import MARK
from . import engines, patterns
from .ending import settle
from .grammar import parse
from .in_json import Damaged, Found, JsonLines, JsonSearch, Lines, may_hold_a_failure
from .lines import Line, lines_of
from .packed import PackedLines
from .printed import Copy, Printed
from .scanner import LOOK_BACK, Block, Scanner
from .skim import Skimmer
from .translator import Translator, Whole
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
        self._packed, self.unread = PackedLines(), Unread()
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
            if self._waiting or self._packed or self.unread.is_crowded():
                first_open = self._first_open_line() or number + 1
                self._add_unclaimed(first_open)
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
        self._add_unclaimed(sys.maxsize)
        self.unread.settle(sys.maxsize)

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
            self.unread.watch(line)
            may_be_json = (
                "{" in each or "\\" in each or '":' in each or self._json.first_open_line()
            )
            # A line of data that is damaged costs nothing, where it follows a traceback.
            is_data = MARK in each and (self._packed.take(line, each) or self._scanner.is_busy())
            if self._search and may_be_json and not is_data:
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
                self._packed.claim(printed, block.first.number)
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


# REPEATS
#
# Count a failure once, though both its worker and its caller have logged it.

# How many workers' reports may wait for their callers.
MAX_HELD = 100

T = TypeVar("T")


def _kind(printed: Printed) -> object:
    """Return what two reports of one failure share: the class and the first line.

    Frames are not compared, since some logs omit them.
    """
    return printed.short_name(), printed.text[:1]


def once_each(failures: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
    """Of the copies, the caller's is kept, since it has the most frames."""
    held: list[tuple[int, T]] = []
    # The kind of each, or None once no later copy can take its place.
    kinds: list[object] = []
    for line, found in failures:
        copy, kind = (found.copy, _kind(found)) if isinstance(found, Printed) else (Copy.FINAL, ())
        is_repeat, is_final = kind in kinds, copy is Copy.FINAL
        if is_repeat and copy is Copy.PASSED_ON:
            continue
        if is_repeat and is_final:
            index = kinds.index(kind)
            del held[index], kinds[index]
        elif is_final:  # The log has moved on.
            kinds = [None] * len(held)
        held.append((line, found))
        kinds.append(None if is_final else kind)
        while held and (kinds[0] is None or len(held) > MAX_HELD):
            del kinds[0]
            yield held.pop(0)
    yield from held


# WHAT WAS NOT READ
#
# Keep count of the lines that look like a traceback, and gave no failure.

MAX_NAMED = 5
# Lines that are further apart than this belong to different tracebacks.
_SAME_PLACE = 10
_MAX_WATCHED = 1000
_LOOKS_LIKE_ONE = re.compile(
    r"Traceback \(most recent call|\(most recent call first\)|File \\{0,8}(?:\"|&quot;)[^\"]{0,500}"
    r"\"?, line \d{1,9},? in |E   (?<!\wE   ) {0,80}[\w.]{0,200}(?:Error|Exception)\b|❱ +\d"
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
        self.count += 1
        self.named = sorted([*self.named, number])[:MAX_NAMED]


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
