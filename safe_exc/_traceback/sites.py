"""One entry of a traceback, as plain data."""

import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

from .._util.attempt import or_else
from .._util.containers import Cache
from .._util.cpython import is_made_frame
from .source import (
    Lines,
    SourceFile,
    code_digest,
    excerpt,
    file_of,
    is_installed,
    lines_around,
    sent_code,
)
from .variables import Variables

MAX_SITES = 8192
MAX_SHARED_TEXT = 5000
MAX_SPAN_LINES = 1000
# A rebuilt frame's globals hold its site under this name, so that it can be sent onward.
REBUILT = "__safe_exc__"
# The file and the name of the frame that marks where a worker begins. See `worker_frame`.
WORKER = "<worker>"


class CallSite(NamedTuple):
    """One entry of a traceback.

    Stored pickles hold these fields in this order. Add a new one last, with a default.
    """

    filename: str
    module: str | None
    # A digest of the file. If there is no `text`, it may be one of the code: see `code_digest`.
    version: str
    name: str
    # None where it equals `name`.
    qualname: str | None
    first_line: int
    lineno: int | None
    # The span that the carets mark. Its line can differ from the traceback's `lineno`.
    line: int | None
    end_line: int | None
    column: int | None
    end_column: int | None
    # The whole lines of the span. None shows what the receiver has there, and "" shows nothing.
    text: str | None
    variables: Variables = ()
    # The name for a NameError's "Did you mean".
    suggestion: str | None = None
    # The lines of the function, or of the file, that a debugger lists.
    around: Lines = ()
    # Locals that travel as values, where `variables` has reprs.
    values: tuple[tuple[str, Any], ...] = ()

    def is_worker_frame(self) -> bool:
        return self.filename == WORKER and self.name == WORKER

    def is_shareable(self) -> bool:
        """Whether a cache may hold it: it is small, and says nothing about one failure."""
        texts = self.filename, self.module, self.name, self.qualname, self.text, self.suggestion
        size = sum(map(len, filter(None, (*texts, *dict(self.around).values()))))
        has_self = self.suggestion is not None and self.suggestion.startswith("self.")
        return not (self.variables or self.values or has_self) and size <= MAX_SHARED_TEXT


# By id() of the code, which compares equal across files. Each entry keeps its code alive.
_sites: Cache[tuple[int, int, int], tuple[CallSite, CodeType]] = Cache(MAX_SITES)


def walk(tb: TracebackType | None) -> Iterator[TracebackType]:
    while tb is not None:
        yield tb
        tb = tb.tb_next


def is_rebuilt(frame: FrameType) -> bool:
    return REBUILT in frame.f_globals and is_made_frame(frame)


def site_of(entry: TracebackType) -> CallSite:
    code = entry.tb_frame.f_code
    key = id(code), entry.tb_lasti, entry.tb_lineno  # A hand-made entry can claim any line.
    if (known := _sites.get(key)) is not None:
        return known[0]
    site = _read_site(entry)
    if site.is_shareable():
        _sites.put(key, (site, code))
    return site


def _read_site(entry: TracebackType) -> CallSite:
    frame = entry.tb_frame
    if is_rebuilt(frame):
        return frame.f_globals[REBUILT][0]  # type: ignore[no-any-return]
    code = frame.f_code
    line = end_line = column = end_column = None
    if sys.version_info >= (3, 11) and entry.tb_lasti >= 0:
        positions = itertools.islice(code.co_positions(), entry.tb_lasti // 2, None)
        line, end_line, column, end_column = next(positions, (None,) * 4)
    if line is None:
        line = entry.tb_lineno
    text, version = None, ""
    around: Lines = ()
    if line is not None and line > 0:
        end_line = min(max(end_line or line, line), line + MAX_SPAN_LINES)
        text, version, around = _source_of(code, file_of(code, frame.f_globals), line, end_line)
    module = frame.f_globals.get("__name__")
    qualname = getattr(code, "co_qualname", code.co_name)
    return CallSite(
        str.__str__(code.co_filename),
        module if type(module) is str else None,
        version,
        str.__str__(code.co_name),
        None if qualname == code.co_name else qualname,
        code.co_firstlineno,
        entry.tb_lineno,
        line,
        end_line,
        column,
        end_column,
        text,
        around=around,
    )


def _source_of(
    code: CodeType, file: SourceFile, line: int, end_line: int
) -> tuple[str | None, str, Lines]:
    """Return a site's `text`, `version` and `around`."""
    if not file.lines:
        return None, or_else("", code_digest, code), ()
    text = excerpt(file.lines, line, end_line) or None
    if not text or is_installed(code.co_filename):
        return text, file.version, ()
    return text, file.version, or_else((), lines_around, file.lines, code, line, end_line)


def with_own_source(site: CallSite) -> CallSite:
    """Add the file's name and lines to `site`, if it ran code that this process has sent."""
    if site.text or not site.line or (code := sent_code(site.version, site.name)) is None:
        return site
    text, version, around = _source_of(code, file_of(code), site.line, site.end_line or site.line)
    filename = str.__str__(code.co_filename)
    return site._replace(filename=filename, text=text, version=version, around=around)
