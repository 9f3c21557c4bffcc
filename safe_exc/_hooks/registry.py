"""Which hooks exist, and which are in place."""

import fnmatch
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from .._installed import INSTALLED
from .._util.attempt import Caught, attempt, warn
from .._util.cpython import after_import, is_importing
from .._util.lazy import eager_imports
from .._util.lock import LOCK
from .patch import Patch
from .watcher import Watcher

Side = Literal["worker", "caller"]
AnySide = Literal[Side, "crashes", "log", "printers"]
HookFunction = Callable[[Any, Patch], None]

# The names under which ``copyreg``'s entries are reported. Excluding either leaves them all out.
PLAIN_PICKLE = "exceptions", "tracebacks"

# The modules that `load_hooks` is importing.
_loading: list[str] = []


class Hook(NamedTuple):
    # Its name in the report, in which "{module}" stands for the module that it patched.
    name: str
    # A hook for "crashes" or the "log" is in place only while some installation asks for that. One
    # for "printers" is like one for the caller, and stays once a ``<worker>`` frame has been made.
    side: AnySide
    run: HookFunction

    def name_for(self, module: str) -> str:
        return self.name.replace("{module}", module)


def add_hook(module: str, hook: Hook) -> None:
    with LOCK:
        if "*" in module and module not in INSTALLED.hooks:
            INSTALLED.patterns.append(module)
        if hook not in INSTALLED.hooks.setdefault(module, []):
            INSTALLED.hooks[module].append(hook)
        if not _loading and (INSTALLED.installations or INSTALLED.is_listening):
            bring_up_to_date()


def hook_on(
    modules: Iterable[str], name: str, side: AnySide
) -> Callable[[HookFunction], HookFunction]:
    def register(func: HookFunction) -> HookFunction:
        for module in modules:
            add_hook(module, Hook(name, side, func))
        return func

    return register


def load_hooks(name: str) -> None:
    """Import a module of hooks, and only then run them, since one may use what follows it there."""
    with LOCK:
        _loading.append(name)
        try:
            with eager_imports():
                importlib.import_module(name)
        finally:
            _loading.pop()
        bring_up_to_date()


def _hooks_for(module: str) -> list[Hook]:
    keys = [module, *(each for each in INSTALLED.patterns if fnmatch.fnmatchcase(module, each))]
    if module == "__main__":  # Under ``python -m``, that is a module with a name of its own.
        keys.append(getattr(getattr(sys.modules.get(module), "__spec__", None), "name", ""))
    hooks = (hook for key in keys for hook in INSTALLED.hooks.get(key, ()))
    # These lie over the others, so that they can be taken off by themselves.
    return sorted(hooks, key=lambda hook: hook.side in ("crashes", "log"))


def _means(given: str, name: str) -> bool:
    """Whether a name that a user has `given` covers the hook called `name`.

    A library's name covers its parts: "ray" means "ray.tune" and "classes in ray.cloudpickle".
    """
    library = name.rpartition(" in ")[2]
    return given in (name, library) or library.startswith((f"{given}.", f"{given} "))


def is_excluded(name: str) -> bool:
    return any(_means(given, name) for given in INSTALLED.options.excluded)


def unknown_among(given: Iterable[str]) -> list[str]:
    """Return those of these names that no hook has, or can come to have."""

    def is_known(name: str) -> bool:
        module = name.rpartition(" in ")[2]
        names = (
            hook.name_for(module) if fnmatch.fnmatchcase(module, key) else hook.name
            for key, hooks in list(INSTALLED.hooks.items())
            for hook in hooks
        )
        return name in PLAIN_PICKLE or any(_means(name, each) for each in names)

    return [name for name in given if not is_known(name)]


def _is_wanted(module: str, hook: Hook) -> bool:
    return _is_asked_for(hook) and not is_excluded(hook.name_for(module))


def _is_asked_for(hook: Hook) -> bool:
    if hook.side == "crashes":
        return INSTALLED.options.crashes
    if hook.side == "log":
        return bool(INSTALLED.options.logs)
    if hook.side == "printers" and INSTALLED.has_worker_frames:
        return True
    return bool(INSTALLED.installations) or (INSTALLED.is_listening and hook.side != "worker")


def listen() -> None:
    """Put the hooks for the caller's side in place, for the life of the process."""
    if not INSTALLED.is_listening:
        with LOCK:
            INSTALLED.is_listening = True
            bring_up_to_date()


def listen_unless_installed() -> None:
    if not INSTALLED.installations:
        listen()


def bring_up_to_date() -> None:
    """Apply the hooks that are now wanted, and undo the others. Hold `LOCK`."""
    for key, outcome in reversed(list(INSTALLED.outcomes.items())):
        if isinstance(outcome, Caught) or not _is_wanted(*key):
            _forget(key)
    _watcher.set_active(bool(INSTALLED.installations) or INSTALLED.is_listening)
    loaded = list(sys.modules)
    matched = {name for pattern in INSTALLED.patterns for name in fnmatch.filter(loaded, pattern)}
    for name in loaded:
        if name in INSTALLED.hooks or name in matched:
            # The watcher has missed an import that began before it did. With ``SAFE_EXC`` that
            # is usual: we start when an engine imports pickle, in the middle of its own import.
            module = sys.modules.get(name)
            if is_importing(module):
                attempt(after_import, module, functools.partial(_reapply, name))
            _apply(name, is_final=not is_importing(module))
    _apply("__main__", is_final=False)  # Nothing says how much of it has run.
    if not INSTALLED.installations:
        INSTALLED.warned.clear()


def _forget(key: tuple[str, Hook]) -> None:
    if isinstance(outcome := INSTALLED.outcomes.pop(key, None), Patch):
        outcome._undo_all()


def _apply(name: str, *, is_final: bool = True) -> None:
    """Run a module's hooks. Unless this try `is_final`, one that fails waits for the next."""
    module = sys.modules.get(name)
    for hook in _hooks_for(name) if module is not None else ():
        key = name, hook
        if _is_wanted(*key) and key not in INSTALLED.outcomes:
            patch = INSTALLED.outcomes[key] = Patch()  # First, because a hook may import.
            patch._side = hook.side
            try:
                caught = attempt(_run, hook, module, patch)
            except BaseException:  # Ctrl-C or a time limit. Half a hook must not count as one.
                _forget(key)
                raise
            if isinstance(caught, Caught):
                _forget(key)
                if not is_final:
                    continue
                INSTALLED.outcomes[key] = caught
                if key not in INSTALLED.warned:
                    INSTALLED.warned.add(key)
                    warn(
                        f"safe_exc could not hook one part of {hook.name_for(name)}, and "
                        f"that part works as it did before ({name}: {caught.reason})"
                    )


def _run(hook: Hook, module: Any, patch: Patch) -> None:
    hook.run(module, patch)
    if not patch._undo and not patch._is_needless:
        raise LookupError("it found nothing to patch")


def _reapply(name: str) -> None:
    """Hook a module that has just run, perhaps not for the first time, and so is unpatched."""
    with LOCK:
        for hook in _hooks_for(name):
            _forget((name, hook))
        _apply(name)


def ran_out() -> bool:
    """Whether some hook has failed only for lack of stack or memory."""
    failures = (outcome for outcome in INSTALLED.outcomes.values() if isinstance(outcome, Caught))
    return any(failure.kind in (RecursionError, MemoryError) for failure in failures)


def report() -> dict[str, str]:
    """Return the state of each hook whose module is imported, and of each that is excluded."""
    statuses = dict.fromkeys(PLAIN_PICKLE if INSTALLED.options.plain_pickle else (), "hooked")
    for (module, hook), outcome in INSTALLED.outcomes.items():
        name = hook.name_for(module)
        if isinstance(outcome, Caught):
            statuses[name] = f"failed: {module}: {outcome.reason}"
        elif outcome._undo:
            statuses.setdefault(name, "hooked")
    if INSTALLED.options.excluded:
        hooks = ((module, hook) for module in list(sys.modules) for hook in _hooks_for(module))
        loaded = [hook.name_for(module) for module, hook in hooks if _is_asked_for(hook)]
        statuses |= dict.fromkeys(filter(is_excluded, [*waiting(), *loaded]), "excluded")
        if not INSTALLED.options.excluded.isdisjoint(PLAIN_PICKLE):
            statuses |= dict.fromkeys(PLAIN_PICKLE, "excluded")
    return statuses


def modules_by_name() -> dict[str, list[str]]:
    """Return each hook that is asked for and has one name, with the modules that it patches."""
    modules: dict[str, list[str]] = {}
    for module, hooks in INSTALLED.hooks.items():
        for hook in hooks:
            if _is_asked_for(hook) and "{module}" not in hook.name:
                modules.setdefault(hook.name, []).append(module)
    return modules


def waiting() -> dict[str, str]:
    """Return the state of each such hook before its module has been imported."""
    return dict.fromkeys(modules_by_name(), "waiting")


_watcher = Watcher(lambda module: bool(_hooks_for(module)), _reapply)
