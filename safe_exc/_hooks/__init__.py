"""Which hooks exist, and which are in place. Each library's hooks are one file in this package."""

from __future__ import annotations

import sys

from .._attempt import Failure, attempt, or_else
from .._layout import import_module
from .._shared import LOCK
from ._patch import Patch
from ._watch import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # Its name in the report, the file that has it, and the function in that file.
    Hook = tuple[str, str, str]

# Hooks by the module that they patch. A function named ``receive...`` is for the caller's side,
# and touches only exceptions that we sent.
HOOKS: dict[str, list[Hook]] = {
    "tblib.pickling_support": [("tblib", "tblib", "yield_to_us")],
    "concurrent.futures.process": [
        ("concurrent.futures", "pools", "send_from_executor"),
        ("concurrent.futures", "pools", "receive_falsy"),
    ],
    "multiprocessing.pool": [("multiprocessing", "pools", "send_from_pool")],
    "loky.process_executor": [("loky", "joblib", "send"), ("loky", "pools", "receive_falsy")],
    "joblib.externals.loky.process_executor": [
        ("joblib", "joblib", "send"),
        ("joblib", "pools", "receive_falsy"),
    ],
    "joblib.parallel": [("joblib", "joblib", "receive")],
    "ray.exceptions": [("ray", "ray", "send"), ("ray", "ray", "receive")],
    "ray.remote_function": [("ray", "ray", "install_in_workers")],
    "ray._private.function_manager": [("ray", "ray", "install_in_workers")],
    "distributed.worker": [("dask", "dask", "send")],
    "distributed.worker_state_machine": [("dask", "dask", "send")],
    "distributed.protocol.pickle": [("dask", "dask", "allow_fallback")],
    "distributed.client": [("dask", "dask", "receive")],
    "celery.app.trace": [("celery", "celery", "keep_exception")],
    "celery.backends.base": [("celery", "celery", "send"), ("celery", "celery", "receive_json")],
    "celery.result": [("celery", "celery", "receive_frames")],
    "loguru": [("loguru", "loguru", "fall_back")],
}

_installed = _listening = False
_outcomes: dict[tuple[str, Hook], Patch | Failure] = {}
_warned: set[str] = set()


def _hooks_for(module: str) -> list[Hook]:
    package, _, last = module.rpartition(".")
    # Any vendored copy too, but not both a package and its module of the same name.
    if last == "cloudpickle" and package.rpartition(".")[2] != "cloudpickle":
        return [(f"streams in {module}", "streams", "pickle_by_name")]
    return HOOKS.get(module, [])


def _wanted(module: str) -> list[Hook]:
    return [
        hook
        for hook in _hooks_for(module)
        if _installed or (_listening and hook[2].startswith("receive"))
    ]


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


def _bring_up_to_date() -> None:
    for (module, hook), outcome in reversed(list(_outcomes.items())):
        if isinstance(outcome, Failure) or hook not in _wanted(module):
            del _outcomes[module, hook]
            if isinstance(outcome, Patch):
                outcome.undo()
    _watcher.set_active(_installed or _listening)
    for module in list(sys.modules):
        if module in HOOKS or module.endswith("cloudpickle"):
            _apply(module)
    if not _installed:
        _warned.clear()


def _apply(module_name: str) -> None:
    module = sys.modules.get(module_name)
    with LOCK:
        for hook in _hooks_for(module_name) if _listening and module is not None else ():
            # An entrypoint installs as it fails, when it may have no descriptor left to import.
            or_else(None, _file, hook[1])
        for hook in _wanted(module_name) if module is not None else ():
            if (module_name, hook) in _outcomes:
                continue
            patch = Patch()
            failure = attempt(_run, hook, module, patch)
            _outcomes[module_name, hook] = failure or patch
            if failure is not None:
                patch.undo()
                _warn(hook[0], f"{module_name}: {failure.reason}")


def _reapply(module_name: str) -> None:
    """A module that has just run, perhaps not for the first time, has none of our patches."""
    with LOCK:
        for hook in _hooks_for(module_name):
            if isinstance(outcome := _outcomes.pop((module_name, hook), None), Patch):
                outcome.undo()
        _apply(module_name)


def _run(hook: Hook, module: object, patch: Patch) -> None:
    getattr(_file(hook[1]), hook[2])(module, patch)


def _file(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _warn(name: str, reason: str) -> None:
    import warnings

    if name not in _warned:
        _warned.add(name)
        text = f"safe_exc could not hook {name}, which works as it did before ({reason})"
        # Where warnings are errors, raising would break an import. The report still says it.
        or_else(None, warnings.warn, text, RuntimeWarning)


def report() -> dict[str, str]:
    statuses: dict[str, str] = {}
    for (module, (name, _, _)), outcome in _outcomes.items():
        if isinstance(outcome, Failure):
            statuses[name] = f"failed: {module}: {outcome.reason}"
        else:
            statuses.setdefault(name, "hooked")
    return statuses


def is_hooked(module: str) -> bool:
    return any(key[0] == module and isinstance(o, Patch) for key, o in list(_outcomes.items()))


def deliver(file: str | None, *payload: object) -> object:
    """An engine's failure has arrived, so this process is a caller, and needs those hooks."""
    if not _installed:
        listen()
    return payload[0] if file is None else _file(file).deliver(*payload)


_watcher = Watcher(lambda module: bool(_hooks_for(module)), _reapply)
