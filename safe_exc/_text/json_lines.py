"""Gather the lines of each JSON object in a log, so that it can be searched whole."""

import re
from collections.abc import Iterator

from .lines import Line

# Each line, and its text without the name of its stream.
Lines = list[tuple[Line, str]]

# A string, or else the rest of a line whose string never ends. Trying again from each escaped quote
# in that rest would take quadratic time.
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<unended>".*)', re.DOTALL)
_NOT_JSON = re.compile(r"[^\s\d{}\[\],:.+eE-]")
_WORDS = re.compile(r"true|false|null|NaN|Infinity")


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
        self._open_braces = 0

    def first_open_line(self) -> int | None:
        return self._lines[0][0].number if self._lines else None

    def feed(self, line: Line, text: str) -> Iterator[Lines]:
        if self._lines:
            structure = _structure(text)
            is_next_record = text.startswith('{"') and not _depth(structure or "")
            if structure is not None and not is_next_record:
                self._lines.append((line, text))
                self._open_braces += _depth(structure)
                if self._open_braces <= 0:
                    yield from self.finish()
                return
            if text.lstrip().startswith("}"):  # The log goes on after the object.
                self._lines.append((line, text))
                yield from self.finish()
                return
            yield from self.finish()
        if _depth(text) > 0 and (depth := _depth(_without_strings(text))) > 0:
            self._lines, self._open_braces = [(line, text)], depth
        else:
            yield [(line, text)]

    def finish(self) -> list[Lines]:
        lines, self._lines = self._lines, []
        return [lines] if lines else []
