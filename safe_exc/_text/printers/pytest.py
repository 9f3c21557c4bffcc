"""pytest's report of one test. A long entry names its place last, and a short one first.

____________________ test_order ____________________
test_shop.py:5: in test_order
    take("nut")
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _

    def take(item):
>       return counts[item]
E       KeyError: 'nut'

shop.py:4: KeyError
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from ..._util.lazy import lazy_pattern
from ..ending import is_other_output
from ..lines import indent_of
from ..patterns import HEADER, SEPARATORS, UNNAMED, is_exception_line
from .printer import Printer, frame, starting_with

_TITLE = r"_{1,200} [^_\s].{0,400} _{1,200}"
_BETWEEN_ENTRIES = lazy_pattern(r"(?:_ ){3,200}_")
_IS_TITLE = lazy_pattern(_TITLE)
_PLACE = lazy_pattern(r"(\S.*):(\d{1,9}):(?: in (\S+)| [\w.]+)?")
# With ``--tb=line``, the message follows the place.
_PLACE_ALONE = lazy_pattern(r"(\S+\.py):(\d{1,9}): ")
_LOCAL = lazy_pattern(r"\*{0,2}[\w@.]+ += ")
_DEF = lazy_pattern(r" +(?:async )?def (\w+)")
# People often paste a report without its title.
_first_line = starting_with(
    rf"(?<!\S)(?:{_TITLE}|\S{{1,300}}\.py:\d{{1,9}}: in \S{{1,200}}"
    r"|E {3,80}(?:assert |Failed: |[\w.]{0,200}(?:Error|Exception)\b).*)"
)


def _start(above: Sequence[str], line: str) -> int:
    return _first_line(above, line[:900])


def _is_error(line: str) -> bool:
    return line == "E" or line.startswith("E ")


def _place(line: str) -> re.Match[str] | None:
    return _PLACE.fullmatch(line) or _PLACE_ALONE.match(line)


def _last_place(line: str) -> re.Match[str] | None:
    """The line that ends a long entry."""
    place = _place(line)
    return place if place and place.lastindex == 2 else None


def _has_more_entries(line: str) -> bool:
    """Only the last entry's place is followed by the exception's class."""
    return line.endswith(":") and _PLACE.fullmatch(line) is not None


def _holds(lines: list[str], line: str) -> bool:
    if not line or line in SEPARATORS:
        return True
    last = next(filter(None, reversed(lines[-3:])), "")
    if _is_error(last):
        goes_on = lines[-1] and (_is_error(line) or line[0] == " ")
        return bool(goes_on or _last_place(line) or _LOCAL.match(line))
    if _last_place(last) and not _has_more_entries(last):
        return False
    if _is_error(line) or line[0] in " >" or _LOCAL.match(line) or _BETWEEN_ENTRIES.fullmatch(line):
        return True
    is_another_tools = "(most recent call " in line and not line.endswith(HEADER)
    return not (is_another_tools or is_other_output(line))


def _function(source: list[str], marked: str) -> str:
    """A long entry does not name its function, but shows the source from the start of it."""
    definition = next(filter(None, map(_DEF.match, source)), None)
    if definition and indent_of(definition.string) < indent_of(marked):
        return definition[1]
    if "lambda" in marked:
        return "<lambda>"
    return "<module>" if indent_of(marked) == 4 and marked.strip() != "???" else UNNAMED


def _one_exception(lines: list[str]) -> Iterator[str]:
    own: Iterator[str] = filter(_is_error, lines)
    if _is_error(next(filter(None, lines), "")):  # With ``--tb=line``, only the first has its "E".
        rest = itertools.dropwhile(lambda line: not line, lines)
        own = itertools.takewhile(lambda line: _is_error(line) or line[:1] == " ", rest)
    errors = [f" {line[1:]}" for line in own]
    if not errors:  # pytest prints a group, a separator, or a cause with no frames, as Python does.
        yield from lines
        return
    yield HEADER
    source: list[str] = []
    marked = ""
    for line, following in itertools.pairwise([*lines, ""]):
        if line.startswith("> "):
            marked = f" {line[1:]}"
        elif line[:1] in ("", " ") or _is_error(line) or _LOCAL.match(line):
            source.append(line)
        elif place := _place(line):
            is_short = place.lastindex == 3
            code = following if is_short and following[:1] == " " else marked
            function = place[3] if is_short else _function(source, marked)
            yield from frame(place[1], place[2], function, code.replace("???", ""))
            source, marked = [], ""
        else:
            source = []
    margin = min((indent_of(line) for line in errors if line.strip()), default=0)
    first, *more = (line[margin:] for line in errors)
    is_named = first[:1] == " " or is_exception_line(first)
    yield from (first if is_named else f"AssertionError: {first}", *more)


def _translate(above: list[str], lines: list[str]) -> Iterator[str]:
    if not any(map(_is_error, lines)):
        return
    if not _IS_TITLE.fullmatch(lines[0]):
        entry = itertools.takewhile(_may_be_in_an_entry, reversed(above))
        lines = [*reversed(list(entry)), *lines]
    parts = [list(part) for _, part in itertools.groupby(lines, SEPARATORS.__contains__)]
    texts = ("\n".join(_one_exception(part)).strip("\n") for part in parts)
    yield from "\n\n".join(texts).split("\n")


def _may_be_in_an_entry(line: str) -> bool:
    return line[:1] in ("", " ", ">") or line in SEPARATORS or _has_more_entries(line)


REPORT = Printer(("_ ", ": in ", "E   "), _start, _holds, _translate, is_whole=True)
