"""Undo what a log puts after each line of a traceback: a suffix, or the rest of a record.

[09:00:00] ERROR - Traceback (most recent call last):: chan="stderr": source="task"
{"time": "09:00:00", "event": "  File \\"shop.py\\", line 4, in take", "chan": "stderr"}

The suffix is moved to the end of the prefix, where it still tells one writer from another.
"""

import dataclasses
import re
from collections.abc import Callable

from .._util.lazy import lazy_pattern
from .ending import is_other_output
from .lines import Line
from .patterns import HEADER, IN_A_MESSAGE, is_escaped
from .prefixes import MAX_GAP, MAX_PREFIX, Shape, prefix_like, suffix_like
from .printed import unescaped

MAX_KNOWN = 8
# The lines that show what comes before and after them: a header, or a frame that fields follow.
_LANDMARK = lazy_pattern(
    rf"(?:  \+ Exception Group )?{re.escape(HEADER)}"
    r'|  File "[^"]+", line \d+, in [\w.<>]+(?=:? +\w+=)'
)
_END_OF_STRING = lazy_pattern(r"""(?:\\r)?(\\n)?(["'])""")
# A line of ``pprint``: an item of a list, or a piece of a long string.
_ITEM = lazy_pattern(r"""b?(['"])((?:(?!\1)[^\\]|\\.)*)\1([,\])}]*)""")
# Its lines get this prefix, so that what follows them is not taken for more of the message.
_IN_A_LITERAL = "literal: "
# After a record of several lines, Airflow's page has its fields only once.
_AIRFLOWS_FIELDS = lazy_pattern(r'(?:: \w{1,30}="[^"]{0,200}"){0,9}: source="[\w.]+"$')


@dataclasses.dataclass(slots=True)
class _Wrapping:
    prefix: Shape
    suffix: re.Pattern[str]
    # Whether each line is a string's literal.
    is_quoted: bool
    # The number of the last line that had it.
    last: int
    # Other output can run on from a header, so only a frame shows that it is a suffix.
    is_certain: bool = False

    def undo(self, text: str) -> str | None:
        split = self.prefix.split(text)
        # ``repr()`` chooses its quotes for each line.
        if split is None or (self.is_quoted and split[1][:1] not in ("'", '"')):
            return None
        rest = split[1]
        if (suffix := self.suffix.search(rest, max(len(rest) - MAX_PREFIX, 0))) is None:
            return None
        own = rest[: suffix.start()].rstrip(" ")
        if self.is_quoted:
            own = unescaped(own[1:-1]).rstrip("\r\n")
        return f"{text[: len(text) - len(rest)]}{suffix[0].strip() or '-'} {own}"


class Suffixes:
    def __init__(self) -> None:
        self._known: list[_Wrapping] = []
        # While ``pprint`` goes on with a traceback: the pieces so far of its current line.
        self._pieces: list[str] | None = None
        self._has_newlines = False

    def is_busy(self) -> bool:
        return bool(self._known) or self._pieces is not None

    def undo(self, line: Line, is_in_a_traceback: Callable[[], bool]) -> list[Line]:
        """Return the line with its text changed, or for ``pprint``, the lines that it completes."""
        text = line.text.rstrip(" ")
        if self._pieces is not None:
            if text[:1] == " " and (item := _ITEM.fullmatch(text.lstrip(" "))):
                return self._join(line, item, self._pieces)
            self._pieces = None
        if self._known and self._undo_known(line, text):
            return [line]
        is_near = not text.endswith(HEADER) if HEADER in text else "=" in text and ", in " in text
        # A message can speak of a traceback.
        if (
            is_near
            and len(text) < MAX_PREFIX
            and (is_other_output(text) or not is_in_a_traceback())
        ):
            self._learn(line, text)
        if text[-1:] == '"' and ': source="' in text and line.text.startswith(text):
            fields = _AIRFLOWS_FIELDS.search(text, max(len(text) - MAX_PREFIX, 0))
            line.text = text[: fields.start()] if fields and not is_other_output(text) else text
        return [line]

    def _join(self, line: Line, item: re.Match[str], pieces: list[str]) -> list[Line]:
        line.is_used = True
        pieces.append(unescaped(item[2]))
        if self._has_newlines and not (item[3] or pieces[-1].endswith("\n")):
            return []
        self._pieces = None if item[3].strip(",") else []
        texts = "".join(pieces).removesuffix("\n").split("\n")
        return [Line(line.number, _IN_A_LITERAL + each) for each in texts]

    def _undo_known(self, line: Line, text: str) -> bool:
        is_frame = "File " in text and ", line " in text
        for each in self._known.copy():
            is_wanted = each.is_certain or is_frame or HEADER in text
            if is_wanted and (undone := each.undo(text)) is not None:
                each.is_certain |= is_frame
                each.last, line.text = line.number, undone
                return True
            is_plain = text.endswith(HEADER) or (is_frame and not each.is_certain)
            if is_plain or line.number - each.last > MAX_GAP:
                self._known.remove(each)
        return False

    def _learn(self, line: Line, text: str) -> None:
        if (found := _LANDMARK.search(text)) is None:
            return
        before, after = text[: found.start()], text[found.end() :]
        if not after or "File " in after or IN_A_MESSAGE.search(before):
            return
        if end := _END_OF_STRING.match(after):
            if not before.endswith(end[2]):
                return
            before, after = before[:-1], after[end.end() :]
            if after == "," or (not after and end[1] and before.endswith(("(", ": "))):
                line.text = _IN_A_LITERAL + found[0]
                self._pieces, self._has_newlines = [], bool(end[1])
                return
        elif is_escaped(text):
            return
        suffix = suffix_like(after if end else after.lstrip(" "))
        wrapping = _Wrapping(prefix_like(before).shape, suffix, bool(end), line.number)
        if undone := wrapping.undo(text):
            self._known = [wrapping, *self._known][:MAX_KNOWN]
            wrapping.is_certain, line.text = HEADER not in text, undone
