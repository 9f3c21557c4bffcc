"""Mend what a dead worker of a ``Pool`` has left: a lock, half a message, a task with no answer.

A lock stays held when its holder dies. So no other worker can touch that pipe until we release it.
"""

import contextlib
import copy
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.journal import LOADING
from ..._crashes.parent import notice_reaped, story_of, story_so_far
from ..._crashes.story import Story
from ..._util.attempt import or_else, tries_for
from ..._util.cpython import IS_WINDOWS, take_message
from ..._util.errors import WorkerDied
from ...integrations import Patch
from .._unloaded import numbers_in
from .starts import UNANSWERED

# What a worker is doing. Not small numbers, which a crash is likely to write over them.
IDLE, RUNNING = 201, 202
# It holds the lock of the tasks, and in the second it may have read a part of one.
AWAITING_TASK, READING = HOLDS_TASKS = 203, 204
# It holds the lock of the answers, and in the second its own is too long to write in one step.
ANSWERING, WRITING = HOLDS_ANSWERS = 205, 206
HAS_A_TASK = RUNNING, *HOLDS_ANSWERS

# In seconds: how long we wait before we look for dead workers again.
MOMENT = 0.1
# A lock that no worker has claimed for this long is the dead one's. We try to tell for that long.
UNCLAIMED, MAX_DOUBT = 1.0, 10.0

# A job's number, and which part of the job it is.
Key = tuple[int, ...]


class Repair:
    def __init__(self, workers: list[Any], tasks: Any, answers: Any) -> None:
        self.workers, self.tasks, self.answers = workers, tasks, weakref.proxy(answers)
        self.unanswered = UNANSWERED.setdefault(answers, {})
        self.looked_at = time.monotonic()
        # Held while we free locks, for the workers that are then added to `_freed`.
        self._freeing = threading.Lock()
        self._freed: weakref.WeakSet[Any] = weakref.WeakSet()
        # The tasks that each death has lost.
        self._lost: list[tuple[list[Key], Story]] = []
        # The pool's thread must pass the gate to send a task, or the None that ends a worker.
        self._gate = threading.Lock()
        self._is_sending = self._has_sent_none = False
        # Whether the pipe of answers ends in half a message, and the pool's thread still reads it.
        self._is_torn, self._is_collecting = False, True
        self._tearing = threading.Lock()
        # On Windows the workers need no lock to answer, but the threads of this process do.
        self._answer_lock = answers._wlock or threading.Lock()
        self._is_answering = False
        self._is_terminating = self._pool_holds_tasks = False
        if IS_WINDOWS:
            answers._reader._recv_bytes = functools.partial(_whole, weakref.ref(answers._reader))

    # THE POOL'S OWN THREADS

    def noting_tasks(self, put: Callable[[Any], None]) -> Callable[[Any], None]:
        def put_and_note(task: Any) -> None:
            with self._gate:
                self._is_sending, self._has_sent_none = True, task is None
                if task is not None:
                    self.unanswered[task[:2]] = None
            try:
                put(task)
            except BaseException:
                self.unanswered.pop(task and task[:2], None)
                raise
            finally:
                self._is_sending = False

        return put_and_note

    def noting_answers(self, get: Callable[[], Any]) -> Callable[[], Any]:
        def get_and_note() -> Any:
            try:
                answer = get()
            except BlockingIOError:  # See `_tear_off_the_answer`.
                self._empty_the_answers()
                return None, None, None  # The pool has no such job, and ignores it.
            if answer is None:
                return None
            died = self.unanswered.pop(answer[:2], None)
            if answer[2] is not None:
                return answer
            return (None, None, None) if died is None else (*answer[:2], (False, died))

        return get_and_note

    def stop_collecting(self) -> None:
        self._is_collecting = False
        while self._is_answering:  # Make room for an `_answer` that is under way.
            _drop_some(self.answers._reader, 0.01)

    # LOCKS

    def free_locks_of(self, ended: list[Any]) -> None:
        with self._freeing:
            stories = [story_of(process.pid) for process in ended if process not in self._freed]
            self._freed.update(ended)
            dead = [story for story in stories if story and (story.state or story.is_overwritten)]
            # One that retires has gone back to being idle, and has released its lock.
            if dead := [story for story in dead if (story.state, story.status) != (IDLE, 0)]:
                self._free_after(dead)

    def _free_after(self, dead: list[Story]) -> None:
        self._lost += [([key], story) for story in dead if (key := _key_in(story))]
        states = {story.state: story for story in dead}
        if WRITING in states:
            self._tear_off_the_answer()
        elif ANSWERING in states:
            self.answers._wlock.release()
        elif not self._is_torn and self.answers._wlock is not None:
            self._free_if_unclaimed(self.answers._wlock, HOLDS_ANSWERS)
        if READING in states:
            self._empty_the_tasks(states[READING], has_lock=True)
        elif AWAITING_TASK in states:
            self.tasks._rlock.release()
        elif not self._pool_holds_tasks:
            self._free_if_unclaimed(self.tasks._rlock, HOLDS_TASKS)
        for story in filter(_has_lost_track, dead):
            self._empty_the_tasks(story, has_lock=False)

    def _others(self) -> list[Story]:
        """Return the story so far of each worker that we have not taken for dead."""
        pids = [process.pid for process in self.workers.copy() if process not in self._freed]
        return [story_so_far(pid) or Story(pid) for pid in pids]

    def _free_if_unclaimed(self, lock: Any, holding: tuple[int, int]) -> None:
        """A worker can die after it has taken a lock and before it has noted that."""
        unclaimed_since = time.monotonic()
        for _ in tries_for(MAX_DOUBT):
            others = self._others()
            if any(story.state in holding for story in others):
                return
            if not all(story.phase for story in others):  # It is starting, or has no journal.
                unclaimed_since = time.monotonic()
            if lock.acquire(True, 0.01) or time.monotonic() - unclaimed_since > UNCLAIMED:
                lock.release()
                return

    # HALF A MESSAGE

    def _tear_off_the_answer(self) -> None:
        """Have the pool's thread raise when it has read all that there is, and not wait."""
        with self._tearing:
            self._is_torn = True
            os.set_blocking(self.answers._reader.fileno(), False)
            if not self.answers._reader.poll():  # It may be waiting already. No pickle ends in NUL.
                os.write(self.answers._writer.fileno(), b"\0")

    def _empty_the_answers(self) -> None:
        with self._tearing:
            if self._is_torn:
                while _drop_some(self.answers._reader, 0):
                    pass
                os.set_blocking(self.answers._reader.fileno(), True)
                self._is_torn = False
                self.answers._wlock.release()

    def _empty_the_tasks(self, story: Story, *, has_lock: bool) -> None:
        """Lose each task that no other worker has. We cannot tell where the next one starts."""
        lock, pipe = self.tasks._rlock, self.tasks._reader
        with self._gate:
            while (self._is_sending or pipe.poll()) and not self._pool_holds_tasks:
                if has_lock := has_lock or lock.acquire(True, 0.01):
                    _drop_some(pipe, 0.01)
            for _ in tries_for(UNCLAIMED):  # Without the lock, one may be reading the last task.
                if all(each.state != READING for each in self._others()):
                    break
            running = {*map(_key_in, self._others())}
            self._lost.append(([key for key in list(self.unanswered) if key not in running], story))
            if has_lock:
                lock.release()
            for _ in self.workers if self._has_sent_none else ():
                self.tasks._writer.send(None)

    # TASKS WITH NO ANSWER

    def fail_lost_tasks(self) -> None:
        """Send an empty answer for each, after all that was sent, so a real one comes first."""
        while self._lost:
            keys, story = self._lost.pop(0)
            died = functools.cache(functools.partial(_death, story))
            for key in keys:
                if self.unanswered.get(key, False) is None and not self._is_terminating:
                    self.unanswered[key] = died()
                    self._answer((*key, None))

    def _answer(self, message: Any) -> None:
        def send_within(seconds: float) -> bool:
            if self._answer_lock.acquire(True, seconds):
                try:
                    self._is_answering = True
                    if self._is_collecting:
                        self.answers._writer.send(message)
                    return True
                finally:
                    self._is_answering = False
                    self._answer_lock.release()
            return not self._is_collecting  # Then a worker can wait for ever to write its own.

        self._wait_for(send_within)

    # WAITING

    def _wait_for(self, succeeds_within: Callable[[float], bool]) -> None:
        """Wait for something that a dead worker could be holding up."""
        while not succeeds_within(MOMENT):
            notice_reaped(self.workers)
            self.free_locks_of([each for each in self.workers.copy() if each.exitcode is not None])
            if not self._is_collecting:
                self._empty_the_answers()
            while self._pool_holds_tasks and _drop_some(self.tasks._reader, 0.01):
                pass  # No worker will read the task that the pool's thread is still sending.

    def join(self, thread_or_process: Any) -> None:
        def has_ended(seconds: float) -> bool:
            type(thread_or_process).join(thread_or_process, seconds)
            return not thread_or_process.is_alive()

        self._wait_for(has_ended)

    @contextlib.contextmanager
    def terminating(self, threads: Iterable[Any]) -> Iterator[None]:
        """Within this block, each of the pool's own waits goes through `_wait_for`."""
        acquire, patch, self._is_terminating = self.tasks._rlock.acquire, Patch(), True

        def acquire_for_good(*limits: Any) -> Any:
            if limits:  # The call is our own.
                return acquire(*limits)
            self._wait_for(functools.partial(acquire, True))
            self._pool_holds_tasks = True
            return True

        patch.attribute(self.tasks._rlock, "acquire", acquire_for_good)
        patch.attribute(self.answers, "put", self._answer)
        for thread in threads:
            patch.attribute(thread, "join", functools.partial(self.join, thread))
        try:
            yield
        finally:
            patch._undo_all()


def _key_in(story: Story) -> Key:
    return numbers_in(story.progress or b"") if story.state in HAS_A_TASK else ()


def _has_lost_track(story: Story) -> bool:
    """Whether it may have had a task, and its crash has written over which one."""
    return story.state not in (IDLE, *HOLDS_TASKS) and not _key_in(story)


def _whole(pipe: Callable[[], Any], *_: object) -> Any:
    """Wait for the next message of a pipe on Windows, and never get half of one."""
    while (message := take_message(pipe().fileno())) is None:
        pipe().poll(None)
    return message


def _drop_some(pipe: Any, seconds: float) -> bool:
    if not pipe.poll(seconds):
        return False
    return bool(take_message(pipe.fileno()) if IS_WINDOWS else os.read(pipe.fileno(), 1 << 16))


def _death(story: Story) -> BaseException:
    if story.state in (READING, RUNNING) and not story.tasks:
        story = copy.copy(story)
        story.phase = LOADING
    return or_else(WorkerDied("The worker died"), death_of, story)
