"""What it takes to cover another library. safe_exc's own hooks are written on these names."""

from collections.abc import Callable
from typing import TypeVar

from ._model.engines import ENGINE_PACKAGES
from ._runtime.parcel import Parcel, restore_frames, wrap
from ._runtime.patch import Patch
from ._runtime.registry import Hook, HookFunction, Side, add_hook

__all__ = ["Parcel", "Patch", "hook", "own_exceptions", "restore_frames", "wrap"]

_F = TypeVar("_F", bound=HookFunction)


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
    ENGINE_PACKAGES.update(packages)
