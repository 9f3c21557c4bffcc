"""``multiprocessing.Pool`` replaces a dead worker, and its task's owner waits for ever.

We answer that task with a ``WorkerDied``. The workers share one pipe for tasks and one for answers,
each behind a lock, so a worker also notes what it is doing with those. `repair` mends what it left.
On Windows a pipe keeps messages apart, and that of the answers has no lock.
"""

import select
import time
import weakref
from collections.abc import Iterable
from typing import Any

from ..._crashes.facts import name_of_task
from ..._crashes.journal import PROGRESS, STATE, put, room_in
from ..._crashes.parent import notice_reaped
from ..._crashes.worker import Recorder
from ..._util.attempt import or_else
from ...integrations import Patch
from .._deaths import crash_hook, waiter_for, worker
from ..executor.broken import names_in
from .repair import ANSWERING, AWAITING_TASK, IDLE, MOMENT, READING, RUNNING, WRITING, Repair

# That of its pickle. A pool sends None to each worker that is to end.
_SIZE_OF_NONE = 4
# By a pool's queue of answers.
_repairs: weakref.WeakKeyDictionary[Any, Repair] = weakref.WeakKeyDictionary()


def _names_in(task: Any) -> Iterable[str]:
    _, _, func, args, _ = task
    name = name_of_task(func)
    if name == "PoolManagerMixin._wrap_func_call":  # That of joblib 1.3.
        return names_in(args[0])
    if name == "_write_generator_to_queue":  # That of datasets.
        return names_in(args[2].get("function") or args[1])
    return names_in(args[0][0] if name in ("mapstar", "starmapstar") else func)


@worker("worker", "multiprocessing", "multiprocess")
def note_progress(recorder: Recorder, tasks: Any, answers: Any, *_: Any) -> None:
    """Wrap the two calls that a worker makes while it holds a lock.

    After an error, such as Ctrl-C, the queue releases that lock on the way out.
    """
    receive, send = tasks._reader._recv_bytes, answers._writer._send_bytes
    wait_for_task, room = waiter_for(tasks._reader), room_in(PROGRESS)

    def receive_and_note(*args: Any) -> Any:
        try:
            recorder.head[STATE] = AWAITING_TASK
            wait_for_task(None)
            recorder.head[STATE] = READING
            message = receive(*args)
        except BaseException:
            recorder.head[STATE] = IDLE
            raise
        # The start of the pickle holds the task's number, even if the rest kills us as it loads.
        put(recorder.head, PROGRESS, start := message.getvalue()[:room])
        recorder.head[STATE] = RUNNING if len(start) > _SIZE_OF_NONE else IDLE
        return message

    def send_and_note(message: Any) -> None:
        try:
            if answers._wlock is not None:
                is_one_step = len(message) + 4 <= select.PIPE_BUF  # Its length goes first.
                recorder.head[STATE] = ANSWERING if is_one_step else WRITING
            send(message)
        except BaseException:
            recorder.head[STATE] = RUNNING
            raise
        recorder.head[STATE] = IDLE

    tasks._reader._recv_bytes, answers._writer._send_bytes = receive_and_note, send_and_note
    tasks.get = recorder.noting(tasks.get, _names_in)
    recorder.head[STATE] = IDLE


@crash_hook("multiprocessing", "multiprocessing.pool")
@crash_hook("multiprocess", "multiprocess.pool")
def answer_lost_tasks(module: Any, patch: Patch) -> None:
    hand_out, collect = module.Pool._handle_tasks, module.Pool._handle_results

    def repopulate_pool(original: Any, self: Any) -> Any:
        """A pool calls this once, before its threads start."""
        if hasattr(self._outqueue, "_writer"):  # Not for threads.
            _repairs.setdefault(self._outqueue, Repair(self._pool, self._inqueue, self._outqueue))
        return original(self)

    def handle_tasks(queue: Any, put: Any, answers: Any, *rest: Any) -> None:
        repair = _repairs.get(answers)
        hand_out(queue, put if repair is None else repair.noting_tasks(put), answers, *rest)

    def handle_results(answers: Any, get: Any, *rest: Any) -> None:
        if (repair := _repairs.get(answers)) is None:
            return collect(answers, get, *rest)  # type: ignore[no-any-return]
        try:
            return collect(answers, repair.noting_answers(get), *rest)  # type: ignore[no-any-return]
        finally:
            or_else(None, repair.stop_collecting)

    def maintain_pool(original: Any, *args: Any) -> None:
        workers, repair = args[3], _repairs.get(args[5])
        if repair is None:
            return original(*args)  # type: ignore[no-any-return]
        if time.monotonic() - repair.looked_at > MOMENT:  # The pool calls this for each answer.
            repair.looked_at = time.monotonic()
            notice_reaped(workers)
        before = list(workers)
        original(*args)
        if workers != before:
            repair.free_locks_of([process for process in before if process not in workers])
            repair.fail_lost_tasks()
        return None

    parameters = "ctx", "Process", "processes", "pool", "inqueue", "outqueue"
    patch.around(module.Pool, "_repopulate_pool", repopulate_pool, "self")
    patch.around(module.Pool, "_maintain_pool", maintain_pool, *parameters)
    patch.attribute(module.Pool, "_handle_tasks", staticmethod(handle_tasks))
    patch.attribute(module.Pool, "_handle_results", staticmethod(handle_results))


@crash_hook("multiprocessing", "multiprocessing.pool")
@crash_hook("multiprocess", "multiprocess.pool")
def repair_while_ending(module: Any, patch: Patch) -> None:
    """The thread that watches the workers is the first to end. Whoever waits takes its place."""

    def join(original: Any, self: Any) -> None:
        if (repair := _repairs.get(self._outqueue)) is not None and self._state == module.CLOSE:
            self._worker_handler.join()
            for each in self._task_handler, self._result_handler, *self._pool:
                repair.join(each)
        original(self)

    def terminate_pool(original: Any, *args: Any) -> None:
        if (repair := _repairs.get(args[2])) is None:
            return original(*args)  # type: ignore[no-any-return]
        with repair.terminating(threads=args[6:8]):
            return original(*args)  # type: ignore[no-any-return]

    parameters = "taskqueue", "inqueue", "outqueue", "pool", "change_notifier", "worker_handler"
    patch.around(module.Pool, "join", join, "self")
    patch.around(module.Pool, "_terminate_pool", terminate_pool, *parameters, "task_handler")
