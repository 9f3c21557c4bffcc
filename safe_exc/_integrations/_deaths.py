"""What the hooks for ``install(crashes=True)`` share. Each engine has its own in its file.

Such a hook does two things. In a worker, it tells the recorder which task begins. In the parent, it
finds the engine's own error for a dead worker, and gives it a ``WorkerDied`` as its cause. Every
engine starts its workers with ``multiprocessing`` or a copy, so the journal is handed over here.
"""

import copyreg
import functools
import importlib
import pkgutil
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any, TypeVar

from .._crashes.death import death_of
from .._crashes.journal import name_of_task
from .._crashes.parent import Story, inherited_journal, journal_to_send, starting_worker
from .._crashes.worker import SHARED, Recorder, facts_changed, start_recording
from .._hooks.registry import Hook, HookFunction, add_hook, is_excluded
from .._installed import INSTALLED, complete_policy
from .._switch.children import with_journal
from .._util.text import package_of
from ..integrations import Patch, ignore_errors

# Runs in a new worker, with the arguments of its ``Process``.
Prepare = Callable[..., None]
_P = TypeVar("_P", bound=Prepare)

# Why an engine ends a worker at its time limit, for `blame`.
TOO_SLOW = "taking too long"

# By the package and the name of a ``Process``'s target. Any other process is left alone.
_WORKERS: dict[tuple[str, str], Prepare] = {}
# The packages whose library goes by another name in ``status()``.
_LIBRARIES = {"concurrent": "concurrent.futures", "distributed": "dask", "billiard": "celery"}

# It enables ``faulthandler`` with a copy of the descriptor, which we cannot see afterwards.
INSTALLED.faulthandler_on_stderr.add("_pytest.faulthandler")


def crash_hook(library: str, *modules: str) -> Callable[[HookFunction], HookFunction]:
    """Like ``hook``, but it is in place only while some installation asks for ``crashes``."""

    def register(func: HookFunction) -> HookFunction:
        for module in modules:
            add_hook(module, Hook(f"crashes in {library}", "crashes", func))
        return func

    return register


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
            error.__cause__ = death_of(story, **details)


def _preparation_for(process: Any) -> Prepare | None:
    target: Any = getattr(process, "_target", None)
    owner = target if type(target).__module__ == "builtins" else type(target)
    package = package_of(owner)
    if is_excluded(f"crashes in {_LIBRARIES.get(package, package)}"):
        return None
    return _WORKERS.get((package, name_of_task(owner)))


@crash_hook("new processes", "multiprocessing.process", "multiprocess.process", "billiard.process")
def give_each_worker_a_journal(module: Any, patch: Patch) -> None:
    def start(original: Any, self: Any) -> Any:
        if _preparation_for(self) is None or self._popen is not None:
            return original(self)
        with starting_worker(self):
            return original(self)

    def bootstrap(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if (file := inherited_journal()) is not None:
            start_recording(file)
        own: Recorder | None = INSTALLED.recorder
        if own is not None and (prepare := _preparation_for(self)) is not None:
            prepare(own, *self._args)
            complete_policy()
        return original(self, *args, **kwargs)

    patch.around(module.BaseProcess, "start", start, "self")
    patch.around(module.BaseProcess, "_bootstrap", bootstrap, "self")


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
            obj = with_journal(obj, obj["sys_path"], descriptors.DupFd(file.fileno()))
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

    if INSTALLED.recorder is None:
        SHARED.wish = None  # It may have changed while this hook was not in place.
    for name in "enable", "disable", "is_enabled":
        replace(name)
    theirs = copyreg.dispatch_table.get(BuiltinFunctionType)
    patch.item(copyreg.dispatch_table, BuiltinFunctionType, reduce_builtin)
