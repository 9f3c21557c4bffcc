"""What it takes to cover another library. safe_exc's own hooks are written on these names."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ._hooks.parcel import (
    Parcel,
    also_caught_as,
    keep_chain,
    last_resort,
    redact,
    restore_chain,
    restore_frames,
    wrap,
)
from ._hooks.patch import Patch, unhooked
from ._hooks.registry import Hook, HookFunction, Side, add_hook
from ._installed import INSTALLED
from ._log.failures import log_failure
from ._model.origin import is_received, mark_worker
from ._switch.children import with_switch
from ._util.attempt import ignore_errors, log_ignored
from ._util.lazy import on_first_use

if TYPE_CHECKING:
    from ._hooks.text import add_cause, pack_stored, pack_text, unpack_text
    from ._json.write import to_stored_dict
else:
    __getattr__, __dir__ = on_first_use(
        globals(),
        {
            "to_stored_dict": "._json.write",
            "add_cause": "._hooks.text",
            "pack_stored": "._hooks.text",
            "pack_text": "._hooks.text",
            "unpack_text": "._hooks.text",
        },
    )

__all__ = [
    "Parcel",
    "Patch",
    "add_cause",
    "also_caught_as",
    "hide_from_json",
    "hook",
    "ignore_errors",
    "is_received",
    "keep_chain",
    "last_resort",
    "log_failure",
    "log_ignored",
    "mark_worker",
    "own_exceptions",
    "pack_stored",
    "pack_text",
    "redact",
    "restore_chain",
    "restore_frames",
    "to_stored_dict",
    "unhooked",
    "unpack_text",
    "with_switch",
    "wrap",
]

_F = TypeVar("_F", bound=HookFunction)
_G = TypeVar("_G", bound=Callable[[Any], Iterable[str]])


def hook(name: str, module: str, *, side: Side = "worker") -> Callable[[_F], _F]:
    """Decorate a function ``(module, patch)`` that hooks the library `name`.

    It runs once `module` has been imported and safe_exc is installed, in either order. A hook for
    the ``"caller"`` side also runs in a process that only decorates tasks or receives failures, so
    it must touch only exceptions that safe_exc sent. If a hook raises, its changes are undone.
    """
    if side not in ("worker", "caller"):
        raise ValueError(f"side takes 'worker' or 'caller', but got {side!r}")
    for argument, value in (("name", name), ("module", module)):
        if not isinstance(value, str):
            raise TypeError(f"{argument} takes a string, but got {value!r}")

    def register(func: _F) -> _F:
        add_hook(module, Hook(name, side, func))
        return func

    return register


def own_exceptions(*packages: str) -> None:
    """Say that the exceptions of these packages are an engine's transport or control flow.

    They keep their own pickling, and pass through ``entrypoint`` untouched.
    """
    INSTALLED.engines.update(packages)


def hide_from_json(package: str) -> Callable[[_G], _G]:
    """Decorate a function that names the attributes to withhold, for an exception of `package`."""

    def register(func: _G) -> _G:
        INSTALLED.hiding[package] = func
        return func

    return register
