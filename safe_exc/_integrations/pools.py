"""A pool's wrapper overwrites ``__cause__`` with text, and a bad pickle breaks the pool."""

import functools
import importlib
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from ..integrations import Patch, hook, ignore_errors, is_received, redact, wrap
from .formatting import format_once

_set_traceback = BaseException.with_traceback


class LoadsAs:
    """Pickles as the result of a call."""

    def __init__(self, func: object, *args: object) -> None:
        self.call = func, args

    def __reduce__(self) -> Any:
        return self.call


def cover_wrapper(
    wrapper: type, patch: Patch, get_pickler: Callable[[], type | None], *parameters: str
) -> None:
    """For a class that is given the exception, and reduces to ``rebuild(exception, text)``."""
    bare_reduce: Any = wrapper.__reduce__

    def initialise(original: Any, self: Any, exc: BaseException, *args: Any) -> None:
        frames, otherwise = traceback_of(exc), None
        with ignore_errors():  # Not every exception can be printed.
            original(self, exc, *args)
            rebuild, (_, *text) = bare_reduce(self)
            otherwise = rebuild, *text
        left = traceback_of(exc)  # An executor clears it, as its worker holds its last failure.
        try:
            self.parcel = wrap(_set_traceback(exc, frames), get_pickler(), otherwise=otherwise)
        finally:
            _set_traceback(exc, left)

    def reduce(original: Any, self: Any) -> Any:
        return self.parcel.__reduce__() if hasattr(self, "parcel") else original(self)

    patch.around(wrapper, "__init__", initialise, "self", *parameters)
    patch.around(wrapper, "__reduce__", reduce)


def traceback_of(exc: BaseException) -> Any:
    return vars(BaseException)["__traceback__"].__get__(exc)


def refuses_traceback(exc: BaseException) -> bool:
    with ignore_errors():
        exc.__traceback__ = traceback_of(exc)
        return False
    return True


def own_copy(module: Any, name: str, patch: Patch) -> Any:
    """Give `module` a copy of one that it imports, which can then be patched for it alone."""
    shared = getattr(module, name)
    copy = types.SimpleNamespace(**{each: getattr(shared, each) for each in list(vars(shared))})
    patch.attribute(module, name, copy)
    return copy


def by_value(obj: object) -> bytes:
    """Older versions of joblib bring a cloudpickle of their own."""
    module = sys.modules.get("joblib.externals.cloudpickle")
    return bytes((module or importlib.import_module("cloudpickle")).dumps(obj))


def loaded(name: str) -> Any:
    """A module that a hooked one imports. From Python 3.15, that import may not have run yet."""
    return importlib.import_module(name) if sys.version_info >= (3, 15) else sys.modules[name]


def forking_pickler(package: str = "multiprocessing") -> Any:
    return loaded(f"{package}.reduction").ForkingPickler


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
        _, error, tb = sys.exc_info()
        if tb is not None and tb.tb_frame.f_code.co_name == "_bootstrap":
            answer(error)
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

    def format_exc(original: Any, *args: Any, **kwargs: Any) -> Any:
        return redact(sys.exc_info()[1] or Exception(), original(*args, **kwargs))

    def describe(answer: Any) -> Any:
        """billiard's sends the repr of such an answer, and uses ``repr`` for little else."""
        return redact(sys.exc_info()[1] or Exception(), repr(answer))

    patch.around(module, "format_exc", format_exc)
    if module.__package__ == "billiard":
        patch.attribute(module, "repr", describe)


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
