"""AWS Lambda. Its log has the exception's own line first, and its reply is JSON.

[ERROR] KeyError: 'sku'
Traceback (most recent call last):
  File "/var/task/shop.py", line 4, in handler
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..patterns import EXCEPTION, HEADER, is_header, is_log_record
from . import unindented
from .printer import Printer, frame, own_lines

# ``logging`` can be set up to print the mark too, but seldom before a class's name and a colon.
_OWN_LINE = re.compile(r"\[ERROR\] ((?:\w{1,99}\.){0,9}[A-Z]\w{1,99}(?::(?: .*)?)?)$")


def _own_lines(above: Iterable[str]) -> list[str]:
    """`above` is nearest first."""
    lines: list[str] = []
    for line in above:
        if own := _OWN_LINE.search(line):
            return [own[1], *reversed(lines)]
        if is_header(line) or is_log_record(line):
            break
        lines.append(line)
    return []


def _start(above: Sequence[str], line: str) -> int:
    is_near = line.endswith(HEADER) and any(map(_OWN_LINE.search, above))
    return len(line) - len(HEADER) if is_near else -1


def _holds(lines: list[str], line: str) -> bool:
    """The line after the frames is taken too if it is an exception's, to see that it is there."""
    if len(lines) > 1 and unindented.is_own_line(lines[-1]):
        return False
    is_frame = line.startswith((" ", 'File "'))
    return is_frame or lines[-1].startswith('File "') or unindented.is_own_line(line)


def _translate(above: list[str], lines: list[str]) -> Iterator[str]:
    if not unindented.is_own_line(lines[-1]) and (own := _own_lines(reversed(above))):
        frames = lines[1:]
        is_flat = any(line.startswith("File") for line in frames)
        yield from itertools.chain([HEADER], unindented.indent(frames) if is_flat else frames, own)


def reply(record: dict[str, Any]) -> str | None:
    name, message, stack = map(record.get, ("errorType", "errorMessage", "stackTrace"))
    if not (type(name) is str and type(stack) is list and EXCEPTION.fullmatch(name)):
        return None
    lines = [HEADER]
    for entry in stack:
        if type(entry) is list and len(entry) == 4:  # Before Python 3.7.
            lines += frame(*(str(part or "") for part in entry))
        elif type(entry) is str and entry.lstrip().startswith('File "'):
            lines.append(f"  {entry.strip()}")
        else:
            return None  # The function is in another language.
    return "\n".join([*lines, *own_lines(name, str(message or ""))])


LOG = Printer((HEADER,), _start, _holds, _translate, is_whole=True)
