"""Call sites as JSON, and back."""

from collections.abc import Iterable
from typing import Any

from .._traceback.display import locate
from .._traceback.sites import CallSite
from .._traceback.source import Lines
from .checks import (
    MAX_POSITION,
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
from .value_reader import ValueReader
from .value_writer import ValueWriter

# How much of this process's source one document may have us read, to compare it.
MAX_COMPARED_BYTES = 32 << 20


class FrameWriter:
    """The lines around each frame's own go into `sources`, once for the whole document."""

    def __init__(self, values: ValueWriter) -> None:
        self._values = values
        self._lines: dict[tuple[str, str], dict[int, str]] = {}
        self._seen: dict[int, Lines] = {}

    def write(self, site: CallSite) -> dict[str, Any]:
        frame = _write_frame(site)
        if site.values:
            frame["values"] = {k: self._values.write(v) for k, v in site.values if _is_harmless(k)}
        if site.around and site.text and id(site.around) not in self._seen:
            self._seen[id(site.around)] = site.around
            self._lines.setdefault((site.filename, site.version), {}).update(site.around)
        return frame

    def sources(self) -> list[dict[str, Any]]:
        return [
            {
                "file": write_text(name),
                "source_version": version,
                "lines": [[number, write_text(line)] for number, line in sorted(lines.items())],
            }
            for (name, version), lines in self._lines.items()
        ]


def _write_frame(site: CallSite) -> dict[str, Any]:
    frame = {"file": write_text(site.filename), "line": _in_range(site.lineno)}
    frame["function"] = write_text(site.name)
    texts = {"qualname": site.qualname, "module": site.module, "suggestion": site.suggestion}
    if site.text:
        texts.update(source=site.text, source_version=site.version)
    elif site.text is None:
        texts.update(source_version=site.version)
    frame.update((key, write_text(value)) for key, value in texts.items() if value)
    span = site.line, site.end_line, site.column, site.end_column
    frame.update(first_line=_in_range(site.first_line), span=list(map(_in_range, span)))
    if site.variables:
        frame["locals"] = [[write_text(key), write_text(value)] for key, value in site.variables]
    return frame


def _in_range(number: int | None) -> int | None:
    return number if number is not None and 0 <= number <= MAX_POSITION else None


class FrameReader:
    def __init__(self, document: dict[str, Any], values: ValueReader) -> None:
        self._values = values
        # Each file's lines go with the first frame in it, which is enough to list them all.
        self._unused: dict[tuple[str, str], Lines] = {}
        for n, source in enumerate(optional(document, "sources", list) or ()):
            try:
                file = required_text(expect(source, dict), "file")
                version = required_text(source, "source_version")[:16]
                self._unused[file, version] = _read_lines(required(source, "lines", list))
            except InvalidError as invalid:
                raise invalid.within("sources", n) from None

    def read(self, frame: Any) -> CallSite:
        site = _read_frame(frame)
        if self._unused and site.text:
            site = site._replace(around=self._unused.pop((site.filename, site.version), ()))
        if values := optional(frame, "values", dict):
            names = [name for name in values if _is_harmless(expect(name, str, "values"))]
            self._values.take(len(names))
            try:
                site = site._replace(values=tuple((k, self._values.read(values[k])) for k in names))
            except InvalidError as invalid:
                raise invalid.within("values") from None
        return site


def _read_lines(pairs: list[Any]) -> Lines:
    lines = {}
    for n, pair in enumerate(pairs):
        if len(expect(pair, list, "lines", n)) != 2 or not position(pair[0], "lines", n, 0):
            raise InvalidError("expected a line's number and its text", "lines", n)
        lines[int(pair[0])] = read_text(pair[1], "lines", n, 1).partition("\n")[0] + "\n"
    return tuple(sorted(lines.items()))


def _read_frame(frame: Any) -> CallSite:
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
    fields: Any = *file, *names, *lines, text, _read_locals(frame), _read_suggestion(frame)
    return CallSite(*fields)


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
