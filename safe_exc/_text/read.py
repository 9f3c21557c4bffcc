"""``from_text``: a printed traceback becomes a JSON document, and is read under the same rules."""

import builtins
import contextlib
import re
import sys
import textwrap
import traceback
from collections.abc import Iterable
from typing import Any

from .._json.checks import FORMAT, MAX_EXCEPTIONS, MAX_FRAMES, VERSION, InvalidError
from .._json.frames import MAX_COMPARED_BYTES
from .._json.read import exception_from, read_document
from .._json.trust import Trust, already_imported
from .._model.fingerprint import UNKNOWN
from .._model.layout import GROUP_NAMES, ClassName, layout_of
from .._model.origin import is_origin_note, process_in
from .._model.synthetic import prints_by_own_code
from .._policy.size import cut_notice
from .._traceback.display import locate, received_text
from .._traceback.sites import MAX_SPAN_LINES, WORKER
from .._traceback.source import excerpt, read_file
from .._util.errors import DecodeError, WorkerDied
from .ending import UNSETTLED, message_length
from .grammar import CUT_SHORT
from .lines import width_of
from .log import last_printed
from .printed import KEY, OS_ERROR, Frame, Printed, value_of
from .printers.faulthandler import ending_in
from .winerror import errno_for

# Python says how many members it left out. We add that many, so that the group prints as it did.
MAX_UNPRINTED = 5000
MAX_MODULE_PARTS = 20
# One short line can say that a frame repeats any number of times. We make no more than these.
MAX_REPEATS = 5000


def from_text(text: str, *, allow: Iterable[type[BaseException]] | None = None) -> BaseException:
    """Return the last failure that is printed in `text`, or raise `DecodeError`.

    The text can be a whole log, with a prefix on each line. As with `from_dict`, nothing is
    imported and no constructor is called, and `allow` lists the only classes to use.
    """
    trust = Trust(allow)
    if not isinstance(text, str):
        advice = ": decode it first" if isinstance(text, (bytes, bytearray)) else ""
        raise DecodeError(f"from_text() takes a string, but got {type(text).__name__}{advice}")
    printed = last_printed(text)
    if printed is None:
        raise DecodeError("there is no traceback in this text")
    return rebuild(printed, trust)


def rebuild(printed: Printed, trust: Trust) -> BaseException:
    if printed.document is not None:
        with contextlib.suppress(InvalidError):  # The text still says most of it.
            return read_document(printed.document, trust.choose)[0]
    return exception_from(_Document(printed, trust).data, trust)


def split_name(name: str) -> tuple[str, str]:
    """The module and the qualified name. The text does not say where the one ends."""
    parts = (
        name.removeprefix("exceptiongroup.").split(".")
        if name.endswith(GROUP_NAMES)
        else name.split(".")
    )
    if len(parts) == 1:
        return "builtins" if parts[0] in (*vars(builtins), *GROUP_NAMES) else "__main__", parts[0]
    starts = range(min(len(parts), MAX_MODULE_PARTS))
    splits = [(".".join(parts[:n]) or "__main__", ".".join(parts[n:])) for n in starts]
    for module, qualname in reversed(splits):
        if issubclass(type(already_imported(module, qualname)), type):
            return module, qualname
    is_local = [part == "<locals>" for part in (*parts[1:], "")]
    guesses = (n for n, part in enumerate(parts) if is_local[n] or part.lstrip("_")[:1].isupper())
    return splits[min(next(guesses, len(parts) - 1), len(splits) - 1)]


def origin_of(printed: Printed) -> dict[str, Any] | None:
    """Read it from our note, or else from the line of the first worker, whose frame comes last."""
    marks = (line for frame in printed.frames if frame.function == WORKER for line in frame.shown)
    lines = *filter(is_origin_note, printed.lines()[1:]), *reversed([*marks])
    if (found := next(filter(None, map(process_in, lines)), None)) is not None:
        return dict(zip(("host", "pid", "labels"), found, strict=True))
    return printed.origin and {"host": printed.origin[0], "pid": printed.origin[1]}


class _Document:
    def __init__(self, root: Printed, trust: Trust) -> None:
        self._trust, self._frames = trust, FrameDecoder()
        self._frames_left, self._unprinted_left = MAX_FRAMES, MAX_UNPRINTED
        self._repeats_left = MAX_REPEATS
        self._found = [root]
        entries = [self._entry(printed) for printed in self._found]  # It grows as we go.
        self.data = {"format": FORMAT, "version": VERSION, "exceptions": entries}

    def _index(self, printed: Printed) -> int:
        if len(self._found) >= MAX_EXCEPTIONS:
            raise DecodeError(f"the traceback has more than {MAX_EXCEPTIONS:,} exceptions")
        self._found.append(printed)
        return len(self._found) - 1

    def _entry(self, printed: Printed) -> dict[str, Any]:
        module, qualname = split_name(printed.name or UNKNOWN)
        entry: dict[str, Any] = {"class": qualname, "module": module, "origin": origin_of(printed)}
        entry["bases"] = ["builtins:SyntaxError"] if printed.place else []
        gaps = list(printed.gaps)
        entry["frames"] = self._frames_of(printed, gaps)
        if printed.before is not None:
            link = "cause" if printed.before_is_cause else "context"
            entry.update({link: self._index(printed.before)}, suppress_context=link == "cause")
        members = self._members(printed, gaps)
        name = ClassName(module, qualname, qualname.rpartition(".")[2], tuple(entry["bases"]))
        cls = self._trust.choose(name, group=bool(members))
        counted = printed.count_line() if members or qualname in GROUP_NAMES else None
        if counted is not None and int(counted[1][1]) > len(printed.members) + printed.unprinted:
            gaps.append(CUT_SHORT)
        length = counted[0] + 1 if counted else message_length(printed)
        message = "\n".join(printed.lines()[:length])
        notes = [*printed.text[length:], *map(cut_notice, dict.fromkeys(gaps))]
        if printed.unsettled:
            notes += cut_notice(UNSETTLED), *printed.unsettled
        if notes:
            entry["notes"] = notes
        entry.update(message=message, args=[message] if message else [])
        # A class's own code would need attributes that the text does not have.
        entry["pin_message"] = prints_by_own_code(cls)
        if members:
            own = message.removesuffix(counted[1][0]) if counted else message
            entry.update(members=members, group_message=own, args=[own, []], members_arg=1)
        else:
            entry.update(_values(cls, message, printed.place))
        return entry

    def _frames_of(self, printed: Printed, gaps: list[str]) -> list[dict[str, Any]]:
        frames: list[dict[str, Any]] = []
        for frame in printed.frames:
            self._frames_left -= frame.times
            if self._frames_left < 0:
                raise DecodeError(f"the traceback has more than {MAX_FRAMES:,} frames")
            repeats = min(frame.times - 1, self._repeats_left)
            self._repeats_left -= repeats
            frames += [self._frames.decode(frame)] * (1 + repeats)
        if left_out := sum(frame.times for frame in printed.frames) - len(frames):
            gaps.append(f"{left_out:,} more repeats of its frames are left out")
        return frames

    def _members(self, printed: Printed, gaps: list[str]) -> list[int]:
        members = [self._index(member) for member in printed.members]
        if count := min(printed.unprinted, self._unprinted_left):
            self._unprinted_left -= count
            members += [self._index(Printed(text=[cut_notice("Python did not print it")]))] * count
        if count < printed.unprinted:
            gaps.append(f"{printed.unprinted - count:,} more members are left out")
        return members


def _values(cls: type[BaseException], message: str, place: Frame | None) -> dict[str, Any]:
    """The args and fields of the builtin classes whose messages spell them out."""
    if issubclass(cls, SyntaxError):  # Python prints its fields, and never its ``str()``.
        fields = {"msg": message, **(_place_fields(place) if place else {})}
        return {"fields": fields, **({"message": None} if layout_of(cls).builtin_str else {})}
    if issubclass(cls, KeyError) and KEY.fullmatch(message):
        return {"args": [value_of(message)]}
    if issubclass(cls, OSError) and (match := OS_ERROR.fullmatch(message)):
        number, is_windows = int(match[2]), match[1] == "WinError"
        args = [errno_for(number) if is_windows else number, match[3]]
        fields = {"errno": args[0], "strerror": args[1]}
        fields |= {"winerror": number} if is_windows else {}
        files = zip(("filename", "filename2"), filter(None, match.groups()[3:]), strict=False)
        return {"args": args, "fields": fields | {k: value_of(v) for k, v in files}}
    if cls is WorkerDied and (ending := ending_in(message)):
        return {"attributes": ending}
    return {}


def _place_fields(place: Frame) -> dict[str, Any]:
    fields: dict[str, Any] = {"filename": place.file, "lineno": place.line}
    if place.shown:
        fields["text"] = place.shown[0] + "\n"
    if len(place.shown) > 1 and (carets := carets_of(place.shown[-1])):
        fields.update(offset=carets[0] + 1, end_offset=carets[1] + 1, end_lineno=place.line)
    return fields


# FRAMES
#
# Turn a printed frame into the JSON form of one, with its source and the span of its carets.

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
