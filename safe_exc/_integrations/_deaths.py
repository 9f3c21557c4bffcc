"""What the hooks for ``install(crashes=True)`` share. Each engine has its own in its file.

Such a hook does two things. In a worker, it tells the recorder which task begins. In the parent, it
finds the engine's own error for a dead worker, and gives it a ``WorkerDied`` as its cause. Most
engines start their workers with ``multiprocessing`` or a copy, so the journal is handed over here.
"""

import copyreg
import functools
import importlib
import pkgutil
import select
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any, TypeVar

from .._crashes.death import death_of
from .._crashes.facts import name_of_task
from .._crashes.handlers import SHARED
from .._crashes.parent import inherited_journal, journal_to_send, starting_worker, watch_of
from .._crashes.story import Story
from .._crashes.worker import Recorder, facts_changed, start_recording
from .._hooks.registry import HookFunction, hook_on, is_excluded
from .._installed import INSTALLED, complete_policy
from .._switch.children import with_journal
from .._util.cpython import IS_WINDOWS
from .._util.errors import WorkerDied
from .._util.text import package_of
from ..integrations import Patch, ignore_errors

# Runs in a new worker, with the arguments of its ``Process``.
Prepare = Callable[..., None]
_P = TypeVar("_P", bound=Prepare)

# Why an engine ends a worker at its time limit, for `blame`.
TOO_SLOW = "taking too long"

# By the package and the name of a ``Process``'s target. Any other process is a plain one.
_WORKERS: dict[tuple[str, str], Prepare] = {}
# The packages whose library goes by another name in ``status()``.
_LIBRARIES = {"concurrent": "concurrent.futures", "distributed": "dask", "billiard": "celery"}

# It enables ``faulthandler`` with a copy of the descriptor, which we cannot see afterwards.
INSTALLED.faulthandler_on_stderr.add("_pytest.faulthandler")


def crash_hook(library: str, *modules: str) -> Callable[[HookFunction], HookFunction]:
    """Like ``hook``, but it is in place only while some installation asks for ``crashes``."""
    return hook_on(modules, f"crashes in {library}", "crashes")


def worker(target: str, *packages: str) -> Callable[[_P], _P]:
    """Say that a process with this target is a worker, and decorate what is to prepare it."""

    def register(prepare: _P) -> _P:
        _WORKERS.update(((package, target), prepare) for package in packages)
        return prepare

    return register


def blame(error: BaseException, story: Story | None, **details: Any) -> None:
    """Make the death that `story` tells the cause of the engine's `error`."""
    if story is not None:
        with ignore_errors():
            _give_cause(error, death_of(story, **details))


def _give_cause(error: BaseException, cause: BaseException) -> None:
    """Put `cause` first in the chain. The engine's own comes next, since it may hold advice."""
    theirs = error.__cause__
    if theirs is not None and not isinstance(theirs, WorkerDied):
        if isinstance(theirs.__cause__, WorkerDied):  # We have explained that one too.
            theirs.__cause__ = theirs.__cause__.__cause__
        cause.__cause__ = theirs
    error.__cause__ = cause


def waiter_for(connection: Any) -> Callable[[float | None], object]:
    """Return a faster ``connection.poll``, if there is ``select.poll``. eventlet removes it."""
    if not hasattr(select, "poll"):
        return connection.poll  # type: ignore[no-any-return]
    waiting = select.poll()
    waiting.register(connection.fileno(), select.POLLIN)
    return lambda seconds: waiting.poll(seconds and seconds * 1000)


def kind_of(process: Any) -> tuple[str, str]:
    target: Any = getattr(process, "_target", None)
    owner = target if type(target).__module__ == "builtins" else type(target)
    return package_of(owner), name_of_task(owner)


def is_plain(process: Any) -> bool:
    """Whether it runs the program's own code, and is no engine's worker."""
    return kind_of(process) not in _WORKERS


def _note_plain(process: Any, recorder: Recorder, *_: Any) -> None:
    target = getattr(process, "_target", None)
    recorder.keeps_raised = True
    recorder.begin([name_of_task(process.run if target is None else target)])


@crash_hook("new processes", "multiprocessing.process", "multiprocess.process", "billiard.process")
def give_each_process_a_journal(module: Any, patch: Patch) -> None:
    def preparation_for(process: Any) -> Prepare | None:
        kind = kind_of(process)
        package = kind[0] if kind in _WORKERS else module.__package__
        if is_excluded(f"crashes in {_LIBRARIES.get(package, package)}"):
            return None
        return _WORKERS.get(kind) or functools.partial(_note_plain, process)

    def start(original: Any, self: Any) -> None:
        if preparation_for(self) is None or self._popen is not None:
            return original(self)  # type: ignore[no-any-return]
        # A program may never ask what became of a plain process.
        with starting_worker(is_passed_on=not is_plain(self)) as watch:
            original(self)
            return watch.has_started(self._popen, self)

    def bootstrap(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if (file := inherited_journal()) is not None:
            with ignore_errors():
                start_recording(file)
        if INSTALLED.recorder is not None and (prepare := preparation_for(self)) is not None:
            prepare(INSTALLED.recorder, *getattr(self, "_args", ()))
            if not is_plain(self):
                complete_policy()
        code = original(self, *args, **kwargs)
        if INSTALLED.recorder is not None:
            INSTALLED.recorder.is_ending(code % (1 << (32 if IS_WINDOWS else 8)))
        return code

    def close(original: Any, self: Any) -> None:
        if (watch := watch_of(self)) is not None and self._popen is not None:
            self._popen.poll()
            watch.close_if_ended()
        original(self)

    patch.around(module.BaseProcess, "start", start, "self")
    patch.around(module.BaseProcess, "_bootstrap", bootstrap, "self")
    patch.around(module.BaseProcess, "close", close, "self")


@crash_hook(
    "new processes",
    *("multiprocessing.reduction", "multiprocess.reduction", "billiard.reduction"),
    *("joblib.externals.loky.backend.reduction", "loky.backend.reduction"),
)
def send_the_journal(module: Any, patch: Patch) -> None:
    """A process that is not forked gets two pickles. The first says how to import ``__main__``.

    The journal goes with that one, since an import is where a worker most often dies as it starts.
    """
    is_loky = "loky" in module.__name__
    descriptors = importlib.import_module("multiprocessing.reduction") if is_loky else module

    def dump(original: Any, obj: Any, *args: Any, **kwargs: Any) -> Any:
        file = journal_to_send()
        if file is not None and type(obj) is dict and "sys_path" in obj:
            sent = file.path or descriptors.DupFd(file.descriptor)
            obj = with_journal(obj, obj["sys_path"], sent)
        return original(obj, *args, **kwargs)

    patch.around(module, "dump", dump)


@crash_hook("faulthandler", "faulthandler")
def share_faulthandler(module: Any, patch: Patch) -> None:
    def replace(name: str) -> None:
        @functools.wraps(getattr(module, name))
        def shared(*args: Any, **kwargs: Any) -> Any:
            result = getattr(SHARED, name)(*args, **kwargs)
            facts_changed()
            return result

        patch.attribute(module, name, shared)

    def reduce_builtin(function: Any) -> Any:
        """Pickle refuses one that was imported before we replaced it: the module has another."""
        if function.__self__ is module and function is not getattr(module, function.__name__):
            return pkgutil.resolve_name, (f"faulthandler:{function.__name__}",)
        return function.__reduce__() if theirs is None else theirs(function)

    if not SHARED.is_in_use:
        SHARED.wish = None  # It may have changed while this hook was not in place.
    for name in "enable", "disable", "is_enabled":
        replace(name)
    theirs = copyreg.dispatch_table.get(BuiltinFunctionType)
    patch.item(copyreg.dispatch_table, BuiltinFunctionType, reduce_builtin)
