"""Start the frames of a failure that an engine has delivered with the mark of its worker."""

from collections.abc import Sequence
from types import TracebackType
from typing import TypeGuard

from .._installed import INSTALLED
from .._traceback.context import is_installed
from .._traceback.frames import Rebuilt, frame_for
from .._traceback.mark import MARK_FILE, mark_site
from .._traceback.sites import WORKER, CallSite
from .._traceback.stack import Stack, stack_of
from .._traceback.uncaught import show_marks_if_uncaught
from .._util.cache import Cache
from .._util.cpython import make_frame
from .metadata import metadata_of
from .native import set_traceback, traceback_of
from .origin import describe_process, this_process
from .record import Labels, Record

# With one of these labels, the engine has said which task it was.
_NAME_A_TASK = frozenset(["task", "key", "test"])

# By its line. A pool's worker has the same one for every failure of a task. `frame_for` has a cache
# too, but making and hashing a site for it slows a small failure's round trip.
_marks: Cache[str, Rebuilt] = Cache(256)


def worker_line(root: Record, labels: Labels | None = None) -> str | None:
    """Return the line for this process, or None if it has only passed the failure on."""
    stack = root.frames
    if root.origin and isinstance(stack, Stack) and stack.sites and not stack.sites[0].is_mark():
        host, pid = this_process()
        return mark_line(stack, host, pid, labels)
    return None


def mark_line(stack: Stack, host: str, pid: int, labels: Labels | None = None) -> str:
    if stack.task is None:
        stack.task = _task_among(stack.sites) or ""
    labels = labels or {}
    if stack.task and _NAME_A_TASK.isdisjoint(labels):
        labels = {"task": stack.task, **labels}
    return f"Ran on {describe_process(host, pid, labels)}"


def _task_among(sites: Sequence[CallSite]) -> str | None:
    """The first frames are the engine's. The task is the user's first, or else any other's."""
    engine, other = (sites[0].module or "").partition(".")[0], None
    for site in sites:
        if site.is_mark():
            break
        package = (site.module or "").partition(".")[0]
        if package not in (engine, "safe_exc") and site.filename != "<safe_exc>":
            if not is_installed(site.filename):
                return site.qualname or site.name
            other = other or site
    return other and (other.qualname or other.name)


def _lacks_a_mark(tb: TracebackType | None) -> TypeGuard[TracebackType]:
    return tb is not None and tb.tb_frame.f_code.co_name != WORKER


def marked(tb: TracebackType | None, line: str | None) -> TracebackType | None:
    if not line or not _lacks_a_mark(tb):
        return tb
    INSTALLED.has_marks = True
    show_marks_if_uncaught()
    mark = _marks.get(line) or _marks.put(line, frame_for(mark_site(line), None, ()))
    MARK_FILE.refresh()
    return TracebackType(tb, make_frame(mark.code, mark.frame_globals, {}), 0, mark.lineno)


def add_mark(exc: BaseException, line: str | None) -> None:
    """Only while it has just the frames that it arrived with, and not yet the caller's."""
    metadata = metadata_of(exc)
    if metadata.frames is not None and metadata.frames is traceback_of(exc):
        metadata.frames = marked(metadata.frames, line)
        set_traceback(exc, metadata.frames)


def mark_worker(exc: object) -> None:
    """Start the frames of a failure that has just arrived with a ``<worker>`` frame of its origin.

    It is for one that came as JSON, from a store or by plain pickle. `wrap` and `unpack_text` add
    the mark themselves. Anything else than a received failure with an origin is left alone.
    """
    if isinstance(exc, BaseException):
        metadata = metadata_of(exc)
        if metadata.origin is not None and _lacks_a_mark(metadata.frames):
            add_mark(exc, mark_line(stack_of(metadata.frames), *metadata.origin))
