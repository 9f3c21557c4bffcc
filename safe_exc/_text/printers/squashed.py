"""Python's own traceback, after something has put spaces in place of its newlines.

Traceback (most recent call last): File "shop.py", line 4, in take return counts[item] KeyError: 1
"""

import itertools
import keyword
import re
from collections.abc import Iterator, Sequence

from ..._util.lazy import lazy_pattern
from ..grammar import parse
from ..patterns import (
    CAUSE,
    CONTEXT,
    GROUP_HEADER,
    HEADER,
    IN_A_MESSAGE,
    UNNAMED,
    looks_like_a_class,
    names_an_exception,
)
from ..prefixes import MAX_PREFIX
from ..printed import Printed
from .printer import Printer, frame, no_more_lines, under

_PLACE = r'File "(?P<file>[^"]{0,1000})", line (?P<line>\d{1,9})'
_MARK = lazy_pattern(
    rf"{_PLACE}(?P<within>, in\b)?|{re.escape(HEADER)}|{CAUSE}|{CONTEXT}"
    r"|(?P<repeated>\[Previous line repeated \d{1,18} more times?\])"
)
# A template's frames, and those of Cython's modules, have names with spaces.
_FUNCTION = lazy_pattern(
    r"""\s*(<[^<>]{1,100}>|top-level template code|block ["']\w+["']|init [\w.]+$"""
    r"|[\w.]+(?=\s|$)(?! =))"
)
# A string in a line of source, which is passed over, or a name that a colon follows.
_NAME = lazy_pattern(
    r"""(?<!\w)\w{0,2}(?:"[^"]*"|'[^']*')"""
    r"|(?<![^\s)\]^~])(?<!except )(?<!raise )(?<!class )([^\W\d][\w.<>]{0,300})(:(?=\s|$)|$)"
)
_JOINT = lazy_pattern(rf"""{re.escape(HEADER)}( ?[^\s"']{{1,6}}?) {{0,8}}File \"""")
# How far above an exception's own line its last frame can be.
_NEAR = 10
_CARETS = lazy_pattern(r"(?<![\s~^])\s+[~^][~^\s]*$")
_OTHER_WORDS = lazy_pattern(
    r" (?=(?:Call stack:|I[ ']|[Tt]hanks?\b|[Aa]ny(?:one| ideas?| help)\b))"
)
_KEY = lazy_pattern(r"""KeyError: (?:u?'[^']*'|"[^"]*"|\d+)(?= \w)""")


def _function_and_rest(text: str) -> tuple[str, str]:
    """A web page takes "<module>" for a tag, and then the source comes first."""
    name = _FUNCTION.match(text)
    if name is None or keyword.iskeyword(name[1]):
        return UNNAMED, text
    return name[1], text[name.end() :]


def has_source(line: str) -> bool:
    """Whether more than a function's name follows the place of a frame."""
    mark = _MARK.search(line)
    return bool(mark and mark["within"] and _function_and_rest(line[mark.end() :])[1].strip())


def _ends_for_certain(name: str) -> bool:
    """Frames can follow an exception's own line too, as when ``logging`` adds its caller's."""
    return name.endswith(":") and names_an_exception(name)


def _own_line_in(text: str, *, is_last: bool) -> int:
    """Return where the exception's own line starts, after a line of source, or else the end."""
    fallback = None
    for name in _NAME.finditer(text):
        if name[1] and (looks_like_a_class if is_last else _ends_for_certain)(name[0]):
            return name.start()
        last = (name[1] or "").rpartition(".")[2]
        is_class = (last.istitle() and not keyword.iskeyword(last)) or last in ("error", "timeout")
        if fallback is None and is_last and is_class and name[2] == ":":
            fallback = name.start()
    return len(text) if fallback is None else fallback


def apart(text: str, *, ends: bool = False) -> Iterator[str]:
    """Give the lines that Python printed. With `ends`, the exception's own may be among them."""
    mark = _MARK.search(text)
    while mark:
        following = _MARK.search(text, mark.end())
        rest, own = text[mark.end() : following and following.start()], ""
        if mark["file"] is not None:
            function, rest = _function_and_rest(rest) if mark["within"] else (None, rest)
            is_last = not (following and (following["line"] or following["repeated"]))
            start = _own_line_in(rest, is_last=is_last) if ends else len(rest)
            rest, own = rest[:start], rest[start:]
            yield from frame(mark["file"], mark["line"], function, _CARETS.sub("", rest))
        else:
            own = rest
            yield from [f"  {mark[0]}"] if mark["repeated"] else _alone(mark[0])
        if own := own.strip():
            yield own
            # Frames after this are no longer its own, unless a chain leads to them.
            if following and following[0] not in (CAUSE, CONTEXT, HEADER):
                return
        mark = following


def _alone(line: str) -> list[str]:
    return [line] if line == HEADER else ["", line, ""]


def _with_spaces(line: str) -> str:
    """What stands between the header and the first frame stands for each newline, as "<br>" may."""
    joint = _JOINT.search(line)
    return line.replace(joint[1], " ") if joint else line


def _first_mark(above: Sequence[str], line: str) -> int:
    """Return where a traceback starts that has several of its lines in this one, or -1."""
    if HEADER not in line and line.count('File "') == 1 and ": " not in line.partition(", in ")[2]:
        return -1
    line = _with_spaces(line)
    if (mark := _MARK.search(line)) is None or GROUP_HEADER in line:
        return -1
    if following := _MARK.search(line, mark.end()):
        is_squashed = mark[0] != HEADER or not line[mark.end() : following.start()].strip()
    else:
        is_squashed = bool(mark["within"]) and looks_like_a_class([*apart(line, ends=True)][-1])
    near = itertools.islice(reversed(above), _NEAR)
    is_quote = IN_A_MESSAGE.search(line, 0, mark.start()) and any(map(_is_one_frame, near))
    return mark.start() if is_squashed and not is_quote else -1


def _is_one_frame(line: str) -> bool:
    return line.count('File "') == 1 and HEADER not in line


def _start_of_whole(above: Sequence[str], line: str) -> int:
    start = -1 if line.endswith(HEADER) and 'File "' not in line else _first_mark(above, line)
    if start < 0 or not line.startswith(HEADER, start):
        return -1
    has_end = [*apart(_with_spaces(line), ends=True)][-1][:1] not in ("", " ")
    return 0 if has_end else -1


def _start_of_part(above: Sequence[str], line: str) -> int:
    """The log's other lines have the rest of it."""
    start = _first_mark(above, line)
    is_prefix = 0 < start < MAX_PREFIX and line[:start].strip() and under(line[:start], above)
    return start - 2 * line[:start].endswith("  ") if is_prefix else min(start, 0)


def _whole(_above: list[str], lines: list[str]) -> Iterator[Printed]:
    before, _, rest = _with_spaces(lines[0]).partition(HEADER)
    text = HEADER + rest
    # Quotes or backticks around it show where it ends.
    opening = "`" if before.replace("```", "").count("`") % 2 else before.rstrip(" ")[-1:]
    if opening in ("`", "'", '"') and (end := text.rfind(opening)) > text.rfind('", line '):
        text = text[:end].rstrip("`")
    failures: list[list[str]] = []
    for line in apart(text, ends=True):
        is_chained = bool(failures) and failures[-1][-2:-1] in ([CAUSE], [CONTEXT])
        failures += [[]] if line == HEADER and not is_chained else []
        failures[-1].append(line)
    for *frames, own in failures:
        own = own.partition("```")[0].rstrip(" ")
        key = _KEY.match(own)
        own, *words = (key[0], own[key.end() + 1 :]) if key else _OTHER_WORDS.split(own, maxsplit=1)
        if printed := parse([*frames, own]):
            printed.unsettled, printed.is_in_doubt = words, bool(words)
            yield printed


def _part(_above: list[str], lines: list[str]) -> Iterator[str]:
    return apart(_with_spaces(lines[0]), ends=True)


WHOLE = Printer((HEADER,), _start_of_whole, no_more_lines, _whole)
PART = Printer(('File "',), _start_of_part, no_more_lines, _part)
