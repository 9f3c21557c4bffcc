"""Gather the lines of each JSON object in a log, so that it can be searched whole."""

import re
from collections.abc import Iterator

from .._json.checks import FORMAT
from .._util.lazy import lazy_pattern
from .lines import Line

# An object that goes on for longer is searched in parts, since its brace may never close. One that
# holds a document of ours has to be whole.
MAX_LINES, MAX_LINES_OF_OURS = 50_000, 5_000_000

# Each line, and its text without the name of its stream.
Lines = list[tuple[Line, str]]

# A string, or else the rest of a line whose string never ends. Trying again from each escaped quote
# in that rest would take quadratic time.
_STRING = lazy_pattern(r'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<unended>".*)', re.DOTALL)
_NOT_JSON = lazy_pattern(r"[^\s\d{}\[\],:.+eE-]")
# The first field of a document of ours that spans lines, with its keys as we write them or sorted.
_STARTS_OURS = lazy_pattern(rf'\s*"(?:format" ?: ?"{FORMAT}"|exceptions" ?: ?\[$)')
_WORDS = lazy_pattern(r"true|false|null|NaN|Infinity")


def _without_strings(line: str) -> str:
    return _STRING.sub(r"\g<unended>", line)


def _structure(line: str) -> str | None:
    """A line of JSON without its strings, or None if it is no such line."""
    rest = _without_strings(line)
    return None if _NOT_JSON.search(_WORDS.sub("", rest)) else rest


def _depth(text: str) -> int:
    return text.count("{") - text.count("}")


class JsonLines:
    """Give it each line. It gives back the lines of each object, or any other line by itself."""

    def __init__(self) -> None:
        # The lines of an object that has not ended yet.
        self._lines: Lines = []
        # For each brace that is open, outermost first: the index of its line.
        self._open: list[int] = []
        self._limit = MAX_LINES

    def first_open_line(self) -> int | None:
        return self._lines[0][0].number if self._lines else None

    def feed(self, line: Line, text: str) -> Iterator[Lines]:
        if self._lines:
            structure = _structure(text)
            is_next_record = text.startswith('{"') and not _depth(structure or "")
            if structure is not None and not is_next_record:
                self._add(line, text, _depth(structure))
                if not self._open:
                    yield from self.finish()
                elif len(self._lines) > self._limit:
                    yield self._first_part()
                return
            if text.lstrip().startswith("}"):  # The log goes on after the object.
                self._lines.append((line, text))
                yield from self.finish()
                return
            yield from self.finish()
        if _depth(text) > 0 and (depth := _depth(_without_strings(text))) > 0:
            self._add(line, text, depth)
        else:
            yield [(line, text)]

    def _add(self, line: Line, text: str, depth: int) -> None:
        self._open[max(len(self._open) + min(depth, 0), 0) :] = [len(self._lines)] * depth
        self._lines.append((line, text))
        if _STARTS_OURS.match(text):
            self._limit = MAX_LINES_OF_OURS

    def _first_part(self) -> Lines:
        """Give up on the outer objects. Those that began in the second half are still gathered."""
        lines, inner = self._lines, [n for n in self._open if n > len(self._lines) // 2]
        start = inner[0] if inner else len(lines)
        self._lines, self._open, self._limit = lines[start:], [n - start for n in inner], MAX_LINES
        return lines[:start]

    def finish(self) -> list[Lines]:
        lines, self._lines, self._open, self._limit = self._lines, [], [], MAX_LINES
        return [lines] if lines else []
