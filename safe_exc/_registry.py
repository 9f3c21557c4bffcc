"""Our entries in ``copyreg``, and what they displaced."""

from __future__ import annotations

import copyreg

from ._engines import engine_of
from ._shared import LOCK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Reducer = Callable[[Any], Any]

# An entry keeps its class alive, and some programs make a new class for each failure.
MAX_LASTING = 2048
_GENERIC_MODULES = ("safe_exc._pickling", "safe_exc._frames", "tblib.pickling_support")

table: dict[type, Any] = copyreg.dispatch_table
_ours: dict[type, Reducer] = {}
_displaced: dict[type, Reducer] = {}
_from_libraries: dict[type, Reducer] = {}
_installed: set[type] = set()
_lasting: dict[type, None] = {}


def _is_generic(reducer: Reducer) -> bool:
    """Ours and tblib's serve every class, so neither says how one class wants to travel."""
    return getattr(getattr(reducer, "func", reducer), "__module__", None) in _GENERIC_MODULES


def _keeps_its_pickling(cls: type) -> bool:
    """An engine's own errors, and the envelopes in our hooks, are transport."""
    return engine_of(cls) is not None or str(cls.__module__).startswith("safe_exc._hooks.")


def library_reducer(cls: type) -> Reducer | None:
    try:
        current: Reducer | None = table.get(cls)
    except TypeError:  # Unhashable, so nobody can have registered it.
        return None
    if current is None or current is _ours.get(cls) or _is_generic(current):
        return _from_libraries.get(cls)
    return current


def displaced_reducer(cls: type) -> Reducer | None:
    return _displaced.get(cls)


class BareTable(dict):  # type: ignore[type-arg]
    """A dispatch table that reads as ``copyreg`` would without us or tblib."""

    def __missing__(self, cls: type) -> Reducer:
        reducer = library_reducer(cls)
        if reducer is None:
            raise KeyError(cls)
        return reducer


def claim(cls: type, reducer: Reducer, *, lasting: bool) -> None:
    """Register `reducer`. A lasting claim stays after `release_installed`."""
    if type(cls).__hash__ is None or _keeps_its_pickling(cls):
        return
    with LOCK:
        current = table.get(cls)
        if current is not reducer:
            if current is not None:
                _displaced[cls] = current
                if not _is_generic(current):
                    _from_libraries[cls] = current
            table[cls] = _ours[cls] = reducer
        if not lasting:
            _installed.add(cls)
            return
        _lasting.pop(cls, None)
        _lasting[cls] = None
        if len(_lasting) > MAX_LASTING:
            oldest = next(iter(_lasting))
            del _lasting[oldest]
            if oldest not in _installed:
                _release(oldest)


def register_beneath(cls: type, reducer: Reducer, ours: Reducer) -> None:
    """Take someone's registration, to come into force when ours is released."""
    with LOCK:
        if _keeps_its_pickling(cls):
            table[cls] = reducer
        else:
            claim(cls, ours, lasting=False)
            _displaced[cls] = reducer


def release_installed() -> None:
    with LOCK:
        for cls in _installed.difference(_lasting):
            _release(cls)
        _installed.clear()


def _release(cls: type) -> None:
    ours, displaced = _ours.pop(cls, None), _displaced.pop(cls, None)
    _from_libraries.pop(cls, None)
    if ours is not None and table.get(cls) is ours:
        if displaced is None:
            del table[cls]
        else:
            table[cls] = displaced
