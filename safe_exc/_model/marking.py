"""Start the frames of a failure that an engine has delivered with the mark of its worker."""

from collections.abc import Sequence
from types import TracebackType
from typing import TypeGuard

from .._installed import INSTALLED
from .._traceback.context import is_installed
from .._traceback.frames import Rebuilt, frame_for
from .._traceback.mark import WORKER_FILE, worker_site
from .._traceback.sites import WORKER, CallSite
from .._traceback.stack import Stack, stack_of
from .._traceback.uncaught import show_worker_lines_if_uncaught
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
_worker_frames: Cache[str, Rebuilt] = Cache(256)


def line_for_this_worker(root: Record, labels: Labels | None = None) -> str | None:
    """Return the line for this process, or None if it has only passed the failure on."""
    stack = root.frames
    if (
        root.origin
        and isinstance(stack, Stack)
        and stack.sites
        and not stack.sites[0].is_worker_frame()
    ):
        host, pid = this_process()
        return _line_for(stack, host, pid, labels)
    return None


def _line_for(stack: Stack, host: str, pid: int, labels: Labels | None = None) -> str:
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
        if site.is_worker_frame():
            break
        package = (site.module or "").partition(".")[0]
        if package not in (engine, "safe_exc") and site.filename != "<safe_exc>":
            if not is_installed(site.filename):
                return site.qualname or site.name
            other = other or site
    return other and (other.qualname or other.name)


def _lacks_worker_frame(tb: TracebackType | None) -> TypeGuard[TracebackType]:
    return tb is not None and tb.tb_frame.f_code.co_name != WORKER


def after_worker_frame(tb: TracebackType | None, line: str | None) -> TracebackType | None:
    if not line or not _lacks_worker_frame(tb):
        return tb
    INSTALLED.has_worker_frames = True
    show_worker_lines_if_uncaught()
    frame = _worker_frames.get(line) or _worker_frames.put(
        line, frame_for(worker_site(line), None, ())
    )
    WORKER_FILE.refresh()
    return TracebackType(tb, make_frame(frame.code, frame.frame_globals, {}), 0, frame.lineno)


def add_worker_frame(exc: BaseException, line: str | None) -> None:
    """Only while it has just the frames that it arrived with, and not yet the caller's."""
    metadata = metadata_of(exc)
    if metadata.frames is not None and metadata.frames is traceback_of(exc):
        metadata.frames = after_worker_frame(metadata.frames, line)
        set_traceback(exc, metadata.frames)


def mark_worker(exc: object) -> None:
    """Start the frames of a failure that has just arrived with a ``<worker>`` frame of its origin.

    It is for one that came as JSON, from a store or by plain pickle. `wrap` and `unpack_text` add
    the mark themselves. Anything else than a received failure with an origin is left alone.
    """
    if isinstance(exc, BaseException):
        metadata = metadata_of(exc)
        if metadata.origin is not None and _lacks_worker_frame(metadata.frames):
            add_worker_frame(exc, _line_for(stack_of(metadata.frames), *metadata.origin))
