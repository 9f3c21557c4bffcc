"""Rich, which draws a box round the frames, and folds each long line to the width of that box.

╭──── Traceback (most recent call last) ────╮
│ /srv/shop.py:4 in take                    │
│                                           │
│ ❱ 4 │   return counts[item]               │
╰───────────────────────────────────────────╯
KeyError: 'nut'
"""

import itertools
import re
from collections.abc import Iterator

from ..._traceback.sites import WORKER
from ..._util.lazy import lazy_pattern
from ..ending import is_other_output
from ..lines import width_of
from ..patterns import FIRST_MEMBER, GROUP_HEADER, HEADER, TITLE, UNNAMED
from .printer import Printer, frame, starting_with

_MEMBER = " Sub-exception #"
# Old Windows consoles get square corners, and an encoding without such characters gets ASCII.
_TOPS, _SIDES, _BOTTOMS = ("╭─", "┌─", "+-"), ("│", "|"), ("╰─", "└─", "+-")
_PLACE = lazy_pattern(r"(?P<file>.+):(?P<line>\d{1,9}) ?in ?(?P<function>\S+)")
# Where the file is not on the disk, Rich does not name it. Our hook adds a worker frame's line.
_NO_FILE = lazy_pattern(r"in (?P<function>\S+)(?: (?P<worker>Ran on .*))?:(?P<line>\d{1,9})")
_MARKED = lazy_pattern(r"[❱>] +\d+(?: (.*))?")
_NO_PLACE = " ❱>╭┌+│|╰└"
_MAX_PLACE, _MAX_DEPTH = 1000, 10


def _holds(_lines: list[str], line: str) -> bool:
    """All that may follow the box, too: a message needs unfolding wherever it ends."""
    if line.startswith(_SIDES) or (line.startswith(_BOTTOMS + _TOPS) and TITLE not in line):
        return True
    return "(most recent call " not in line and not is_other_output(line)


def _unfolded(lines: list[str], width: int) -> Iterator[str]:
    """A line was folded if the next word would not have fitted on it."""
    parts: list[str] = []
    for line, following in itertools.pairwise([*lines, ""]):
        word, room = following.partition(" ")[0], width - width_of(line)
        parts.append(line)
        if not word or word == "[NOTE]" or room < 0 or width_of(word) < room:
            yield "".join(parts)
            parts = []
        elif " " in line or room >= width_of(word[0]):  # Or else one word filled the line.
            parts.append(" ")


def _frames(box: list[str], width: int) -> Iterator[str]:
    """A frame's first line starts at the edge. Source is indented, and locals have a box."""
    for at_edge, group in itertools.groupby(box, lambda line: line[:1] not in _NO_PLACE):
        if not at_edge:
            marked = next(filter(None, map(_MARKED.fullmatch, group)), None)
            yield from [f"    {(marked[1] or '').lstrip('│ ')}"] if marked else ()
            continue
        for place in _places(list(group), width):
            worker = place.get("worker")
            file = WORKER if worker else place.get("file", UNNAMED)
            yield from frame(file, place["line"], place["function"])
            yield from [f"    {worker}"] if worker else ()


def _places(lines: list[str], width: int) -> Iterator[dict[str, str]]:
    """Frames with no source follow each other, so a full line may or may not go on."""
    text = ""
    for line, following in itertools.pairwise([*lines, ""]):
        text = (text + line)[-_MAX_PLACE:]
        is_full = width_of(line + following[:1]) > width
        is_cut = is_full and re.fullmatch(r"[\w>]+", following)
        if not is_cut and (place := _NO_FILE.fullmatch(text) or _PLACE.fullmatch(text)):
            yield place.groupdict()
            text = ""
        elif not is_full:
            text += " "


def _parts(lines: list[str]) -> Iterator[tuple[str | None, list[str]]]:
    """Each box with its top line, and each stretch of text between them with None."""
    rest = iter(lines)
    text: list[str] = []
    for line in rest:
        if not line.startswith(_TOPS):
            text.append(line)
            continue
        yield None, text
        inside = itertools.takewhile(lambda each: each.startswith(_SIDES), rest)
        yield line, [each[2:-1].rstrip() for each in inside]
        text = []
    yield None, text


def _exception(lines: list[str], width: int, depth: int) -> list[str]:
    own: list[str] = []
    members: list[list[str]] = []
    after: list[str] = []
    for top, inside in _parts(lines):
        if top is None:
            (after if members else own).extend(_unfolded(inside, width))
        elif TITLE in top:
            own += (HEADER, *_frames(inside, width - 4))
        elif _MEMBER in top and depth < _MAX_DEPTH:
            members.append(_exception(inside, width - 4, depth + 1))
    if not members:
        return own
    return [*_group("\n".join(own).rstrip("\n").split("\n"), members, depth), *after]


def _group(own: list[str], members: list[list[str]], depth: int) -> Iterator[str]:
    """Python's margins. A member that is itself a group comes with them already."""
    indent = "  " * (depth + 1)
    for line in own:
        yield f"{indent}+ {GROUP_HEADER}" if line == HEADER else f"{indent}| {line}"
    for number, member in enumerate(members, 1):
        yield indent + (FIRST_MEMBER if number == 1 else f"  +{'-' * 16} {number} {'-' * 16}")
        margins = f"{indent}  +", f"{indent}  |"
        is_group = bool(member) and member[0].startswith(margins)
        yield from member if is_group else (f"{indent}  | {line}" for line in member)
    yield f"{indent}  +{'-' * 36}"


def _translate(_above: list[str], lines: list[str]) -> list[str]:
    return _exception(lines, len(lines[0]), 0)


BOX = Printer(
    (TITLE,),
    starting_with(rf"[╭┌+][─-]{{1,400}} {re.escape(TITLE)} [─-]{{1,400}}[╮┐+]"),
    _holds,
    _translate,
)
