"""A pool of ``multiprocessing``, or of a copy, overwrites ``__cause__`` and can hang."""

import functools
import importlib
import sys
import traceback
from typing import Any

from ..._installed import INSTALLED
from ..._switch.children import for_child
from ...integrations import Patch, hook, is_received, log_failure, redact
from .._formatting import format_once
from .._shared import (
    by_value,
    cover_wrapper,
    error_that_ends_the_process,
    forking_pickler,
    traceback_of,
)
from .._unloaded import Unloaded, reader
from .._unsent import move_culprits

for _package in ("multiprocessing", "multiprocess", "billiard"):
    INSTALLED.callers[f"{_package}.reduction"] = "channel"

_set_traceback = BaseException.with_traceback


@hook("multiprocessing", "multiprocessing.pool")
@hook("multiprocess", "multiprocess.pool")  # Beneath pathos, and Hugging Face's datasets.
def send_from_pool(module: Any, patch: Patch) -> None:
    get_pickler = functools.partial(forking_pickler, module.__package__)
    cover_wrapper(module.ExceptionWithTraceback, patch, get_pickler, "exc", "tb")
    format_once(module, patch)


@hook("multiprocessing", "multiprocessing.pool")
@hook("multiprocess", "multiprocess.pool")
def answer_before_dying(module: Any, patch: Patch) -> None:
    """A pool's worker catches only an ``Exception``. Any other error ends it, with no answer.

    The pool then replaces the worker, but the caller waits for ever. A Rust panic is such an error.
    The worker's loop may be running already, so we cannot patch that. We wait for the error to come
    out of the loop, whose frame still holds the task's number and the way to answer.
    """
    loop = module.worker.__code__

    def answer(error: BaseException | None) -> bool:
        if error is None or isinstance(error, (Exception, SystemExit, KeyboardInterrupt)):
            return False
        tb = traceback_of(error)
        while tb is not None and tb.tb_frame.f_code is not loop:
            tb = tb.tb_next
        task = {} if tb is None else tb.tb_frame.f_locals
        if task.get("job") is None:  # As it is between tasks.
            return False
        _set_traceback(error, tb)
        sent = module.ExceptionWithTraceback(error, tb) if task["wrap_exception"] else error
        task["put"]((task["job"], task["i"], (False, sent)))
        return True

    def print_exc(original: Any, *args: Any, **kwargs: Any) -> Any:
        """A process calls this for the error that ends it."""
        answer(error_that_ends_the_process())
        return original(*args, **kwargs)

    def keep_serving(tasks: Any, answers: Any, initializer: Any, *rest: Any) -> Any:
        """Nothing tells a pool that one of its threads has ended, so the thread has to go on."""
        while True:
            try:
                return module.worker(tasks, answers, initializer, *rest)
            except BaseException as error:
                if not answer(error):
                    raise
            initializer = None

    def run_thread(original: Any, self: Any) -> Any:
        if self._target is module.worker:
            self._target = keep_serving
        return original(self)

    patch.around(traceback, "print_exc", print_exc)
    threads = importlib.import_module(f"{module.__package__}.dummy")
    patch.around(threads.DummyProcess, "run", run_thread, "self")


@hook("multiprocessing", "multiprocessing.managers")
@hook("multiprocess", "multiprocess.managers")
@hook("billiard", "billiard.managers")
def send_from_manager(module: Any, patch: Patch) -> None:
    """A manager sends only text for a constructor that fails, or an answer that will not pickle."""
    from ...integrations import pack_text  # Only a program with a manager pays for loading it.

    def format_exc(original: Any, *args: Any, **kwargs: Any) -> Any:
        text, (_, exc, tb) = original(*args, **kwargs), sys.exc_info()
        # With no request yet, the other side may not even know the manager's key.
        if exc is None or tb is None or tb.tb_frame.f_locals.get("request", ()) is None:
            return redact(exc or Exception(), text)
        return pack_text(exc, text)

    def describe(answer: Any) -> Any:
        """billiard's sends the repr of such an answer, and uses ``repr`` for little else."""
        return redact(sys.exc_info()[1] or Exception(), repr(answer))

    patch.around(module, "format_exc", format_exc)
    if module.__package__ == "billiard":
        patch.attribute(module, "repr", describe)


@hook("multiprocessing", "multiprocessing.managers", side="caller")
@hook("multiprocess", "multiprocess.managers", side="caller")
@hook("billiard", "billiard.managers", side="caller")
def receive_from_manager(module: Any, patch: Patch) -> None:
    from ...integrations import add_cause

    def convert_to_error(original: Any, kind: str, result: Any) -> Any:
        error = original(kind, result)
        if kind != "#ERROR" and isinstance(error, module.RemoteError):
            error.args = (add_cause(error, error.args[0]),)
        return error

    def printed(error: BaseException) -> str | None:
        return "the manager raised the error above" if is_received(error.__cause__) else None

    patch.around(module, "convert_to_error", convert_to_error, "kind", "result")
    patch.printed_text(module.RemoteError, printed)


# WHAT CANNOT TRAVEL

_POOLS = {"multiprocessing.pool": "multiprocessing", "multiprocess.pool": "multiprocess"}


@hook("multiprocessing", "multiprocessing.pool")
@hook("multiprocess", "multiprocess.pool")
def keep_the_picklers_error(module: Any, patch: Patch) -> None:
    """For a result that will not pickle, a pool sends only the repr of that error."""

    def initialise(original: Any, self: Any, exc: Any, value: Any) -> None:
        original(self, exc, value)
        if isinstance(exc, BaseException):  # It is text when this error is unpickled.
            log_failure(exc)
            move_culprits(exc, self)
            self.__cause__ = exc

    patch.around(module.MaybeEncodingError, "__init__", initialise, "self", "exc", "value")


@reader("worker", "inqueue._reader", _POOLS)
def task_that_fails(unloaded: Unloaded) -> Any:
    return *unloaded.numbers(), *unloaded.as_task()


@reader("_handle_results", "outqueue._reader", _POOLS)
@reader("_help_stuff_finish", "inqueue._reader", _POOLS)  # It throws tasks away, in ``terminate``.
def answer_that_fails(unloaded: Unloaded) -> Any:
    return *unloaded.numbers(), (False, unloaded.as_result())


# NEW PROCESSES
#
# The pickles in which libraries send work to their own processes. Each gains the switch.


@hook("new processes", "multiprocessing.reduction")
@hook("new processes", "multiprocess.reduction")
@hook("new processes", "billiard.reduction")
@hook("new processes", "joblib.externals.loky.backend.reduction")
@hook("new processes", "loky.backend.reduction")
def cover_new_processes(module: Any, patch: Patch) -> None:
    """Each start method but fork sends its ``Process`` through ``dump``, after ``sys.path``."""

    def dump(original: Any, obj: Any, *args: Any, **kwargs: Any) -> Any:
        is_process = hasattr(type(obj), "_Popen") and hasattr(type(obj), "_bootstrap")
        return original(for_child(obj, by_value) if is_process else obj, *args, **kwargs)

    patch.around(module, "dump", dump, "obj", "file")
