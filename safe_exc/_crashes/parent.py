"""The parent's side: hold each worker's journal, and read it once the worker has ended."""

import contextlib
import copy
import importlib
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from .._traceback import dump
from .._util.attempt import or_else, tries_for
from .._util.cpython import IS_WINDOWS, is_exiting
from . import journal
from .handlers import STACK_SIGNAL
from .journal import Journal
from .story import Story, story_in
from .worker import NEEDED_LATER, stop_recording

# How many seconds we wait for a worker to write its stack, and for its exit status to be there.
WAIT_FOR_STACK, WAIT_FOR_STATUS = 0.5, 2.0
# And for another thread, which may have just taken that status, to store it.
WAIT_FOR_THREAD = 0.05
# An engine may let go of a process before it reports the death, so we remember this many.
MAX_REMEMBERED = 256
# What ``multiprocessing`` itself reports for a status that it cannot get.
UNKNOWN_STATUS = 255


class Watch:
    """One process, from just before it starts."""

    def __init__(self, file: Journal | None, is_passed_on: bool) -> None:
        self.file, self._is_passed_on = file, is_passed_on
        # Its ``Popen``, from its start until the program lets go of it.
        self.popen: Any = None
        self.pid = 0
        # Its story, once it has ended.
        self.last: Story | None = None

    def has_started(self, popen: Any, owner: object) -> None:
        """Watch the process of `popen` for as long as `owner` lives."""
        self.popen, self.pid = popen, popen.pid
        _ended.pop(self.pid, None)
        _watches[self.pid] = _by_owner[id(owner)] = self
        weakref.finalize(owner, self._forget, id(owner))
        if self.file is not None:
            os.set_inheritable(self.file.descriptor, False)  # loky has changed that.

    def so_far(self) -> Story:
        file, bare = self.file, Story(self.pid)
        story = or_else(bare, story_in, file, self.pid) if file and file.is_open() else bare
        return self.last or story  # Another thread may have just closed the journal.

    def story(self) -> Story | None:
        """Return the story of a process that has ended or is ending, and otherwise None."""
        if self.last is None and (popen := self.popen) is not None and wait_for_end(popen):
            self._finish(popen.returncode)
        return self.last

    def _finish(self, status: int | None) -> None:
        story, file = self.so_far(), self.file
        if story is not self.last:
            if story.phase and file is not None:
                or_else(None, _read_the_end, file, story, status)
                if self._is_passed_on and story.facts.get("copy_to") is not None:
                    or_else(None, _pass_on_the_dump, file, story.facts["copy_to"])
            else:
                story.status = status
            self.last = self.last or story
        self.close()

    def stack(self) -> dump.Thread:
        """Ask where the worker is now. It needs no GIL to answer, so it may be stuck in C."""
        file = self.file
        if file is not None and self.so_far().facts.get("answers") and self.popen.poll() is None:
            start = file.position()
            os.kill(self.pid, getattr(signal, STACK_SIGNAL))
            for _ in tries_for(WAIT_FOR_STACK):
                thread = dump.running_thread(file.read_dump(start))
                if thread.is_whole or len(thread.frames) >= dump.MAX_FRAMES:
                    return thread
        return dump.Thread([])

    def close_if_ended(self) -> None:
        if (popen := self.popen) is not None and popen.returncode is not None:
            self._finish(popen.returncode)

    def close(self) -> None:
        file, self.file = self.file, None
        _open.discard(self)
        if file is not None:
            file.close()

    def _forget(self, owner: int) -> None:
        """Let go of everything but the story."""
        _by_owner.pop(owner, None)
        if _watches.get(self.pid) is self:
            self.close_if_ended()
            _watches.pop(self.pid, None)
            _remember(self.last)
        self.close()
        self.popen = None


def _read_the_end(file: Journal, story: Story, status: int | None) -> None:
    story.add_the_end(status, file.read_dump(story.position))
    if story.thread.frames:
        story.crashed_at = os.fstat(file.descriptor).st_mtime_ns


def _pass_on_the_dump(file: Journal, copy_to: int | str) -> None:
    """Write what the user's ``faulthandler`` would have written."""
    if crashes := dump.crashes_in(file.read_dump(journal.HEAD)):
        with open(copy_to, "ab", closefd=isinstance(copy_to, str)) as users:
            users.write(b"".join(crashes))


# Those that have a journal.
_open: set[Watch] = set()
# By id() of its ``Process``.
_by_owner: dict[int, Watch] = {}
# By pid.
_watches: dict[int, Watch] = {}
_ended: dict[int, Story] = {}
# Has `watch` while this thread starts a worker, and `own` in the process that it then forked.
_thread = threading.local()


def _remember(story: Story | None) -> None:
    if story is not None:
        _ended[story.pid] = story = copy.copy(story)
        story.raised = None  # It can be large.
        for pid in list(_ended)[:-MAX_REMEMBERED]:
            _ended.pop(pid, None)


@contextlib.contextmanager
def starting_worker(*, is_passed_on: bool) -> Iterator[Watch]:
    """Give a journal to the process that starts within this block. Call `has_started` there too.

    `is_passed_on` is whether someone is sure to ask for its story as soon as it dies.
    """
    for name in NEEDED_LATER:
        or_else(None, importlib.import_module, name)
    watch = Watch(journal.create(is_passed_on=is_passed_on), is_passed_on)
    if watch.file is not None:
        _open.add(watch)
    if _open:
        _make_room(watch)
    _thread.watch = watch
    try:
        yield watch
    finally:
        _thread.watch = None
        if watch.popen is None:
            watch.close()


def _make_room(new: Watch) -> None:
    """Close the journals that are done with, and those whose descriptors the program may need."""
    is_scarce, limit = journal.descriptors_are_scarce(), journal.descriptor_limit()
    for watch in list(_open):
        watch.close_if_ended()
        is_being_sent = watch.popen is None and watch is not new  # By another thread.
        if is_scarce and not is_being_sent and (file := watch.file) and file.descriptor < limit:
            watch.close()


def journal_to_send() -> Journal | None:
    """Return the journal of the worker that this thread is starting, if any."""
    watch = getattr(_thread, "watch", None)
    return None if watch is None else watch.file


def inherited_journal() -> Journal | None:
    """Return this worker's own journal, if it has just been forked."""
    return vars(_thread).pop("own", None)  # type: ignore[no-any-return]


def _after_fork() -> None:
    or_else(None, stop_recording)
    own = _thread.own = journal_to_send()
    _thread.watch = None
    for table in _by_owner, _watches, _ended:
        table.clear()
    for watch in _open:
        file, watch.file = watch.file, None
        if file is not None and file is not own:
            file.close()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def watch_of(process: object) -> Watch | None:
    return _by_owner.get(id(process))


def story_of(pid: int, status: int | None = None) -> Story | None:
    """Return the story of a worker that has died or is dying.

    `status` is for one that we did not watch.
    """
    if (watch := _watches.get(pid)) is not None:
        return watch.story()
    return _ended.get(pid) or (None if status is None else Story(pid, status))


def story_so_far(pid: int, *, with_stack: bool = False) -> Story | None:
    """Return the story of a worker that may be alive."""
    if (watch := _watches.get(pid)) is None:
        return None
    story = watch.so_far()
    if with_stack and story is not watch.last:
        story.thread = or_else(story.thread, watch.stack)
    return story


# THE EXIT STATUS
#
# A program that ignores SIGCHLD, or reaps its own children, leaves none for ``multiprocessing``.

_PF_EXITING = 4  # Among the flags that Linux shows for a process.


def wait_for_end(popen: Any) -> bool:
    """Wait briefly for the process to end, and return whether it has.

    A dying process closes its pipes, which tells the engine, just before its status is there.
    """
    for _ in tries_for(WAIT_FOR_STATUS):
        if popen.poll() is not None:
            return True
        if is_reaped(popen):
            for _ in tries_for(WAIT_FOR_THREAD):
                if popen.returncode is not None:
                    break
            return True
    return False


def is_ending(popen: Any) -> bool:
    """Whether the process has ended, or the kernel is ending it.

    On Linux and Windows this does not wait.
    """
    if _has_ended(popen):
        return True
    if IS_WINDOWS:
        return is_exiting(popen.sentinel)
    try:
        with open(f"/proc/{popen.pid}/stat", "rb") as file:
            return bool(int(file.read().rpartition(b")")[2].split()[6]) & _PF_EXITING)
    except (OSError, IndexError):
        return any(_has_ended(popen) for _ in tries_for(WAIT_FOR_THREAD))


def _has_ended(popen: Any) -> bool:
    return popen.poll() is not None or is_reaped(popen)


def is_reaped(popen: Any) -> bool:
    """Whether the process is gone, and its status with it. A fork server sends that by a pipe."""
    is_child = os.name == "posix" and getattr(popen, "method", None) != "forkserver"
    if is_child and popen.returncode is None:
        try:
            os.kill(popen.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def notice_reaped(processes: Any) -> None:
    """Give a status to each worker that lost its own. Its pool would wait for that for ever."""
    for popen in [process._popen for process in list(processes)]:
        if popen is not None and is_reaped(popen):
            status = (story_of(popen.pid) or Story(popen.pid)).status
            if popen.returncode is None:
                popen.returncode = UNKNOWN_STATUS if status is None else status
