"""Call sites as JSON, and back."""

from collections.abc import Iterable
from typing import Any

from .._traceback.display import locate
from .._traceback.sites import CallSite
from .checks import (
    SURROGATE,
    InvalidError,
    expect,
    optional,
    optional_text,
    position,
    read_text,
    required,
    required_text,
    write_text,
)
from .limits import MAX_POSITION

# How much of this process's source one document may have us read, to compare it.
MAX_COMPARED_BYTES = 32 << 20


def write_frame(site: CallSite, *, source: bool, with_locals: bool) -> dict[str, Any]:
    frame = {"file": write_text(site.filename), "line": _in_range(site.lineno)}
    frame["function"] = write_text(site.name)
    texts = {"qualname": site.qualname, "module": site.module, "suggestion": site.suggestion}
    if source and site.text:
        texts.update(source=site.text, source_version=site.version)
    frame.update((key, write_text(value)) for key, value in texts.items() if value)
    span = site.line, site.end_line, site.column, site.end_column
    frame.update(first_line=_in_range(site.first_line), span=list(map(_in_range, span)))
    if with_locals and site.variables:
        frame["locals"] = [[write_text(key), write_text(value)] for key, value in site.variables]
    return frame


def _in_range(number: int | None) -> int | None:
    return number if number is not None and 0 <= number <= MAX_POSITION else None


def read_frame(frame: Any) -> CallSite:
    expect(frame, dict)
    lineno = position(required(frame, "line"), "line")
    span = optional(frame, "span", list) or (lineno, lineno, None, None)
    if len(span) != 4:
        raise InvalidError("expected a line, an end line, a column and an end column", "span")
    line, end_line, column, end_column = (position(n, "span", i) for i, n in enumerate(span))
    # "" and not None, so that the frame never shows a line from this process's disk.
    text = optional_text(frame, "source") or ""
    if text and not text.endswith("\n"):
        text += "\n"
    if line is None:
        line, column, end_column = lineno, None, None
    if not text.isascii() and SURROGATE.search(text):
        column = end_column = None  # To place carets, Python encodes the line.
    if line is not None:
        # Printing visits every line of the span, so the data must have paid for each.
        end_line = min(max(end_line or line, line), line + max(text.count("\n"), 1) - 1)
        text = "\n".join(text.split("\n")[: end_line - line + 1]) + "\n" if text else ""
    first_line = position(frame.get("first_line"), "first_line")
    version = optional_text(frame, "source_version") or ""
    file = required_text(frame, "file"), optional_text(frame, "module"), version[:16]
    names = required_text(frame, "function"), optional_text(frame, "qualname")
    lines = first_line or line or 0, lineno, line, end_line, column, end_column
    return CallSite._make(
        (*file, *names, *lines, text, _read_locals(frame), _read_suggestion(frame))
    )


def _read_locals(frame: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    values = []
    for n, pair in enumerate(optional(frame, "locals", list) or ()):
        if len(expect(pair, list, "locals", n)) != 2:
            raise InvalidError("expected a name and a repr", "locals", n)
        values.append((read_text(pair[0], "locals", n, 0), read_text(pair[1], "locals", n, 1)))
    return tuple(pair for pair in values if _is_harmless(pair[0]))


def _read_suggestion(frame: dict[str, Any]) -> str | None:
    suggestion = optional_text(frame, "suggestion") or ""
    return suggestion if suggestion and _is_harmless(suggestion.removeprefix("self.")) else None


def _is_harmless(name: str) -> bool:
    """Tools obey dunders such as ``__tracebackhide__``, and "Did you mean" encodes each name."""
    return not name.startswith("__") and not SURROGATE.search(name)


def too_costly_to_read(sites: Iterable[CallSite]) -> set[str]:
    unread, room = set(), MAX_COMPARED_BYTES
    for filename in dict.fromkeys(site.filename for site in sites):
        room -= (locate(filename)[1] or 0) if room >= 0 else 0
        if room < 0:
            unread.add(filename)
    return unread
