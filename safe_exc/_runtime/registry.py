"""Which hooks exist, and which are in place."""

import fnmatch
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .._pickle.reader import ON_PARCEL
from .._util.attempt import Caught, attempt, warn
from .._util.lock import LOCK
from .patch import Patch
from .watcher import Watcher

Side = Literal["worker", "caller"]
HookFunction = Callable[[Any, Patch], None]


class Hook(NamedTuple):
    # Its name in the report, in which "{module}" stands for the module that it patched.
    name: str
    side: Side
    run: HookFunction

    def name_for(self, module: str) -> str:
        return self.name.replace("{module}", module)


# By the name of the module that they patch, or by a pattern for it.
_hooks: dict[str, list[Hook]] = {}
_patterns: list[str] = []
_installed = _listening = False
_outcomes: dict[tuple[str, Hook], Patch | Caught] = {}
_warned: set[tuple[str, Hook]] = set()


def add_hook(module: str, hook: Hook) -> None:
    with LOCK:
        if "*" in module and module not in _hooks:
            _patterns.append(module)
        if hook not in _hooks.setdefault(module, []):
            _hooks[module].append(hook)
        if _installed or _listening:
            _bring_up_to_date()


def _hooks_for(module: str) -> list[Hook]:
    keys = [module, *(each for each in _patterns if fnmatch.fnmatchcase(module, each))]
    return [hook for key in keys for hook in _hooks.get(key, ())]


def _is_wanted(hook: Hook) -> bool:
    return _installed or (_listening and hook.side == "caller")


def set_installed(installed: bool) -> None:
    global _installed
    with LOCK:
        _installed = installed
        _bring_up_to_date()


def listen() -> None:
    """Put the hooks for the caller's side in place, for the life of the process."""
    global _listening
    if not _listening:
        with LOCK:
            _listening = True
            _bring_up_to_date()


def _listen_unless_installed() -> None:
    if not _installed:
        listen()


ON_PARCEL.append(_listen_unless_installed)


def _bring_up_to_date() -> None:
    for key, outcome in reversed(list(_outcomes.items())):
        if isinstance(outcome, Caught) or not _is_wanted(key[1]):
            _forget(key)
    _watcher.set_active(_installed or _listening)
    loaded = list(sys.modules)
    matched = {name for pattern in _patterns for name in fnmatch.filter(loaded, pattern)}
    for name in loaded:
        if name in _hooks or name in matched:
            _apply(name)
    if not _installed:
        _warned.clear()


def _forget(key: tuple[str, Hook]) -> None:
    if isinstance(outcome := _outcomes.pop(key, None), Patch):
        outcome._undo_all()


def _apply(name: str) -> None:
    module = sys.modules.get(name)
    for hook in _hooks_for(name) if module is not None else ():
        key = name, hook
        if _is_wanted(hook) and key not in _outcomes:
            patch = _outcomes[key] = Patch()  # First, because a hook may import.
            patch._sends = hook.side == "worker"
            caught = attempt(hook.run, module, patch)
            if isinstance(caught, Caught):
                _forget(key)
                _outcomes[key] = caught
                if key not in _warned:
                    _warned.add(key)
                    warn(
                        f"safe_exc could not hook one part of {hook.name_for(name)}, and "
                        f"that part works as it did before ({name}: {caught.reason})"
                    )


def _reapply(name: str) -> None:
    """A module that has just run, perhaps not for the first time, has none of our patches."""
    with LOCK:
        for hook in _hooks_for(name):
            _forget((name, hook))
        _apply(name)


def ran_out() -> bool:
    """Whether some hook has failed only for lack of stack or memory."""
    failures = (outcome for outcome in _outcomes.values() if isinstance(outcome, Caught))
    return any(failure.kind in (RecursionError, MemoryError) for failure in failures)


def report() -> dict[str, str]:
    statuses: dict[str, str] = {}
    for (module, hook), outcome in _outcomes.items():
        name = hook.name_for(module)
        if isinstance(outcome, Caught):
            statuses[name] = f"failed: {module}: {outcome.reason}"
        elif outcome._undo:
            statuses.setdefault(name, "hooked")
    return statuses


_watcher = Watcher(lambda module: bool(_hooks_for(module)), _reapply)
