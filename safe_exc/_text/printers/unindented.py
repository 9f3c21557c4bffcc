"""Python's own traceback, after a chat or a web form has removed its indentation."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..patterns import (
    EXCEPTION,
    FIRST_MEMBER,
    GROUP_HEADER,
    HEADER,
    SEPARATORS,
    frame_in,
    is_header,
    is_log_record,
    names_an_exception,
)
from ..prefixes import MAX_PREFIX
from . import django, squashed
from .printer import Printer, under

_FILE = 'File "'
_MEMBER = re.compile(r"\+-{16} (\d{1,9}|\.\.\.) -{16}")
# How many lines of other processes may come between a header and its first frame.
_MAX_GAP = 10


def _is_frame(line: str) -> bool:
    return line.startswith(_FILE) and ", line " in line and bool(frame_in(f"  {line}"))


def is_own_line(line: str) -> bool:
    """Source such as ``return`` or ``total: int = 0`` has the shape of an exception's line too."""
    if (own := EXCEPTION.fullmatch(line)) is None or is_log_record(line):
        return False
    last = own[1].rpartition(".")[2].lstrip("_")
    is_class = last[:1].isupper() and not last.isupper()
    return is_class or (own[2] is not None and ("." in own[1] or last.endswith("error")))


def _start(above: Sequence[str], line: str) -> int:
    start = line.find(_FILE, 0, MAX_PREFIX)
    lead = line[:start]
    is_as_pythons = len(lead) - len(lead.rstrip(" ")) == len("  ")
    if start < 0 or is_as_pythons:
        return -1
    if lead in ("", " "):
        return 0 if _is_frame(line[start:]) else -1
    # After a prefix, only the header shows where the lines start.
    near = itertools.islice(reversed(above), _MAX_GAP)
    is_level = start + len(HEADER) in map(len, near) and under(lead, above)[-1:] == [HEADER]
    return start if is_level and _is_frame(line[start:]) else -1


def _holds(lines: list[str], line: str) -> bool:
    """Up to the exception's own line."""
    last, line = lines[-1].lstrip(), line.lstrip()
    if is_own_line(last):
        # Beneath a frame it may be source, such as ``self.Model``. What follows shows that it was.
        is_certain = ":" in last and names_an_exception(last)
        may_be_source = _is_frame(lines[-2].lstrip()) and not is_certain
        return may_be_source and (_is_frame(line) or is_own_line(line) or set(line) == {"^"})
    if not line:
        return bool(last)
    is_djangos = line.startswith(django.ENDINGS)
    return not (is_header(line) or line in SEPARATORS or is_log_record(line) or is_djangos)


def _translate(_above: list[str], lines: list[str]) -> list[str]:
    *frames, last = lines
    return [*indent(frames), last.lstrip()] if is_own_line(last.lstrip()) else [*indent(lines)]


def indent(lines: Iterable[str]) -> Iterator[str]:
    """Carets are left out, since nothing says any more what they pointed at."""
    for line in map(str.strip, lines):
        if _is_frame(line) and squashed.has_source(line):
            yield from squashed.apart(line)
        elif _is_frame(line) or line.startswith("[Previous line repeated "):
            yield f"  {line}"
        elif line.strip("^~"):
            yield f"    {line}"


def _start_of_group(_above: Sequence[str], line: str) -> int:
    lead = line.removesuffix(f"+ {GROUP_HEADER}")
    return len(lead) if lead != line and not lead.endswith("  ") else -1


def _holds_group(_lines: list[str], line: str) -> bool:
    return line.lstrip().startswith(("|", "+-"))


def _indent_group(_above: list[str], lines: list[str]) -> Iterator[str]:
    """The members' numbers show how deep each line was."""
    numbers: list[int] = []  # Of the current member, in each group that we are inside.
    for line in map(str.lstrip, lines):
        if (member := _MEMBER.fullmatch(line)) and numbers:
            number = int(member[1]) if member[1].isdigit() else numbers[-1] + 1
            while len(numbers) > 1 and numbers[-1] + 1 != number:
                numbers.pop()
            numbers[-1] = number
        yield "  " * min(len(numbers) + 1, 20) + line
        if line == FIRST_MEMBER:
            numbers.append(1)
        elif len(numbers) > 1 and not line.strip("+-"):
            numbers.pop()


FRAMES = Printer((_FILE,), _start, _holds, _translate)
GROUP = Printer((GROUP_HEADER,), _start_of_group, _holds_group, _indent_group)
