"""``ProcessPoolExecutor`` overwrites ``__cause__`` with text, and a bad pickle breaks it.

loky, beneath joblib, is a copy of it, and shares some of these hooks.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._crashes.death import death_of
from .._crashes.journal import name_of_task
from .._crashes.parent import Story, final_status, story_of
from .._crashes.worker import Recorder
from ..integrations import Patch, hook, ignore_errors, is_received
from ._deaths import crash_hook, worker
from ._formatting import format_once
from ._shared import cover_wrapper, forking_pickler, loaded


@hook("concurrent.futures", "concurrent.futures.process")
def send_from_executor(module: Any, patch: Patch) -> None:
    cover_wrapper(module._ExceptionWithTraceback, patch, forking_pickler, "exc", "tb")
    format_once(module, patch)


@hook("concurrent.futures", "concurrent.futures.process", side="caller")
@hook("joblib", "joblib.externals.loky.process_executor", side="caller")
@hook("loky", "loky.process_executor", side="caller")
def receive_falsy(module: Any, patch: Patch) -> None:
    """Older executors ask ``if exception:``, and so call a falsy failure a success."""

    def process_result_item(original: Any, self: Any, result_item: Any) -> Any:
        exc = getattr(result_item, "exception", None)
        if is_received(exc) and _is_falsy(exc):
            work = self.pending_work_items.get(result_item.work_id)
            if work is not None:
                result_item.exception = None
                _fail_instead(work.future, exc)
        return original(self, result_item)

    manager = module._ExecutorManagerThread
    patch.around(manager, "process_result_item", process_result_item, "self", "result_item")


def _is_falsy(exc: BaseException) -> bool:
    with ignore_errors():  # A truth test that raises would kill the executor too.
        return not exc
    return True


def _fail_instead(future: Any, exc: BaseException) -> None:
    def get_result() -> None:
        raise exc

    future.set_result = lambda _: future.set_exception(exc)
    future._Future__get_result = get_result


# DEAD WORKERS
#
# ``ProcessPoolExecutor``, and loky beneath joblib. One death breaks the whole executor.


def names_in(func: Any) -> Iterable[str]:
    """The user's functions, beneath the wrappers that ``map`` and joblib add."""
    kind = type(func)
    if kind is functools.partial and func.args and name_of_task(func.func) == "_process_chunk":
        return names_in(func.args[0])
    if kind.__module__.startswith("joblib."):
        if kind.__name__ == "BatchedCalls":
            return dict.fromkeys(name for item in func.items for name in names_in(item[0]))
        if "func" in vars(func):
            return names_in(func.func)
    return (name_of_task(func),)


@worker("_process_worker", "concurrent", "joblib", "loky")
def note_tasks(recorder: Recorder, calls: Any, *_: Any) -> None:
    calls.get = recorder.noting(calls.get, lambda call: names_in(call.fn))


def _death_in(manager: Any) -> BaseException | None:
    """Call this before the executor ends the healthy workers."""
    processes = {process.sentinel: process for process in list(manager.processes.values())}
    wait = loaded("multiprocessing.connection").wait
    ended = (processes[sentinel] for sentinel in wait(list(processes), 0))
    found = (story_of(process.pid, final_status(process._popen)) for process in ended)
    stories = sorted(filter(None, found), key=_blame_order)
    others = [story for story in stories[1:] if story.status != 0]
    return death_of(stories[0], others=others) if stories else None


def _blame_order(story: Story) -> tuple[bool, int]:
    """A worker that exits with 0 beside one that does not has probably just retired."""
    return story.status == 0, story.crashed_at


@crash_hook("joblib", "joblib.externals.loky.process_executor")
@crash_hook("loky", "loky.process_executor")
def explain_terminated_worker(module: Any, patch: Patch) -> None:
    def terminate_broken(original: Any, self: Any, bpe: BaseException) -> Any:
        if isinstance(bpe, module.TerminatedWorkerError):
            bpe.__cause__ = _death_in(self)
        return original(self, bpe)

    patch.around(module._ExecutorManagerThread, "terminate_broken", terminate_broken, "self", "bpe")


@crash_hook("concurrent.futures", "concurrent.futures.process")
def explain_broken_pool(module: Any, patch: Patch) -> None:
    """This executor makes its error and hands it out in one step, so we meet it at each future."""

    def terminate_broken(original: Any, self: Any, cause: Any, *args: Any, **kwargs: Any) -> Any:
        # With a cause, it was a result that did not load.
        if cause is None and (died := _death_in(self)) is not None:
            for work in list(self.pending_work_items.values()):
                work.future.set_exception = _setting_cause(work.future, died)
            if (executor := self.executor_reference()) is not None:
                executor.submit = _raising_from(executor, died)
            del executor  # Holding it would keep it from being collected.
        return original(self, cause, *args, **kwargs)

    def _setting_cause(future: Any, died: BaseException) -> Callable[[BaseException], None]:
        def set_exception(error: BaseException) -> None:
            del future.set_exception
            if isinstance(error, module.BrokenProcessPool):
                error.__cause__ = died
            future.set_exception(error)

        return set_exception

    def _raising_from(executor: Any, died: BaseException) -> Callable[..., Any]:
        """A broken executor refuses each later task with a new error."""
        kind, reference = type(executor), weakref.ref(executor)

        def submit(*args: Any, **kwargs: Any) -> Any:
            try:
                return kind.submit(reference(), *args, **kwargs)
            except module.BrokenProcessPool as error:
                error.__cause__ = died
                raise

        return submit

    def spawn_process(original: Any, self: Any) -> None:
        """The executor may be waiting on its older workers alone, and would miss this one's end."""
        original(self)
        self._executor_manager_thread_wakeup.wakeup()

    manager = module._ExecutorManagerThread
    patch.around(manager, "terminate_broken", terminate_broken, "self", "cause")
    if hasattr(module.ProcessPoolExecutor, "_spawn_process"):
        patch.around(module.ProcessPoolExecutor, "_spawn_process", spawn_process, "self")
