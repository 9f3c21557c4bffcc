"""The parent's side: hold each worker's journal, and read it once the worker has ended."""

import contextlib
import dataclasses
import importlib
import os
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from typing import IO, Any

from .._traceback import dump
from .._util.attempt import or_else
from . import journal
from .journal import STRICTEST, UNKNOWN_KILLS, oom_kills
from .worker import NEEDED_LATER, pass_on, stop_recording

# How many seconds we wait for a worker to write its stack, and for its exit status to be there.
WAIT_FOR_STACK, WAIT_FOR_STATUS = 0.5, 2.0
# An engine may let go of a process before it reports the death, so we remember this many.
MAX_REMEMBERED = 256


@dataclasses.dataclass
class Story:
    """All that is known about one worker. With no journal, that is the first two fields."""

    pid: int
    # As ``multiprocessing`` has it: negative for a signal. None while the worker lives.
    status: int | None
    phase: int = 0
    # The functions that it was running.
    tasks: tuple[str, ...] = ()
    thread: dump.Thread = dataclasses.field(default_factory=lambda: dump.Thread([]))
    # When it wrote those frames, or 0.
    crashed_at: int = 0
    progress: bytes = b""
    labels: dict[str, Any] = dataclasses.field(default_factory=dict)
    limits: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # Whether the kernel has killed some process for memory since the task began.
    memory_ran_out: bool = False


class Watch:
    def __init__(self, file: IO[bytes] | None) -> None:
        self.file = file
        # The process's ``Popen``, once it has started. It may outlive the ``Process``.
        self.popen: Any = None
        # How much of the journal the user's ``faulthandler`` has been given.
        self._passed_on = journal.HEAD

    def story(self, status: int | None) -> Story:
        story = Story(self.popen.pid, status)
        if self.file is None:
            return story
        head = journal.read(self.file, 0, journal.HEAD)
        facts = _facts_in(head)
        story.phase, story.progress = head[journal.PHASE], head[journal.PROGRESS]
        story.labels, story.limits = facts.get("labels", {}), facts.get("limits", [])
        slots = (journal.text_at(head, at, at + journal.SLOT) for at in journal.SLOTS if head[at])
        story.tasks = tuple(dict.fromkeys(name for slot in slots for name in slot.split("\n")))
        if status is not None and story.phase:
            self._read_the_end(self.file, head, story, -status)
            if facts.get("copy_to") is not None:
                or_else(None, self._pass_on, self.file, facts["copy_to"])
        return story

    def _read_the_end(self, file: IO[bytes], head: bytes, story: Story, number: int) -> None:
        (kills,) = journal.NUMBER.unpack_from(head, journal.KILLS)
        (position,) = journal.NUMBER.unpack_from(head, journal.POSITION)
        if number == signal.SIGKILL:
            story.memory_ran_out = UNKNOWN_KILLS != kills < oom_kills()
        elif any(number == getattr(signal, name) for name in dump.FATAL_SIGNALS):
            text = journal.read_dump(file, position)
            if dump.FATAL in text:
                story.thread = dump.running_thread(text)
                story.crashed_at = os.fstat(file.fileno()).st_mtime_ns

    def _pass_on(self, file: IO[bytes], copy_to: int | str) -> None:
        text, self._passed_on = journal.read_dump(file, self._passed_on), file.tell()
        if dump.FATAL in text:
            pass_on(text[text.index(dump.FATAL) :], copy_to)

    def stack(self) -> dump.Thread:
        """Ask where the worker is now. It needs no GIL to answer, so it may be stuck in C."""
        at = journal.STACK_SIGNAL
        number = 0 if self.file is None else journal.read(self.file, at, at + 1)[0]
        if self.file is not None and number and self.popen.poll() is None:
            start = self.file.tell()
            os.kill(self.popen.pid, number)
            for _ in _tries_for(WAIT_FOR_STACK):
                thread = dump.running_thread(journal.read_dump(self.file, start))
                if thread.is_whole or len(thread.frames) >= dump.MAX_FRAMES:
                    return thread
        return dump.Thread([])

    def close(self) -> None:
        file = self.file
        if self.popen is not None and _live.get(self.popen.pid) is self:
            if self.popen.returncode is not None:
                _remember(or_else(None, self.story, self.popen.returncode))
            _live.pop(self.popen.pid, None)
        _open.discard(self)
        self.file = None
        if file is not None:
            file.close()


def _facts_in(head: bytes) -> dict[str, Any]:
    import json  # Slow to import, and only a parent needs it.

    text = journal.text_at(head, journal.FACTS.start, journal.FACTS.stop)
    # A worker can die in the middle of writing them.
    return or_else({"limits": [STRICTEST]}, json.loads, text or "{}")


def _tries_for(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(0.001)
        yield


_open: set[Watch] = set()
# By pid.
_live: dict[int, Watch] = {}
_ended: dict[int, Story] = {}
# Has `watch` while this thread starts a worker, and `own` in the process that it then forked.
_thread = threading.local()


def _remember(story: Story | None) -> None:
    if story is not None:
        _ended[story.pid] = story
        for pid in list(_ended)[:-MAX_REMEMBERED]:
            _ended.pop(pid, None)


@contextlib.contextmanager
def starting_worker(process: Any) -> Iterator[None]:
    """Give `process` a journal as it starts within this block. That lasts as long as `process`."""
    for name in NEEDED_LATER:
        or_else(None, importlib.import_module, name)
    watch = _thread.watch = Watch(journal.create())
    _open.add(watch)
    try:
        yield
    finally:
        _thread.watch, watch.popen = None, process._popen
        if watch.popen is None:
            watch.close()
        else:
            _ended.pop(watch.popen.pid, None)
            _live[watch.popen.pid] = watch
            weakref.finalize(process, watch.close)
            if watch.file is not None:
                os.set_inheritable(watch.file.fileno(), False)  # loky has changed that.


def journal_to_send() -> IO[bytes] | None:
    """Return the journal of the worker that this thread is starting, if any."""
    watch = getattr(_thread, "watch", None)
    return None if watch is None else watch.file


def inherited_journal() -> IO[bytes] | None:
    """Return this worker's own journal, if it has just been forked."""
    return vars(_thread).pop("own", None)  # type: ignore[no-any-return]


def _after_fork() -> None:
    or_else(None, stop_recording)
    own = _thread.own = journal_to_send()
    _thread.watch = None
    _live.clear()
    _ended.clear()
    for watch in _open:
        file, watch.file = watch.file, None
        if file is not None and file is not own:
            file.close()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def story_of(pid: int, status: int | None = None) -> Story | None:
    """Return the story of a worker that has died or is dying.

    `status` is for one that we did not watch.
    """
    if (watch := _live.get(pid)) is not None:
        if (status := final_status(watch.popen)) is None:
            return None
        watch.close()  # This reads its story, and remembers it.
    return _ended.get(pid) or (None if status is None else Story(pid, status))


def final_status(popen: Any) -> int | None:
    """Wait briefly for the exit status.

    A dying process closes its pipes, which tells the engine, just before its status is there.
    """
    statuses = (popen.poll() for _ in _tries_for(WAIT_FOR_STATUS))
    return next((status for status in statuses if status is not None), None)


def story_so_far(pid: int, *, with_stack: bool = False) -> Story | None:
    """Return the story of a worker that may be alive."""
    if (watch := _live.get(pid)) is None:
        return None
    thread = watch.stack() if with_stack else dump.Thread([])
    return dataclasses.replace(watch.story(None), thread=thread)
