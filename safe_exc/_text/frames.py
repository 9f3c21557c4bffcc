"""Turn a printed frame into the JSON form of one, with its source and the span of its carets."""

import re
import sys
import textwrap
import traceback
from typing import Any

from .._json.frames import MAX_COMPARED_BYTES
from .._traceback.display import locate, received_text
from .._traceback.sites import MAX_SPAN_LINES
from .._traceback.source import excerpt, read_file
from .lines import width_of
from .printed import Frame

_CARETS = re.compile(r"([ \t]*)([~^]+) *")
_LEFT_OUT = re.compile(r" *\.\.\.<(\d{1,9}) lines>\.\.\.")


def carets_of(line: str) -> tuple[int, int] | None:
    """The columns at which they start and stop."""
    match = _CARETS.fullmatch(line)
    return match and match.span(2)


def _byte_offset(line: str, column: int) -> int:
    """A wide character takes two columns, and Python counts a span in UTF-8 bytes."""
    if line.isascii():
        return min(column, len(line))
    size = 0
    for character in line:
        if column <= 0:
            break
        column -= width_of(character)
        size += len(character.encode("utf-8", "surrogatepass"))
    return size


class FrameDecoder:
    """Python prints source without its indentation. If the file is here, we take that from it."""

    def __init__(self) -> None:
        self._room = MAX_COMPARED_BYTES
        self._is_readable: dict[str, bool] = {}
        self._done: dict[object, dict[str, Any]] = {}

    def decode(self, frame: Frame) -> dict[str, Any]:
        key = frame.file, frame.line, frame.function, *frame.shown
        if key not in self._done:
            self._done[key] = {
                "file": frame.file,
                "line": frame.line,
                "function": frame.function or "<module>",
                **(self._source(frame, frame.line) if frame.line and frame.shown else {}),
            }
        return self._done[key]

    def _source(self, frame: Frame, first: int) -> dict[str, Any]:
        # None for each line that Python left out.
        lines: list[str | None] = []
        start = stop = None
        for shown in frame.shown:
            if lines and (carets := carets_of(shown)):
                line = lines[-1] or ""
                start = _byte_offset(line, carets[0]) if len(lines) == 1 else start
                stop = _byte_offset(line, carets[1])
            elif lines and (left_out := _LEFT_OUT.fullmatch(shown)):
                lines += [None] * min(int(left_out[1]), max(MAX_SPAN_LINES - len(lines), 0))
            elif lines or not carets_of(shown):
                lines.append(shown)
        if not lines:
            return {}
        if start is None and len(lines) > 1:  # Python prints several lines only for a span.
            start = len(lines[0] or "") - len((lines[0] or "").lstrip())
            stop = _byte_offset(lines[-1] or "", sys.maxsize)
        last = first + len(lines) - 1
        decoded = _with_span("".join(f"{line or ''}\n" for line in lines), first, last, start, stop)
        local = self._local_text(frame.file, first, last)
        indent = _indent_of(local, lines)
        if indent is None:
            return decoded
        same = _with_span(
            local, first, last, *(n if n is None else n + indent for n in (start, stop))
        )
        return same if None not in lines or _shows_no_more(same, frame) else decoded

    def _local_text(self, name: str, first: int, last: int) -> str:
        if name not in self._is_readable:
            size = locate(name)[1]
            self._room -= size or 0
            self._is_readable[name] = size is not None and self._room >= 0
        if not self._is_readable[name]:
            return received_text(name, first, last)
        return excerpt(read_file(name).lines, first, last)


def _with_span(text: str, *span: int | None) -> dict[str, Any]:
    return {"source": text, "span": list(span)}


def _indent_of(local: str, printed: list[str | None]) -> int | None:
    """How far the local text is indented beyond the printed lines, or None if it differs."""
    lines = textwrap.dedent(local).split("\n")[:-1]
    if len(lines) != len(printed):
        return None
    if any(b is not None and a.rstrip() != b.rstrip() for a, b in zip(lines, printed, strict=True)):
        return None
    return local.index("\n") - len(lines[0])


def _shows_no_more(decoded: dict[str, Any], frame: Frame) -> bool:
    """Printing must show no line from this disk that the text did not carry."""
    if sys.version_info < (3, 13):
        return True  # Only the first line is printed.
    first, last, start, stop = decoded["span"]
    summary = traceback.FrameSummary(
        "", first, "", line=decoded["source"], end_lineno=last, colno=start, end_colno=stop
    )
    shown = traceback.StackSummary().format_frame_summary(summary).split("\n")[1:-1]
    return [line[4:] for line in shown] == frame.shown
