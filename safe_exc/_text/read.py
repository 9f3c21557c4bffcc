"""``from_text``: a printed traceback becomes a JSON document, and is read under the same rules."""

import builtins
import re
from collections.abc import Iterable
from typing import Any

from .._json import limits
from .._json.checks import InvalidError
from .._json.read import read_document
from .._json.trust import Trust, already_imported
from .._model.freezing import prints_by_own_code
from .._model.layout import GROUP_NAMES, ClassName, layout_of
from .._policy.shrink import cut_notice
from .._util.errors import DecodeError, WorkerDied
from .ending import message_length
from .frames import FrameDecoder, carets_of
from .grammar import CUT_SHORT
from .literals import KEY, OS_ERROR, value_of
from .log import last_printed
from .printed import Frame, Printed
from .printers.faulthandler import signal_in

# The class of an exception whose own line is not in the text.
UNKNOWN = "safe_exc.RemoteError"
# Python says how many members it left out. We add that many, so that the group prints as it did.
MAX_UNPRINTED = 50_000
MAX_MODULE_PARTS = 20
UNSETTLED = "the lines below may be more of the message, or other output"

_ORIGIN = re.compile(r"Raised on (\S*), pid (\d{1,9})(?: \((.*)\))?")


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
    try:
        return read_document(_Document(printed, trust).data, trust.choose)[0]
    except InvalidError as invalid:
        raise invalid.public() from None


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
    notes = (_ORIGIN.fullmatch(line or "") for line in printed.text[1:])
    if (note := next(filter(None, notes), None)) is not None:
        pairs = (pair.partition("=") for pair in note[3].split(", ")) if note[3] else ()
        return {"host": note[1], "pid": int(note[2]), "labels": {k: v for k, _, v in pairs}}
    return printed.origin and {"host": printed.origin[0], "pid": printed.origin[1]}


class _Document:
    def __init__(self, root: Printed, trust: Trust) -> None:
        self._trust, self._frames = trust, FrameDecoder()
        self._frames_left, self._unprinted_left = limits.MAX_FRAMES, MAX_UNPRINTED
        self._found = [root]
        entries = [self._entry(printed) for printed in self._found]  # It grows as we go.
        self.data = {"format": limits.FORMAT, "version": limits.VERSION, "exceptions": entries}

    def _index(self, printed: Printed) -> int:
        if len(self._found) >= limits.MAX_EXCEPTIONS:
            raise DecodeError(f"the traceback has more than {limits.MAX_EXCEPTIONS:,} exceptions")
        self._found.append(printed)
        return len(self._found) - 1

    def _entry(self, printed: Printed) -> dict[str, Any]:
        module, qualname = split_name(printed.name or UNKNOWN)
        entry: dict[str, Any] = {"class": qualname, "module": module, "origin": origin_of(printed)}
        entry["bases"] = ["builtins:SyntaxError"] if printed.place else []
        entry["frames"] = self._frames_of(printed)
        if printed.before is not None:
            link = "cause" if printed.before_is_cause else "context"
            entry.update({link: self._index(printed.before)}, suppress_context=link == "cause")
        members, gaps = self._members(printed), list(printed.gaps)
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

    def _frames_of(self, printed: Printed) -> list[dict[str, Any]]:
        frames: list[dict[str, Any]] = []
        for frame in printed.frames:
            self._frames_left -= frame.times
            if self._frames_left < 0:
                raise DecodeError(f"the traceback has more than {limits.MAX_FRAMES:,} frames")
            frames += [self._frames.decode(frame)] * frame.times
        return frames

    def _members(self, printed: Printed) -> list[int]:
        members = [self._index(member) for member in printed.members]
        if count := min(printed.unprinted, self._unprinted_left):
            self._unprinted_left -= count
            members += [self._index(Printed(text=[cut_notice("Python did not print it")]))] * count
        return members


def _values(cls: type[BaseException], message: str, place: Frame | None) -> dict[str, Any]:
    """The args and fields of the builtin classes whose messages spell them out."""
    if issubclass(cls, SyntaxError):  # Python prints its fields, and never its ``str()``.
        fields = {"msg": message, **(_place_fields(place) if place else {})}
        return {"fields": fields, **({"message": None} if layout_of(cls).builtin_str else {})}
    if issubclass(cls, KeyError) and KEY.fullmatch(message):
        return {"args": [value_of(message)]}
    if issubclass(cls, OSError) and (match := OS_ERROR.fullmatch(message)):
        fields = {"errno": int(match[1]), "strerror": match[2]}
        files = zip(("filename", "filename2"), filter(None, match.groups()[2:]), strict=False)
        return {"args": [*fields.values()], "fields": fields | {k: value_of(v) for k, v in files}}
    if cls is WorkerDied and (number := signal_in(message)):
        return {"attributes": {"signal": number}}
    return {}


def _place_fields(place: Frame) -> dict[str, Any]:
    fields: dict[str, Any] = {"filename": place.file, "lineno": place.line}
    if place.shown:
        fields["text"] = place.shown[0] + "\n"
    if len(place.shown) > 1 and (carets := carets_of(place.shown[-1])):
        fields.update(offset=carets[0] + 1, end_offset=carets[1] + 1, end_lineno=place.line)
    return fields
