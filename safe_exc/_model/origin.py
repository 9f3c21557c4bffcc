"""Which process first sent an exception, and the ``<worker>`` frame that says so."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, TypeGuard

from .._installed import INSTALLED
from .._traceback.frames import Rebuilt, frame_for
from .._traceback.sites import WORKER, CallSite
from .._traceback.source import is_installed
from .._traceback.stack import Stack, stack_of
from .._traceback.task import Place, after_the_caller, is_tasks, without_the_engine
from .._traceback.worker_frame import WORKER_FILE, show_worker_lines_if_uncaught, worker_site
from .._util.containers import Cache
from .._util.cpython import make_frame
from .._util.errors import WorkerDied, require_exception
from .._util.lazy import lazy_pattern
from .._util.public import PublicName
from .engines import wrapped_cause
from .metadata import NO_METADATA, metadata_of
from .native import set_traceback, traceback_of
from .record import Labels, Record, Sender, add_note

if sys.platform == "win32":  # Elsewhere the host's name is to be had without this slow import.
    import socket

_NOTE = "Raised on "
_PROCESS = lazy_pattern(r"Ra(?:ised|n) on (\S*), pid (\d{1,9})(?: \((.*)\))?")
_BETWEEN_LABELS = lazy_pattern(r", (?=[\w.-]{1,100}=)")


class Origin:
    """The ``host`` and ``pid`` of the process that first sent an exception.

    ``labels`` holds what the engine and the sender's policy said about it, and ``task`` is the
    name of the task that raised it, or None. Origins compare by host and pid alone.
    """

    __slots__ = ("host", "labels", "pid", "task")

    def __init__(
        self, host: str, pid: int, labels: Labels | None = None, task: str | None = None
    ) -> None:
        self.host = host
        self.pid = pid
        self.labels: dict[str, Any] = dict(labels or {})
        self.task = task or task_in(self.labels, [])

    def __repr__(self) -> str:
        labels = f", labels={self.labels!r}" if self.labels else ""
        task = "" if self.task == task_in(self.labels, []) else f", task={self.task!r}"
        return f"Origin(host={self.host!r}, pid={self.pid}{labels}{task})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin) and (self.host, self.pid) == (other.host, other.pid)

    def __hash__(self) -> int:
        return hash((self.host, self.pid))

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName(Origin), (self.host, self.pid, self.labels, self.task)


def origin(exc: BaseException) -> Origin | None:
    """Return where `exc` was first sent from, or None if it is local."""
    require_exception(exc, "origin")
    if (sender := first_sender(exc)) is None:
        return None
    found, sent = Origin(*sender), wrapped_cause(exc) or exc
    tb = metadata_of(sent).frames
    sites = () if tb is None else stack_of(tb).sites
    # A pool gives no labels, so there the worker has named the task in its frame's line.
    marks = [process_in(site.text or "") for site in sites if site.is_worker_frame()]
    labels = {**(marks[-1][2] if marks and marks[-1] else {}), **found.labels}
    places = after_the_caller([(site.filename, site.name) for site in sites])
    died_in = vars(sent).get("task") if isinstance(sent, WorkerDied) else None
    found.task = died_in or task_in(labels, places or [])
    return found


def first_sender(exc: BaseException) -> Sender | None:
    found = metadata_of(exc).origin
    if found is None and (cause := wrapped_cause(exc)) is not None:
        return metadata_of(cause).origin
    return found


def is_received(exc: object) -> TypeGuard[BaseException]:
    """Whether safe_exc brought `exc` into this process. A policy may have withheld its origin."""
    if not isinstance(exc, BaseException):
        return False
    original = metadata_of(exc).original
    is_built = metadata_of(exc if original is None else original) is not NO_METADATA
    return is_built or first_sender(exc) is not None


def describe_origin(host: str, pid: int, labels: Labels | None = None) -> str:
    return _NOTE + describe_process(host, pid, labels)


def describe_process(host: str, pid: int, labels: Labels | None) -> str:
    listed = ", ".join([f"{name}={value}" for name, value in (labels or {}).items()])
    return f"{host}, pid {pid}" + (f" ({listed})" if listed else "")


def process_in(line: str) -> tuple[str, int, dict[str, str]] | None:
    """Read the host, pid and labels back from our note, or from a ``<worker>`` frame's line."""
    if (match := _PROCESS.fullmatch(line.strip())) is None:
        return None
    pairs = (pair.partition("=") for pair in _BETWEEN_LABELS.split(match[3])) if match[3] else ()
    return match[1], int(match[2]), {name: value for name, _, value in pairs}


def is_origin_note(note: object) -> bool:
    return type(note) is str and note.startswith(_NOTE) and ", pid " in note


def note_origin(record: Record, redact: Callable[[str], str]) -> None:
    notes: Any = (record.attributes or {}).get("__notes__")
    notes = notes if type(notes) in (list, tuple) else ()
    if record.origin is not None and not any(map(is_origin_note, notes)):
        note = redact(describe_origin(*record.origin))
        if not any(type(each) is str and each == note for each in notes):
            add_note(record, note)


@functools.cache
def this_process() -> Sender:
    if sys.platform == "win32":
        return socket.gethostname(), os.getpid()
    return os.uname().nodename, os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.cache_clear)


# THE <WORKER> FRAME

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
    return f"Ran on {describe_process(host, pid, with_task(stack, labels or {}))}"


def with_task(stack: Stack, labels: Labels) -> Labels:
    """Add the task that a worker's frames seem to be of, unless the engine has named it."""
    if stack.task is None:
        stack.task = _task_among(stack.sites) or ""
    is_guessed = stack.task and _NAME_A_TASK.isdisjoint(labels)
    return {"task": stack.task, **labels} if is_guessed else labels


def task_in(labels: Labels, places: list[Place]) -> str | None:
    """Return a task's name: from its labels, from its frames in the worker, or from its key."""
    if name := labels.get("task") or labels.get("test"):
        return str(name)
    if own := without_the_engine(places):
        return next((function for file, function in own if not is_installed(file)), own[0][1])
    # As in "resize-5f3a" or "('resize-5f3a', 0)". The rest differs from one call to the next.
    return str(labels.get("key", "")).lstrip("('").partition("'")[0].partition("-")[0] or None


def _task_among(sites: Sequence[CallSite]) -> str | None:
    """Guess the task's name: the user's first frame, or else the first that is not the engine's."""
    engine, other = (sites[0].module or "").partition(".")[0], None
    for site in sites:
        if site.is_worker_frame():
            break
        package = (site.module or "").partition(".")[0]
        if package not in (engine, "safe_exc") and is_tasks(site.filename):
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
    """Put a ``<worker>`` frame first, if `exc` still has only the frames that it arrived with."""
    metadata = metadata_of(exc)
    if metadata.frames is not None and metadata.frames is traceback_of(exc):
        metadata.frames = after_worker_frame(metadata.frames, line)
        set_traceback(exc, metadata.frames)


def mark_worker(exc: object) -> None:
    """Start the frames of a failure that has just arrived with a ``<worker>`` frame of its origin.

    It is for one that came as JSON, from a store or by plain pickle. `wrap` and `unpack_text` add
    that frame themselves. Anything else than a received failure with an origin is left alone.
    """
    if isinstance(exc, BaseException):
        metadata = metadata_of(exc)
        if metadata.origin is not None and _lacks_worker_frame(metadata.frames):
            add_worker_frame(exc, _line_for(stack_of(metadata.frames), *metadata.origin))
