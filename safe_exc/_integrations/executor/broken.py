"""One worker that ends breaks a whole executor. We give its error the reason as a cause."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.facts import name_of_task
from ..._crashes.parent import story_of, wait_for_end
from ..._crashes.story import Story
from ..._crashes.worker import Recorder
from ..._diagnose.notes import add_note
from ..._hooks.on_error import FailedCall, on_error
from ...integrations import Patch, hook
from .._deaths import crash_hook, worker
from .._initializers import first_raised
from .._shared import before_it_fails, loaded

# What Python's executor says to a task once it is broken.
_REFUSAL = "A child process terminated abruptly, the process pool is not usable anymore"
# By executor: the cause of that.
_broken_by: weakref.WeakKeyDictionary[Any, BaseException] = weakref.WeakKeyDictionary()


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


def ended_workers(manager: Any) -> list[Any]:
    """Call this before the executor ends the healthy workers."""
    processes = {process.sentinel: process for process in list(manager.processes.values())}
    wait = loaded("multiprocessing.connection").wait
    return [processes[sentinel] for sentinel in wait(list(processes), 0)]


def _death(ended: list[Any]) -> BaseException | None:
    if first_raised(ended) is not None:  # That says more, and has its own hook.
        return None
    gone = (process for process in ended if wait_for_end(process._popen))
    found = (story_of(process.pid) or Story(process.pid, process.exitcode) for process in gone)
    stories = sorted(found, key=_blame_order)
    others = [story for story in stories[1:] if story.status != 0]
    return death_of(stories[0], others=others) if stories else None


def _blame_order(story: Story) -> tuple[bool, int]:
    """A worker that exits with 0 beside one that does not has probably just retired."""
    return story.status == 0, story.crashed_at


@hook("concurrent.futures", "concurrent.futures.process")
@hook("joblib", "joblib.externals.loky.process_executor")
@hook("loky", "loky.process_executor")
def explain_failed_start(module: Any, patch: Patch) -> None:
    def explain_refusal(call: FailedCall) -> None:
        """A broken executor refuses each later task with a new error."""
        if (why := _broken_by.get(call.args[0])) is not None:
            _set_cause(module.BrokenProcessPool, why, call.error)

    _explain(module, patch, first_raised)
    if not hasattr(module, "TerminatedWorkerError"):  # loky raises its first error again.
        on_error(patch, module.ProcessPoolExecutor, "submit", explain_refusal)


@crash_hook("concurrent.futures", "concurrent.futures.process")
@crash_hook("joblib", "joblib.externals.loky.process_executor")
@crash_hook("loky", "loky.process_executor")
def explain_death(module: Any, patch: Patch) -> None:
    def spawn_process(original: Any, self: Any) -> None:
        """The executor may be waiting on its older workers alone, and would miss this one's end."""
        original(self)
        self._executor_manager_thread_wakeup.wakeup()

    _explain(module, patch, _death)
    if hasattr(module.ProcessPoolExecutor, "_spawn_process"):
        patch.around(module.ProcessPoolExecutor, "_spawn_process", spawn_process, "self")


def _explain(module: Any, patch: Patch, find_cause: Callable[[Any], BaseException | None]) -> None:
    """`find_cause` is given the workers that have ended."""

    def in_loky(original: Any, self: Any, bpe: BaseException) -> Any:
        has_ended = isinstance(bpe, module.TerminatedWorkerError)
        if has_ended and (why := find_cause(ended_workers(self))) is not None:
            bpe.__cause__ = why
        return original(self, bpe)

    def in_python(original: Any, self: Any, cause: Any, *args: Any, **kwargs: Any) -> Any:
        """This executor makes its error and hands it out at once, so we meet it at each future."""
        # With a cause of its own, it was not a worker's end that broke it.
        if cause is None and (why := find_cause(ended_workers(self))) is not None:
            if (executor := self.executor_reference()) is not None:
                _broken_by[executor] = why
                with self.shutdown_lock:  # A task submitted from now on would miss its failure.
                    executor._broken = _REFUSAL
            del executor  # Holding it would keep it from being collected.
            set_cause = functools.partial(_set_cause, module.BrokenProcessPool, why)
            for work in list(self.pending_work_items.values()):
                before_it_fails(work.future, set_cause)
        return original(self, cause, *args, **kwargs)

    manager = module._ExecutorManagerThread
    if hasattr(module, "TerminatedWorkerError"):
        patch.around(manager, "terminate_broken", in_loky, "self", "bpe")
    else:
        patch.around(manager, "terminate_broken", in_python, "self", "cause")


def _set_cause(broken: type[BaseException], why: BaseException, error: BaseException) -> None:
    if isinstance(error, broken):
        if error.__cause__ is not None:  # From Python 3.14, it lists the workers' exit codes.
            add_note(error, str(error.__cause__).strip("'\n"))
        error.__cause__ = why
