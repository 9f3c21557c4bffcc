"""Pair each line of data that ``pack_text`` wrote with the traceback above it."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._json.line import MARK, read_line
from .._traceback.sites import WORKER
from .._util.attempt import or_else
from .lines import Line
from .printed import Printed

# How many lines may wait for a traceback to end. Each can unpack to 2 MB.
MAX_WAITING = 64


class _Packed(NamedTuple):
    line: Line
    # What the document says of itself, as a traceback would print it.
    printed: Printed
    places: set[tuple[Any, Any]]


def _unpack(line: Line, rest: str) -> _Packed:
    document = read_line(rest)[0]
    root = document["exceptions"][0]
    text: list[str | None] = [(root["message"] or "").partition("\n")[0]]
    printed = Printed(name=f"{root['module']}.{root['class']}", text=text, document=document)
    return _Packed(line, printed, {(each["file"], each["line"]) for each in root["frames"]})


class PackedLines:
    def __init__(self) -> None:
        self._waiting: deque[_Packed] = deque(maxlen=MAX_WAITING)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def take(self, line: Line, text: str) -> bool:
        """Keep `line` if it is such a line, and is whole."""
        packed = or_else(None, _unpack, line, text.partition(MARK)[2])
        if packed is not None:
            self._waiting.append(packed)
        return packed is not None

    def claim(self, printed: Printed, first_line: int) -> None:
        """Give `printed` the document that follows it, if one tells of the same failure."""
        start = "".join(printed.lines()[:1])[:100]
        for packed in self._waiting:
            message = packed.printed.lines()[0]
            is_same = packed.printed.short_name() == printed.short_name() and (
                message.startswith(start) or not message
            )
            if is_same and packed.line.number > first_line:
                self._waiting.remove(packed)
                first = next((each for each in printed.frames if each.function != WORKER), None)
                # Otherwise the text has more: the frames of a caller that quoted its worker.
                if first is None or (first.file, first.line) in packed.places:
                    printed.document = packed.printed.document
                return

    def unclaimed(self, before: int) -> Iterator[tuple[int, Printed]]:
        """Give those that follow no traceback. One inside another failure's message is a quote."""
        while self._waiting and self._waiting[0].line.number < before:
            packed = self._waiting.popleft()
            if not packed.line.is_used:
                packed.line.is_used = True
                yield packed.line.number, packed.printed
