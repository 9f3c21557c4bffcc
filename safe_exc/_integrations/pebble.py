"""pebble overwrites ``__cause__`` with text, and its pool breaks on a result that will not load."""

import inspect
import weakref
from collections.abc import Iterable
from typing import Any

from .._crashes.facts import name_of_task
from .._crashes.parent import notice_reaped, story_of, story_so_far
from .._crashes.story import Story
from .._crashes.worker import Recorder
from .._hooks.on_error import FailedCall, on_error
from .._installed import INSTALLED
from ..integrations import Patch, hook, is_received, wrap
from ._deaths import TOO_SLOW, blame, crash_hook, worker
from ._initializers import first_raised
from ._shared import forking_pickler
from ._unloaded import Unloaded, reader


def keep_text(exc: BaseException, text: str) -> None:
    """pebble promises this attribute."""
    vars(exc).setdefault("traceback", text)


@hook("pebble", "pebble.common")
def send(module: Any, patch: Patch) -> None:
    def reduce(original: Any, self: Any) -> Any:
        rebuild, (exc, text) = original(self)
        parcel = wrap(exc, forking_pickler(), otherwise=(rebuild, text), on_arrival=keep_text)
        return parcel.__reduce__()

    patch.around(module.RemoteException, "__reduce__", reduce)


# WHAT CANNOT TRAVEL
#
# pebble expects two or three classes of error from a pickler. Any other, such as the RuntimeError
# for a ``multiprocessing.Lock``, ends the worker or the thread that hands out the tasks.

_POOL = {"pebble.pool.process": "pebble"}


def _is_from_the_pickler(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, (OSError, EOFError))


@hook("pebble", "pebble.pool.process")
def fail_one_task_of_a_pool(module: Any, patch: Patch) -> None:
    def fail_the_task(call: FailedCall) -> bool | None:
        if not _is_from_the_pickler(call.error) or type(call.error) is module.BrokenProcessPool:
            return None
        manager, task = call.args
        manager.task_manager.task_problem(task.id, call.error)
        return True

    def send_the_error(call: FailedCall) -> bool | None:
        if not _is_from_the_pickler(call.error):
            return None
        channel, result = call.args
        channel.send(module.TaskProblem(result.task, call.error))
        return True

    on_error(patch, module.PoolManager, "schedule", fail_the_task)
    on_error(patch, module, "send_result", send_the_error)


@hook("pebble", "pebble.common.process")
def fail_one_call(module: Any, patch: Patch) -> None:
    def send_the_error(call: FailedCall) -> bool | None:
        if not _is_from_the_pickler(call.error):
            return None
        sent = module.RemoteException(call.error, module.format_exc())
        call.args[0].send(module.Result(module.ResultStatus.ERROR, sent))
        return True

    on_error(patch, module, "send_result", send_the_error)


@reader("task_transaction", "channel.reader", _POOL)
def task_that_fails(unloaded: Unloaded) -> Any:
    payload = unloaded.module.TaskPayload(*unloaded.as_task())
    return unloaded.module.WorkerTask(unloaded.numbers()[0], payload)


@reader("receive", "self.pool_channel.reader", _POOL)
def result_that_fails(unloaded: Unloaded) -> Any:
    return unloaded.module.TaskProblem(unloaded.numbers()[0], unloaded.as_result())


@hook("pebble", "pebble.pool.process")
def explain_failed_start(module: Any, patch: Patch) -> None:
    # By the manager of a pool's workers: what the initializer raised in those that ended last.
    raised: weakref.WeakKeyDictionary[Any, BaseException | None] = weakref.WeakKeyDictionary()

    def inspect_workers(original: Any, self: Any) -> Any:
        before = self.workers.copy()
        if ended := original(self):
            raised[self] = first_raised(before[pid] for pid, _ in ended if pid in before)
        return ended

    def explain(error: BaseException, pool_manager: Any) -> None:
        if (why := raised.get(pool_manager.worker_manager)) is not None:
            error.__cause__ = why

    def handle_worker_expiration(original: Any, self: Any, expiration: Any) -> Any:
        try:
            return original(self, expiration)
        except module.BrokenProcessPool as error:
            explain(error, self)
            raise

    def explain_refusal(call: FailedCall) -> None:
        """A broken pool refuses each later task with a new error."""
        if call.error.args == ("Unexpected error within the Pool",):
            explain(call.error, call.args[0]._pool_manager)

    patch.around(module.WorkerManager, "inspect_workers", inspect_workers, "self")
    patch.around(module.PoolManager, "handle_worker_expiration", handle_worker_expiration, "self")
    on_error(patch, module.ProcessPool, "schedule", explain_refusal)


# DEAD WORKERS
#
# pebble has a pool, and decorators that start a process for each call. Both have timeouts.


def _names_in(func: Any, args: Any) -> Iterable[str]:
    name = name_of_task(func)
    if name == "process_chunk":
        return (name_of_task(args[0]),)
    return (args[0] if name == "_trampoline" else name,)


@worker("function_handler", "pebble")
def note_the_call(recorder: Recorder, func: Any, args: Any, *_: Any) -> None:
    recorder.begin(_names_in(func, args))


@worker("worker_process", "pebble")
def leave_to_the_hook(*_: Any) -> None:
    """The pool's worker gets its tasks from a function, which `explain_in_pool` patches."""


def _is_own(error: object, name: str) -> bool:
    """Whether pebble made this error here. The task may have raised one of the same class."""
    is_sent = is_received(error) or hasattr(error, "traceback")
    return type(error).__name__ == name and not is_sent


@crash_hook("pebble", "pebble.pool.process")
def explain_in_pool(module: Any, patch: Patch) -> None:
    # By future: where its task was when its time ran out.
    stuck: weakref.WeakKeyDictionary[Any, Story | None] = weakref.WeakKeyDictionary()

    def fetch_task(original: Any, channel: Any) -> Any:
        def names_of(task: Any) -> Iterable[str]:
            return _names_in(task.payload.function, task.payload.args)

        recorder = INSTALLED.recorder
        return (original if recorder is None else recorder.noting(original, names_of))(channel)

    def timeout_tasks(original: Any, self: Any) -> Any:
        tasks = original(self)
        for task in tasks:
            stuck[task.future] = story_so_far(task.worker_id, with_stack=True)
        return tasks

    def task_done(original: Any, self: Any, task_id: int, result: Any) -> Any:
        error, task = result.value, self.tasks.get(task_id)
        if task is not None and result.status != module.ResultStatus.SUCCESS:
            if _is_own(error, "ProcessExpired"):
                blame(error, story_of(task.worker_id, error.exitcode))
            elif _is_own(error, "TimeoutError") and (story := stuck.pop(task.future, None)):
                story.status = (story_of(story.pid) or story).status
                blame(error, story, ended_for=TOO_SLOW)
        return original(self, task_id, result)

    def handle_worker_expiration(original: Any, self: Any, expiration: Any) -> Any:
        story = story_of(*expiration)
        try:
            return original(self, expiration)
        except module.BrokenProcessPool as error:  # It died with no task, as in its initializer.
            if not is_received(error.__cause__):  # What the initializer raised says more.
                blame(error, story)
            raise

    def inspect_workers(original: Any, self: Any) -> Any:
        notice_reaped(self.workers.values())
        return original(self)

    patch.around(module.WorkerManager, "inspect_workers", inspect_workers, "self")
    patch.around(module, "fetch_task", fetch_task, "channel")
    patch.around(module.TaskManager, "timeout_tasks", timeout_tasks, "self")
    patch.around(module.TaskManager, "task_done", task_done, "self", "task_id", "result")
    patch.around(module.PoolManager, "handle_worker_expiration", handle_worker_expiration, "self")


@crash_hook("pebble", "pebble.concurrent.process", "pebble.asynchronous.process")
def explain_in_decorators(module: Any, patch: Patch) -> None:
    # By future: the process that runs its call.
    pids: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def worker_handler(original: Any, future: Any, process: Any, *args: Any) -> Any:
        pids[future] = process.pid
        return original(future, process, *args)

    def explained(result: Any, pid: int | None) -> Any:
        if pid is not None and result.status != module.common.ResultStatus.SUCCESS:
            if _is_own(result.value, "ProcessExpired"):
                blame(result.value, story_of(pid))
            elif _is_own(result.value, "TimeoutError"):
                blame(result.value, story_so_far(pid, with_stack=True), ended_for=TOO_SLOW)
        return result

    async def explained_later(result: Any, pid: int | None) -> Any:
        return explained(await result, pid)

    def get_result(original: Any, future: Any, *args: Any) -> Any:
        result = original(future, *args)
        explain = explained_later if inspect.iscoroutine(result) else explained
        return explain(result, pids.pop(future, None))

    patch.around(module, "_worker_handler", worker_handler, "future", "worker")
    patch.around(module, "_get_result", get_result, "future")
