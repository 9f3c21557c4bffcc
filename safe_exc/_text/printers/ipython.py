"""IPython, in a terminal or a notebook.

KeyError                                  Traceback (most recent call last)
File /srv/shop.py:4, in Shelf.take(self, item)
      3 counts = {"bolt": 4}
----> 4 return counts[item]

KeyError: 'nut'
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..._util.lazy import lazy_pattern
from ..patterns import FRAME_START, HEADER, SEPARATORS, TITLE, UNNAMED, is_log_record, unlinked
from .printer import Printer, frame, own_lines, starting_with
from .unindented import is_own_line

_NAME = lazy_pattern(r"(?<![\w.])\w[\w.()]* *$")
_CELL = r"(?P<cell>(?:Cell|Input) In ?\[\d{0,9}\])(?:, line (?P<cell_line>\d{1,9}))?"
# In version 7, "/srv/shop.py in take(self, item)". Only the arrow gives the line.
# VS Code has "shop.ipynb Cell 7 line 4".
_PLACE = lazy_pattern(
    rf"{_CELL}|File (?P<file>.+):(?P<line>\d{{1,9}})"
    r"|(?P<notebook>.+\.ipynb \S{1,20} \d{1,9})'?(?: line \d{1,9})?|(?P<old>.+)"
)
# A web page takes "<module>" for a tag, and leaves nothing of it.
_IN = lazy_pattern(r",? in(?: <cell line: \d+>| ([\w.<>]+)| ?)(?=\(|$)")
_ARROW = lazy_pattern(r"-*> *(\d{1,9})(?: (.*))?")
_NUMBERED = lazy_pattern(r"\d+(?: |$)")
_REPEATED = lazy_pattern(
    r" *\[\.\.\. skipping similar frames: \S+ at line \d+ \((\d{1,9}) times\)\]"
)
# A frame's file, line and function.
_Place = tuple[str, str | None, str | None]


def _place(text: str) -> _Place | None:
    """None unless a frame starts here."""
    within = _IN.search(text)
    place = _PLACE.fullmatch(text[: within.start()] if within else text)
    if place is None or (place["old"] and not within):
        return None
    file = place["cell"] or place["file"] or place["notebook"] or place["old"]
    function = within and (within[1] or "<module>")
    if function and not file.endswith((".pyx", ".pxi")):  # Python prints no class with a method.
        function = function.rpartition(".")[2]
    return file, place["cell_line"] or place["line"], function


# People often paste only the last frames.
_first_frame = starting_with(
    r"(?<!\S)(?<!  )(?:Cell In ?\[\d+\], line \d+|File \S{1,300}:\d+(?=, in ))(?:, in .*\))?"
)


def _start(above: Sequence[str], line: str) -> int:
    if not line.endswith(TITLE):
        return -1 if FRAME_START in line else _first_frame(above, unlinked(line))
    name = _NAME.search(line[: -len(TITLE)], max(len(line) - 200, 0))
    return name.start() if name else -1


def _holds(lines: list[str], line: str) -> bool:
    """Up to the exception's own line, which has the name that the title has."""
    if lines[0].endswith(TITLE):
        name = lines[0].removesuffix(TITLE).rstrip().rpartition(".")[2]
        is_last = line.partition(":")[0].rpartition(".")[2] == name
    else:
        is_last = is_own_line(line)
    is_next = line.endswith((TITLE, HEADER)) and line[0] != " " and not _ARROW.match(line)
    return not (is_last or is_next or line in SEPARATORS or is_log_record(line))


def _translate(_above: list[str], lines: list[str]) -> Iterator[str]:
    yield HEADER
    place = None  # Until its arrow comes.
    for line in map(unlinked, lines):
        if arrow := _ARROW.fullmatch(line):
            yield from _frame(place or (UNNAMED, None, UNNAMED), arrow)
            place = None
        elif repeated := _REPEATED.fullmatch(line):
            yield f"  [Previous line repeated {repeated[1]} more times]"
        elif line[:1] != " " and not _NUMBERED.match(line) and (following := _place(line)):
            yield from _frame(place)
            place = following
    yield from _frame(place)


def _frame(place: _Place | None, arrow: re.Match[str] | None = None) -> list[str]:
    if place is None:
        return []
    file, line, function = place
    line, source = (arrow[1], arrow[2] or "") if arrow else (line, "")
    return frame(file, line, function or "<module>", source)


_first_plain_frame = starting_with(
    rf'  (?:{_CELL}|File [^"\s]{{1,300}}:\d{{1,9}})(?: in [\w<>.]{{1,200}})?'
)


def _start_plain(above: Sequence[str], line: str) -> int:
    return -1 if FRAME_START in line else _first_plain_frame(above, line)


def _holds_plain(_lines: list[str], line: str) -> bool:
    return line[:1] in ("", " ")


def _translate_plain(_above: list[str], lines: list[str]) -> Iterator[str]:
    """``%xmode Plain``, and every ``SyntaxError``. Only the frames' first lines differ."""
    for n, line in enumerate(lines):
        place = _place(line[2:]) if line.startswith(("  File ", "  Cell ", "  Input ")) else None
        if place is None or line.startswith('  File "'):
            yield line
        else:
            has_caret = any(each.lstrip().startswith("^") for each in lines[n + 1 : n + 3])
            yield from frame(place[0], place[1], place[2] or (None if has_caret else "<module>"))


FULL = Printer((TITLE, "Cell In", ", in "), _start, _holds, _translate)
PLAIN = Printer(
    ("  File ", "  Cell In", "  Input In"),
    _start_plain,
    _holds_plain,
    _translate_plain,
)


# A SAVED NOTEBOOK


def error_output(record: dict[str, Any]) -> str | None:
    """Its ``evalue`` is left out unless there is nothing else: the traceback ends with it."""
    name, message, parts = map(record.get, ("ename", "evalue", "traceback"))
    if not (type(name) is str and type(message) is str and type(parts) is list):
        return None
    return "\n".join(map(str, parts or own_lines(name, message)))
