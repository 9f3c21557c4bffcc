"""``multiprocessing.Pool`` replaces a dead worker, and its task's owner waits for ever.

We answer that task with a ``WorkerDied``. The workers share one pipe for tasks and one for answers,
each behind a lock, so a worker also notes when it holds a lock, for the parent to release.
"""

import dataclasses
import itertools
import select
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.journal import LOADING, PROGRESS, SERVING, STARTING, name_of_task
from ..._crashes.parent import Story, story_of, story_so_far
from ..._crashes.worker import Recorder
from ..._util.attempt import or_else, warn
from ..._util.errors import WorkerDied
from ...integrations import Patch
from .._deaths import crash_hook, worker
from ..executor import names_in

# The first byte of a worker's progress says what it is doing. The rest is the start of its task's
# pickle, which holds the task's number. So we know that even if the task kills it as it loads.
IDLE = 0
AWAITING_TASK = 1  # It holds the lock of the tasks.
RUNNING = 2
ANSWERING = 3  # It holds the lock of the answers, and writes its own in one step.
MID_MESSAGE = 4  # Part of a message has gone through a pipe, which nothing can repair.
TASK_START = PROGRESS.stop - PROGRESS.start - 1

# A pool starts workers for ever, even if each dies at once. Its tasks fail once this many have died
# in a row, over this many seconds, with none at work. Until then a start may yet succeed.
MAX_FAILED_STARTS = 3
MAX_SECONDS_STARTING = 3.0

# A job's number, and which part of the job it is.
Key = tuple[int, int]


def _names_in(task: Any) -> Iterable[str]:
    _, _, func, args, _ = task
    name = name_of_task(func)
    if name == "PoolManagerMixin._wrap_func_call":  # That of joblib 1.3.
        return names_in(args[0])
    return names_in(args[0][0] if name in ("mapstar", "starmapstar") else func)


@worker("worker", "multiprocessing", "multiprocess")
def note_progress(recorder: Recorder, tasks: Any, answers: Any, *_: Any) -> None:
    receive, send = tasks._reader._recv_bytes, answers._writer._send_bytes
    waiting = select.poll()
    waiting.register(tasks._reader, select.POLLIN)

    def receive_and_note(*args: Any) -> Any:
        try:
            recorder.head[PROGRESS.start] = AWAITING_TASK
            waiting.poll()
        except BaseException:  # Such as Ctrl-C. The queue releases its lock on the way out.
            recorder.head[PROGRESS.start] = IDLE
            raise
        recorder.head[PROGRESS.start] = MID_MESSAGE
        message = receive(*args)
        start = message.getvalue()[:TASK_START].ljust(TASK_START)
        recorder.head[PROGRESS] = b"%c%b" % (RUNNING, start)
        return message

    def send_and_note(message: Any) -> None:
        is_one_step = len(message) + 4 <= select.PIPE_BUF  # Its length goes first.
        try:
            recorder.head[PROGRESS.start] = ANSWERING if is_one_step else MID_MESSAGE
            send(message)
        except BaseException:
            recorder.head[PROGRESS.start] = RUNNING if is_one_step else MID_MESSAGE
            raise
        recorder.head[PROGRESS.start] = IDLE

    tasks._reader._recv_bytes, answers._writer._send_bytes = receive_and_note, send_and_note
    tasks.get = recorder.noting(tasks.get, _names_in)


def _key_in(pickled: bytes) -> Key | None:
    """None for the message that tells a worker to stop. This loads nothing."""
    import pickletools  # Slow to import, and only a death needs it.

    steps = itertools.takewhile(lambda step: step[0].name != "NONE", pickletools.genops(pickled))
    numbers = (arg for op, arg, _ in steps if op.name.startswith(("BININT", "LONG")))
    key: Any = tuple(itertools.islice(numbers, 2))
    return key or None


def _death(story: Story) -> BaseException:
    if story.progress[0] == RUNNING and not story.tasks:
        story = dataclasses.replace(story, phase=LOADING)
    return or_else(WorkerDied("The worker died"), death_of, story)


class _Books:
    """One pool's tasks, as its parent knows them."""

    def __init__(self) -> None:
        # Each task that has been sent and not answered, with the death that has lost it, if any.
        self.unanswered: dict[Key, BaseException | None] = {}
        # How many workers in a row have died as they started, and when the first did.
        self.failed_starts, self.failing_since = 0, 0.0


class _Repair:
    """What the pool's own thread does after some of its workers have ended."""

    def __init__(self, books: _Books, workers: list[Any], tasks: Any, answers: Any) -> None:
        self.books, self.workers, self.tasks, self.answers = books, workers, tasks, answers
        self.stories: list[Story] = []

    def add(self, process: Any) -> None:
        """First of all free what it held, since answering a task takes a lock too."""
        if (story := story_of(process.pid)) is None or not story.progress:
            return
        self.stories.append(story)
        if story.progress[0] == AWAITING_TASK:
            self.tasks._rlock.release()
        elif story.progress[0] == ANSWERING:
            self.answers._wlock.release()
        elif story.progress[0] == MID_MESSAGE and story.status != 0:
            warn(f"a pool will hang, since a worker left half a message. {_death(story)}")

    def run(self) -> None:
        while self.stories:
            story = self.stories.pop(0)
            if story.progress[0] in (RUNNING, ANSWERING):
                self.fail(_key_in(story.progress[1:]), story)
            if story.phase != STARTING:
                self.books.failed_starts = 0
            elif self.is_hopeless():
                self.fail_waiting_tasks(story)

    def fail(self, key: Key | None, story: Story, died: BaseException | None = None) -> None:
        """Send an empty answer after all that the worker sent, so that a real one comes first."""
        if key is None or key not in self.books.unanswered:
            return
        self.books.unanswered[key] = died or _death(story)
        while not self.answers._wlock.acquire(True, 0.1):
            if vars(threading.current_thread()).get("_state") == "TERMINATE":
                return
            # Its holder may have died too, and only this thread would notice.
            for process in [each for each in self.workers if each.exitcode is not None]:
                self.workers.remove(process)
                self.add(process)
        try:
            self.answers._writer.send((*key, None))
        finally:
            self.answers._wlock.release()

    def is_hopeless(self) -> bool:
        books, now = self.books, time.monotonic()
        alive = filter(None, (story_so_far(process.pid) for process in self.workers))
        if any(story.phase == SERVING for story in alive):
            books.failed_starts = 0
            return False
        books.failing_since = books.failing_since if books.failed_starts else now
        books.failed_starts += 1
        is_long = now - books.failing_since >= MAX_SECONDS_STARTING
        return is_long and books.failed_starts >= MAX_FAILED_STARTS

    def fail_waiting_tasks(self, story: Story) -> None:
        if not self.tasks._rlock.acquire(False):
            return
        try:
            died = None
            while self.tasks._reader.poll():
                died = died or _death(story)
                self.fail(_key_in(self.tasks._reader.recv_bytes()), story, died)
        finally:
            self.tasks._rlock.release()


@crash_hook("multiprocessing", "multiprocessing.pool")
@crash_hook("multiprocess", "multiprocess.pool")
def answer_lost_tasks(module: Any, patch: Patch) -> None:
    # By the queue of answers, which is all that the pool's three threads have in common.
    pools: weakref.WeakKeyDictionary[Any, _Books] = weakref.WeakKeyDictionary()
    hand_out, collect = module.Pool._handle_tasks, module.Pool._handle_results

    def handle_tasks(queue: Any, put: Any, answers: Any, *rest: Any) -> None:
        unanswered = pools.setdefault(answers, _Books()).unanswered

        def put_and_note(task: Any) -> None:
            if task is not None:
                unanswered[task[:2]] = None
            try:
                put(task)
            except BaseException:
                unanswered.pop(task and task[:2], None)
                raise

        hand_out(queue, put_and_note if hasattr(answers, "_writer") else put, answers, *rest)

    def handle_results(answers: Any, get: Any, *rest: Any) -> None:
        unanswered = pools.setdefault(answers, _Books()).unanswered

        def get_and_note() -> Any:
            while (answer := get()) is not None:
                died = unanswered.pop(answer[:2], None)
                if answer[2] is not None:
                    return answer
                if died is not None:
                    return *answer[:2], (False, died)
            return None

        collect(answers, get_and_note if hasattr(answers, "_writer") else get, *rest)

    def maintain_pool(original: Any, *args: Any) -> None:
        workers, tasks, answers = args[3:6]
        if not hasattr(answers, "_writer"):  # A pool of threads.
            return original(*args)  # type: ignore[no-any-return]
        before = list(workers)
        original(*args)
        if workers != before and answers in pools:
            repair = _Repair(pools[answers], workers, tasks, answers)
            for process in before:
                if process not in workers:
                    repair.add(process)
            repair.run()
            module.Pool._repopulate_pool_static(*args)  # The repair may have found more dead.
        return None

    parameters = "ctx", "Process", "processes", "pool", "inqueue", "outqueue"
    patch.around(module.Pool, "_maintain_pool", maintain_pool, *parameters)
    patch.attribute(module.Pool, "_handle_tasks", staticmethod(handle_tasks))
    patch.attribute(module.Pool, "_handle_results", staticmethod(handle_results))
