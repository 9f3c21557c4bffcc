"""One worker that ends breaks a whole executor. We give its error the reason as a cause."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.journal import name_of_task
from ..._crashes.parent import Story, final_status, story_of
from ..._crashes.worker import Recorder
from ..._diagnose.notes import add_note
from ...integrations import Patch, hook
from .._deaths import crash_hook, worker
from .._initializers import first_raised
from .._shared import before_it_fails, loaded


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


def _ended_workers(manager: Any) -> list[Any]:
    """Call this before the executor ends the healthy workers."""
    processes = {process.sentinel: process for process in list(manager.processes.values())}
    wait = loaded("multiprocessing.connection").wait
    return [processes[sentinel] for sentinel in wait(list(processes), 0)]


def _death(ended: list[Any]) -> BaseException | None:
    if first_raised(ended) is not None:  # That says more, and has its own hook.
        return None
    found = (story_of(process.pid, final_status(process._popen)) for process in ended)
    stories = sorted(filter(None, found), key=_blame_order)
    others = [story for story in stories[1:] if story.status != 0]
    return death_of(stories[0], others=others) if stories else None


def _blame_order(story: Story) -> tuple[bool, int]:
    """A worker that exits with 0 beside one that does not has probably just retired."""
    return story.status == 0, story.crashed_at


@hook("concurrent.futures", "concurrent.futures.process")
@hook("joblib", "joblib.externals.loky.process_executor")
@hook("loky", "loky.process_executor")
def explain_failed_start(module: Any, patch: Patch) -> None:
    _explain(module, patch, first_raised)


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
        if has_ended and (why := find_cause(_ended_workers(self))) is not None:
            bpe.__cause__ = why
        return original(self, bpe)

    def in_python(original: Any, self: Any, cause: Any, *args: Any, **kwargs: Any) -> Any:
        """This executor makes its error and hands it out at once, so we meet it at each future."""
        # With a cause of its own, it was not a worker's end that broke it.
        if cause is None and (why := find_cause(_ended_workers(self))) is not None:
            set_cause = functools.partial(_set_cause, module.BrokenProcessPool, why)
            for work in list(self.pending_work_items.values()):
                before_it_fails(work.future, set_cause)
            if (executor := self.executor_reference()) is not None:
                executor.submit = _refusing(executor, set_cause)
            del executor  # Holding it would keep it from being collected.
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


def _refusing(executor: Any, set_cause: Callable[[BaseException], None]) -> Callable[..., Any]:
    """Return its ``submit``. A broken executor refuses each later task with a new error."""
    kind, reference = type(executor), weakref.ref(executor)

    def submit(*args: Any, **kwargs: Any) -> Any:
        try:
            return kind.submit(reference(), *args, **kwargs)
        except Exception as error:
            set_cause(error)
            raise

    return submit
