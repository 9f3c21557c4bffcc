"""Go through a file line by line, and give each failure in it, in order."""

import heapq
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from .._json.checks import SURROGATE
from .._text.grammar import parse
from .._text.scanner import Block, Scanner
from .._util.attempt import or_else
from .documents import Found, failures_in, may_hold_a_failure

MAX_MESSAGE_LINES = 10_000

# A string, or else the rest of a line whose string never ends. Trying again from each escaped quote
# in that rest would take quadratic time.
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<unended>".*)', re.DOTALL)
_NOT_JSON = re.compile(r"[^\s\d{}\[\],:.+eE-]")
_WORDS = re.compile(r"true|false|null|NaN|Infinity")
# Docker's own log files hold one record for each line of output.
_DOCKER = '{"log":'


def _without_strings(line: str) -> str:
    return _STRING.sub(r"\g<unended>", line)


def _structure(line: str) -> str | None:
    """A line of JSON without its strings, or None if it is no such line."""
    rest = _without_strings(line)
    return None if _NOT_JSON.search(_WORDS.sub("", rest)) else rest


def _depth(text: str) -> int:
    return text.count("{") - text.count("}")


class Log:
    """Iterating gives each failure with the number of its line."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines, self._scanner = lines, Scanner(MAX_MESSAGE_LINES)
        self.length = 0
        self.is_blank = True
        # The first line with bytes that are not text.
        self.undecodable: int | None = None
        # The lines of a JSON object that has not ended yet.
        self._object: list[str] = []
        self._start = self._open_braces = 0
        # Failures wait here until no earlier one can still end.
        self._waiting: list[tuple[int, int, Found]] = []
        self._order = itertools.count()

    def __iter__(self) -> Iterator[tuple[int, Found]]:
        for line in self._lines:
            self.length += 1
            line = line.removesuffix("\n")
            if line.startswith(_DOCKER):
                line = or_else(line, lambda text: json.loads(text)["log"].rstrip("\r\n"), line)
            self.is_blank = self.is_blank and not line.strip()
            if self.undecodable is None and not line.isascii() and SURROGATE.search(line):
                self.undecodable = self.length
            if self._object or '"' in line or "{" in line:
                self._read_json(line)
            if blocks := self._scanner.feed(self.length, line):
                self._add(blocks)
            if self._waiting:
                starts = self._scanner.first_open_line(), self._start if self._object else None
                yield from self._before(min(filter(None, (*starts, self.length + 1))))
        self._end_object()
        self._add(self._scanner.finish())
        yield from self._before(self.length + 1)

    def _before(self, line: int) -> Iterator[tuple[int, Found]]:
        while self._waiting and self._waiting[0][0] < line:
            number, _, found = heapq.heappop(self._waiting)
            yield number, found

    def _wait(self, line: int, found: Found) -> None:
        heapq.heappush(self._waiting, (line, next(self._order), found))

    def _add(self, blocks: list[Block]) -> None:
        for block in blocks:
            if (printed := parse(block.lines)) is not None:
                self._wait(block.line, printed)

    def _read_json(self, line: str) -> None:
        if self._object:
            structure = _structure(line)
            is_next_record = line.startswith('{"') and not _depth(structure or "")
            if structure is not None and not is_next_record:
                self._object.append(line)
                self._open_braces += _depth(structure)
                if self._open_braces <= 0:
                    self._end_object()
                return
            if line.lstrip().startswith("}"):  # The log goes on after the object.
                self._object.append(line)
                self._end_object()
                return
            self._end_object()
        if _depth(line) > 0 and (depth := _depth(_without_strings(line))) > 0:
            self._object, self._start, self._open_braces = [line], self.length, depth
        else:
            self._search(self.length, line)

    def _end_object(self) -> None:
        text, self._object = "\n".join(self._object), []
        self._search(self._start, text)

    def _search(self, line: int, text: str) -> None:
        counted = 0
        for offset, found in failures_in(text) if may_hold_a_failure(text) else ():
            line, counted = line + text.count("\n", counted, offset), max(offset, counted)
            self._wait(line, found)
