"""``multiprocessing.Pool`` replaces a dead worker, and its task's owner waits for ever.

We answer that task with a ``WorkerDied``. The workers share one pipe for tasks and one for answers,
each behind a lock, so a worker also notes when it holds a lock, for the parent to release.
"""

import dataclasses
import select
import threading
from collections.abc import Iterable
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.journal import LOADING, PROGRESS, name_of_task
from ..._crashes.parent import Story, story_of
from ..._crashes.worker import Recorder
from ..._util.attempt import or_else, warn
from ..._util.errors import WorkerDied
from ...integrations import Patch
from .._deaths import crash_hook, worker
from .._unloaded import numbers_in
from ..executor.broken import names_in
from .starts import UNANSWERED

# The first byte of a worker's progress says what it is doing. The rest is the start of its task's
# pickle, which holds the task's number. So we know that even if the task kills it as it loads.
IDLE = 0
AWAITING_TASK = 1  # It holds the lock of the tasks.
RUNNING = 2
ANSWERING = 3  # It holds the lock of the answers, and writes its own in one step.
MID_MESSAGE = 4  # Part of a message has gone through a pipe, which nothing can repair.
TASK_START = PROGRESS.stop - PROGRESS.start - 1

# A job's number, and which part of the job it is.
Key = tuple[int, ...]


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


def _death(story: Story) -> BaseException:
    if story.progress[0] == RUNNING and not story.tasks:
        story = dataclasses.replace(story, phase=LOADING)
    return or_else(WorkerDied("The worker died"), death_of, story)


class _Repair:
    """What the pool's own thread does after some of its workers have ended."""

    def __init__(self, workers: list[Any], tasks: Any, answers: Any) -> None:
        self.workers, self.tasks, self.answers = workers, tasks, answers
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
                self.fail(numbers_in(story.progress[1:]), story)

    def fail(self, key: Key, story: Story) -> None:
        """Send an empty answer after all that the worker sent, so that a real one comes first."""
        if key not in UNANSWERED[self.answers]:
            return
        UNANSWERED[self.answers][key] = _death(story)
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


@crash_hook("multiprocessing", "multiprocessing.pool")
@crash_hook("multiprocess", "multiprocess.pool")
def answer_lost_tasks(module: Any, patch: Patch) -> None:
    hand_out, collect = module.Pool._handle_tasks, module.Pool._handle_results

    def handle_tasks(queue: Any, put: Any, answers: Any, *rest: Any) -> None:
        unanswered = UNANSWERED.setdefault(answers, {})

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
        unanswered = UNANSWERED.setdefault(answers, {})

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
        if workers != before and answers in UNANSWERED:
            repair = _Repair(workers, tasks, answers)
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
