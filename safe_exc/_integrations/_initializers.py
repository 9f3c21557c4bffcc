"""Take what a pool's initializer has raised to the worker's parent.

The pools only print it, and the worker exits. Their pipes will not do for it: a pool that is
closing no longer reads them, so a worker could wait there for ever. Instead the parent thinks of a
file's name for each worker, and a worker that fails makes that file. The parent reads and removes
it once the worker has ended.
"""

import contextlib
import functools
import os
import pickle
import sys
import weakref
from collections.abc import Iterable
from types import FunctionType, TracebackType
from typing import Any

from .._crashes.facts import name_of_task
from .._diagnose.notes import say_what_did_not_load
from .._hooks.registry import is_excluded
from .._pickle.steps import Call, first_loadable
from .._switch.children import for_child
from .._util.attempt import or_else
from ..integrations import Patch, hook, ignore_errors, wrap
from ._shared import by_value, loaded, traceback_of

# The library of each pool, by the module and the name of its workers' target.
_POOLS = {
    ("multiprocessing.pool", "worker"): "multiprocessing",
    ("multiprocess.pool", "worker"): "multiprocess",
    ("concurrent.futures.process", "_process_worker"): "concurrent.futures",
    ("joblib.externals.loky.process_executor", "_process_worker"): "joblib",
    ("loky.process_executor", "_process_worker"): "loky",
    ("pebble.pool.process", "worker_process"): "pebble",
}
_DID_NOT_LOAD = "the worker could not unpickle the pool's initializer or its arguments."

# By process: the name of its file, and then what was in it.
_paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_raised: weakref.WeakKeyDictionary[Any, BaseException | None] = weakref.WeakKeyDictionary()


# IN THE PARENT


@hook("new processes", "multiprocessing.process")
@hook("new processes", "multiprocess.process")
def watch_initializers(module: Any, patch: Patch) -> None:
    def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if type(self._target) is FunctionType:
            library = _POOLS.get((self._target.__module__, self._target.__name__))
            if library is not None and not is_excluded(library):
                _watch(self, library, loaded(f"{module.__package__}.util"))

    patch.around(module.BaseProcess, "__init__", initialise, "self", "group", "target")


def _watch(process: Any, library: str, util: Any) -> None:
    args = list(process._args)
    if (initializer := args[0].initializer if library == "pebble" else args[2]) is None:
        return
    # Nobody can guess the name, and so take it first.
    path = _paths[process] = os.path.join(_folder(), f"safe_exc-{os.urandom(16).hex()}")
    pickler = None
    if library in ("joblib", "loky"):  # Only this one knows a class that came by value.
        package = process._target.__module__.rpartition(".")[0]
        pickler = loaded(f"{package}.backend.reduction").get_loky_pickler()._loky_pickler_cls
    report = _Report(path, pickler, tells_of_success=_Report.one_has_failed)
    watched = _Initializer(report, initializer)
    if library == "pebble":
        args[0] = type(args[0])(args[0].max_tasks, watched, args[0].initargs)
    else:
        args[2] = watched
    process._args = tuple(args)
    # At exit, a negative priority runs after the children have ended.
    util.Finalize(process, _remove, [path], exitpriority=-1)


def _folder() -> str:
    if os.access("/dev/shm", os.W_OK):  # That is memory.
        return "/dev/shm"
    import tempfile  # Slow to import.

    return tempfile.gettempdir()


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


def unwatched(value: Any) -> Any:
    """Return the user's initializer, if `value` is our wrapper of one."""
    return value.__wrapped__ if type(value) is _Initializer else value


def raised_by(process: Any) -> BaseException | None:
    """Return what the initializer raised, if anything, in a worker that has ended."""
    if _size_of_file(process):
        _Report.one_has_failed, path = True, _paths.pop(process)
        with ignore_errors(), open(path, "rb") as file:
            _raised[process] = pickle.load(file)
        _remove(path)
    return _raised.get(process)


def first_raised(processes: Iterable[Any]) -> BaseException | None:
    return next((raised for raised in map(raised_by, processes) if raised is not None), None)


def has_initialized(process: Any) -> bool:
    """Whether its initializer has returned. Only a worker that started after a failure tells us."""
    return _size_of_file(process) == 0


def _size_of_file(process: Any) -> int | None:
    """Return None if it has none. Another user's does not count, since we would unpickle it."""
    with contextlib.suppress(KeyError, FileNotFoundError):
        status = os.lstat(_paths[process])
        if os.name != "posix" or status.st_uid == os.geteuid():
            return status.st_size
    return None


# IN THE WORKER


class _Initializer:
    """Calls the user's initializer. In a worker that lacks safe_exc, it loads as that."""

    def __init__(self, report: "_Report", func: Any) -> None:
        self.report, self.__wrapped__ = report, func

    def __call__(self, *args: Any) -> None:
        self.report.has_loaded()
        try:
            self.__wrapped__(*args)
        except BaseException as error:
            BaseException.with_traceback(error, traceback_of(error).tb_next)
            or_else(None, self.report.write, error, {"task": name_of_task(self.__wrapped__)})
            raise
        if self.report.tells_of_success:
            or_else(None, self.report.write_bytes, b"")

    def __reduce__(self) -> Any:
        fields = self.report.path, self.report.pickler, self.report.tells_of_success
        settings = fields, pickle.dumps(for_child(None, by_value))
        # Given a hashable argument and another, ``{}.get`` returns the other.
        report = Call((first_loadable(_report_in_new_worker, {}.get), (None, settings)))
        return first_loadable(_Initializer, {}.get), (report, self.__wrapped__)


class _Report:
    """The worker's way to its file."""

    # In the parent. Until then a healthy worker makes no file, and after that an empty one.
    one_has_failed = False
    # While a new worker loads the initializer: our ``sys.excepthook``, and the one before it.
    hooks: tuple[Any, Any] | None = None

    def __init__(self, path: str, pickler: type | None, tells_of_success: bool) -> None:
        self.path, self.pickler, self.tells_of_success = path, pickler, tells_of_success

    def write(self, error: BaseException, labels: dict[str, str] | None = None) -> None:
        self.write_bytes(pickle.dumps(wrap(error, self.pickler, labels=labels)))

    def write_bytes(self, data: bytes) -> None:
        with open(self.path, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(data)

    def has_loaded(self) -> None:
        hooks, self.hooks = self.hooks, None
        if hooks is not None and sys.excepthook is hooks[0]:
            sys.excepthook = hooks[1]


def _report_in_new_worker(_: None, settings: tuple[Any, bytes]) -> _Report:
    """Also report an initializer or an argument that does not load, as one from a notebook.

    That error ends the worker at once, so only ``sys.excepthook`` sees it. The policy would have
    come later in the same pickle, so the hook loads a copy of the switch first.
    """
    fields, switch = settings
    report, theirs = _Report(*fields), sys.excepthook

    def excepthook(kind: Any, error: BaseException, tb: TracebackType | None) -> None:
        theirs(kind, error, tb)
        if report.hooks is not None:
            with ignore_errors():
                pickle.loads(switch)
                say_what_did_not_load(error, _DID_NOT_LOAD, in_worker=True)
                report.write(error)

    report.hooks, sys.excepthook = (excepthook, theirs), excepthook
    return report
