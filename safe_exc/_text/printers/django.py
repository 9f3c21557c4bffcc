"""Django's error page and mail. They name only the last exception's class, after all the frames.

  File "/srv/shop.py", line 4, in take
The above exception ('nut') was the direct cause of the following exception:
  File "/srv/shop.py", line 9, in order

Exception Type: SoldOut at /order/
Exception Value: nut is sold out
"""

from collections.abc import Iterator, Sequence

from ..._model.fingerprint import UNKNOWN
from ..._util.lazy import lazy_pattern
from ..ending import is_other_output
from ..grammar import parse
from ..patterns import CAUSE, CONTEXT, HEADER, UNNAMED
from ..printed import Copy, Printed
from .printer import Printer, frame, own_lines, under

_TYPE, _VALUE, _LOCATION = "Exception Type:", "Exception Value:", "Exception Location:"
_OPENINGS = "The above exception (", "During handling of the above exception ("
_CLOSINGS = ") was the direct cause of the following exception:", "), another exception occurred:"
# Each of these lines ends the frames of one exception.
ENDINGS = (_TYPE, *_OPENINGS)
_NAME = lazy_pattern(rf"{_TYPE}\s+([^\W\d][\w.]*)(?: at /.*)?$")
# How many lines of a message we wait for the field or the words that follow it.
_MAX_LINES = 50


def _has_frames(above: Sequence[str]) -> bool:
    near = [line for line in above if line][-4:]
    return any('File "' in line or line.strip() in ("None", "Traceback: None") for line in near)


# THE WORDS BETWEEN TWO EXCEPTIONS


def _start_of_link(_above: Sequence[str], line: str) -> int:
    return max(map(line.find, _OPENINGS))


def _holds_link(lines: list[str], line: str) -> bool:
    return not lines[-1].endswith(_CLOSINGS) and len(lines) < _MAX_LINES and 'File "' not in line


def _link(_above: list[str], lines: list[str]) -> Iterator[str]:
    text = "\n".join(lines)
    for opening, closing, words in zip(_OPENINGS, _CLOSINGS, (CAUSE, CONTEXT), strict=True):
        if text.startswith(opening) and text.endswith(closing):
            yield from (*own_lines(UNKNOWN, text[len(opening) : -len(closing)]), "", words, "")
            yield HEADER


# THE CLASS AND THE MESSAGE


def _start_of_type(_above: Sequence[str], line: str) -> int:
    name = _NAME.search(line)
    return name.start() if name else -1


def _start_of_end(above: Sequence[str], line: str) -> int:
    start = _start_of_type(above, line)
    return start if start >= 0 and _has_frames(under(line[:start], above)) else -1


def _holds_end(lines: list[str], line: str) -> bool:
    return not any(lines[1:]) and len(lines) < 3 and (not line or line.startswith(_VALUE))


def _end(_above: list[str], lines: list[str]) -> list[str]:
    """The log goes on with the rest of the message."""
    message = lines[-1].removeprefix(_VALUE).lstrip() if len(lines) > 1 else ""
    return own_lines(lines[0].split()[2], message)


# THE TABLE AT THE TOP OF THE PAGE


def _holds_table(lines: list[str], line: str) -> bool:
    if len(lines) == 1:
        return line.startswith(_VALUE)
    is_other = is_other_output(line) or "(most recent call " in line
    return not (is_other or lines[-1].startswith(_LOCATION) or len(lines) >= _MAX_LINES)


_PLACE = lazy_pattern(rf"{_LOCATION}\s+(.+?)(?:, line (\d+), in (\S+)| in (\S+), line (\d+))")


def _table(_above: list[str], lines: list[str]) -> Iterator[Printed]:
    if len(lines) < 3 or (place := _PLACE.fullmatch(lines[-1][:1000])) is None:
        return
    frames = frame(place[1], place[2] or place[5], place[3] or place[4])
    message = "\n".join(lines[1:-1]).removeprefix(_VALUE).strip()
    if printed := parse([HEADER, *frames, *own_lines(lines[0].split()[2], message)]):
        printed.copy = Copy.WORKERS  # The whole traceback may follow.
        yield printed


# BEFORE DJANGO 3, the number of a frame's line stands before its source.

_OLD_FRAME = lazy_pattern(r'File "([^"]*)" in(?: (\S+))?$')
_OLD_SOURCE = lazy_pattern(r"\s*(\d{1,9})\.(?: |$)(.*)")


def _start_of_old(_above: Sequence[str], line: str) -> int:
    found = _OLD_FRAME.search(line)
    return -1 if found is None else found.start() if line[: found.start()].strip() else 0


def _holds_old(lines: list[str], line: str) -> bool:
    return not line or bool(_OLD_FRAME.match(line.lstrip()) or _OLD_SOURCE.fullmatch(line))


def _old(above: list[str], lines: list[str]) -> Iterator[str]:
    if [line for line in above if line][-1:] == ["Traceback:"]:
        yield HEADER
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if place := _OLD_FRAME.match(line.lstrip()):
            source = _OLD_SOURCE.fullmatch(following)
            number, code = source.groups() if source else (None, "")
            yield from frame(place[1], number, place[2] or UNNAMED, code)


LINK = Printer(("above exception (",), _start_of_link, _holds_link, _link)
END = Printer((_TYPE,), _start_of_end, _holds_end, _end)
TABLE = Printer((_TYPE,), _start_of_type, _holds_table, _table)
OLD_FRAMES = Printer(('" in',), _start_of_old, _holds_old, _old)
