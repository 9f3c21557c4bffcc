"""Build a real frame for a call site that ran in another process."""

from collections.abc import Container
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

from .._util.containers import Cache
from .._util.cpython import make_code
from .display import ShownFile, file_that_shows, is_on_another_host
from .sites import MAX_SITES, REBUILT, CallSite, with_own_source
from .variables import Shown
from .worker_frame import WORKER_FILE, WorkerFile


class Rebuilt(NamedTuple):
    """What a frame is made from. Each failure gets its own frames, as debuggers write to them."""

    code: CodeType
    frame_globals: dict[str, Any]
    frame_locals: dict[str, Any]
    lineno: int
    file: ShownFile | WorkerFile | None


_frames: Cache[CallSite, Rebuilt] = Cache(MAX_SITES)


def frame_for(site: CallSite, load: object, unread: Container[str]) -> Rebuilt:
    """Return what builds the frame for `site`. Files named in `unread` are not opened."""
    known = None if site.variables or site.values else _frames.get(site)
    if known is not None and (known.file is None or known.file.refresh(load)):
        return known
    rebuilt = _build(with_own_source(site), may_read=site.filename not in unread)
    return _frames.put(site, rebuilt) if site.is_shareable() else rebuilt


def _file_of(site: CallSite, *, may_read: bool) -> tuple[str, ShownFile | WorkerFile | None]:
    """Return the name under which the frame prints, and what keeps its lines in ``linecache``."""
    if site.is_worker_frame():
        return WORKER_FILE.name_for(site.text), WORKER_FILE
    # A tracer, such as a coverage tool's, looks for the file, and no path may hold a NUL.
    filename = site.filename.replace("\0", "\\x00")
    if is_on_another_host(filename):  # So that no tool takes it for a path to look at.
        filename = f"[remote] {filename}"
    line = site.line or 0
    file = file_that_shows(filename, site.version, line, site.text, site.around, may_read=may_read)
    return filename if file is None else file.name, file


def _build(site: CallSite, *, may_read: bool) -> Rebuilt:
    filename, file = _file_of(site, may_read=may_read)
    # Holding the file keeps its lines in ``linecache`` for as long as the frame lives.
    frame_globals: dict[str, Any] = {"__file__": filename, REBUILT: (site, file)}
    frame_globals["__builtins__"] = __builtins__
    if file is WORKER_FILE:
        frame_globals["__loader__"] = filename
    if site.module is not None:
        frame_globals["__name__"] = site.module
    frame_locals: dict[str, Any] = {name: Shown(value) for name, value in site.variables}
    frame_locals.update(site.values)
    # Python suggests names that it finds in the frame.
    if site.suggestion and site.suggestion.startswith("self."):
        frame_locals["self"] = SimpleNamespace(**{site.suggestion.removeprefix("self."): ...})
    elif site.suggestion:
        frame_globals.setdefault(site.suggestion, ...)
    names = filename, site.name, site.qualname or site.name
    span = site.line, site.end_line, site.column, site.end_column
    code = make_code(names, site.first_line, span)
    lineno = -1 if site.lineno is None else site.lineno
    return Rebuilt(code, frame_globals, frame_locals, lineno, file)
