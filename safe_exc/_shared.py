"""What threads share: the one lock around changes, and tables that keep nothing alive."""

from __future__ import annotations

import _thread
import _weakref
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOCK = _thread.RLock()

if hasattr(os, "register_at_fork"):
    # The thread that held it does not exist in the child.
    os.register_at_fork(after_in_child=LOCK._at_fork_reinit)  # type: ignore[attr-defined]


class WeakTable:
    """The part of ``WeakValueDictionary`` that we need: ``weakref`` is slow to import."""

    def __init__(self) -> None:
        self._refs: dict[object, Any] = {}

    def get(self, key: object) -> Any:
        ref = self._refs.get(key)
        return None if ref is None else ref()

    def put(self, key: object, value: object) -> Any:
        refs, remove_if_dead = self._refs, _weakref._remove_dead_weakref  # type: ignore[attr-defined]
        refs[key] = _weakref.ref(value, lambda _: remove_if_dead(refs, key))
        return value

    def setdefault(self, key: object, value: object) -> Any:
        with LOCK:
            found = self.get(key)
            return self.put(key, value) if found is None else found
