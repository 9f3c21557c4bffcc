"""An executor overwrites ``__cause__`` with text, and one bad pickle breaks it."""

import pickle
from typing import Any

from ..._diagnose.notes import add_note, take_culprits
from ..._switch.children import task_loaded
from ...integrations import Patch, hook, ignore_errors, is_received
from .._formatting import format_once
from .._shared import before_it_fails, cover_wrapper, forking_pickler
from .._unloaded import Unloaded, reader


@hook("concurrent.futures", "concurrent.futures.process")
def send_from_executor(module: Any, patch: Patch) -> None:
    cover_wrapper(module._ExceptionWithTraceback, patch, forking_pickler, "exc", "tb")
    format_once(module, patch)


@hook("concurrent.futures", "concurrent.futures.process", side="caller")
@hook("joblib", "joblib.externals.loky.process_executor", side="caller")
@hook("loky", "loky.process_executor", side="caller")
def receive_falsy(module: Any, patch: Patch) -> None:
    """Older executors ask ``if exception:``, and so call a falsy failure a success.

    This is not ``Patch.around``, which is slower, since it runs for every task.
    """
    bare = module._ExecutorManagerThread.process_result_item

    def process_result_item(self: Any, result_item: Any) -> Any:
        if (exc := getattr(result_item, "exception", None)) is not None:
            with ignore_errors():
                if is_received(exc) and _is_falsy(exc):
                    _fail_instead(self.pending_work_items[result_item.work_id].future, exc)
                    result_item.exception = None
        return bare(self, result_item)

    patch.attribute(module._ExecutorManagerThread, "process_result_item", process_result_item)


def _is_falsy(exc: BaseException) -> bool:
    with ignore_errors():  # A truth test that raises would kill the executor too.
        return not exc
    return True


def _fail_instead(future: Any, exc: BaseException) -> None:
    def get_result() -> None:
        raise exc

    future.set_result = lambda _: future.set_exception(exc)
    future._Future__get_result = get_result


# WHAT CANNOT TRAVEL

_LOKY = {"joblib.externals.loky.process_executor": "joblib", "loky.process_executor": "loky"}
_EXECUTORS = {"concurrent.futures.process": "concurrent.futures", **_LOKY}


@hook("concurrent.futures", "concurrent.futures.process")
@hook("joblib", "joblib.externals.loky.process_executor")
@hook("loky", "loky.process_executor")
def name_culprits_once(module: Any, patch: Patch) -> None:
    """Hold our note back while the executor prints the error into its cause, or it shows twice."""

    def on_error(original: Any, self: Any, e: BaseException, obj: Any) -> Any:
        work = self.pending_work_items.get(getattr(obj, "work_id", None))
        if work is not None and (text := take_culprits(e)) is not None:
            before_it_fails(work.future, lambda error: add_note(error, text))
        return original(self, e, obj)

    patch.around(module._SafeQueue, "_on_queue_feeder_error", on_error, "self", "e", "obj")


@reader("_process_worker", "call_queue._reader", _EXECUTORS)
def task_that_fails(unloaded: Unloaded) -> Any:
    if unloaded.module.__name__ in _LOKY:
        task_loaded()
    return unloaded.module._CallItem(unloaded.numbers()[0], *unloaded.as_task())


@reader("wait_result_broken_or_wakeup", "result_reader", _EXECUTORS)
def result_that_fails(unloaded: Unloaded) -> Any:
    item = unloaded.module._ResultItem(unloaded.numbers()[0], unloaded.as_result())
    manager = unloaded.variables["self"]
    if getattr(manager, "max_tasks_per_child", None):
        item.exit_pid = _pid_at_the_end(unloaded.data, list(manager.processes))
    return item


def _pid_at_the_end(data: Any, pids: list[int]) -> int | None:
    """Return the pid by which a worker says that it retires. It is the message's last value."""
    ending = bytes(data[-20:]).removesuffix(pickle.SETITEMS + pickle.BUILD + pickle.STOP)
    return next((pid for pid in pids if ending.endswith(pickle.dumps(pid, 2)[2:-1])), None)
