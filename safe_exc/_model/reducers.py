"""Our entries in ``copyreg``, and the reducers that they displaced."""

import copyreg
from collections.abc import Callable
from typing import Any

from .._util.lock import LOCK
from .._util.text import package_of
from .engines import is_engines_own

Reducer = Callable[[Any], Any]

# An entry keeps its class alive, and some programs make a new class for each failure.
MAX_LASTING = 2048
# Packages whose reducer serves every class, and so says nothing about how one wants to travel.
GENERIC_PACKAGES = {"safe_exc"}

table: dict[type, Any] = copyreg.dispatch_table
_ours: dict[type, Reducer] = {}
_displaced: dict[type, Reducer] = {}
_from_libraries: dict[type, Reducer] = {}
_installed: set[type] = set()
_lasting: dict[type, None] = {}


def is_generic(reducer: Reducer) -> bool:
    return package_of(getattr(reducer, "func", reducer)) in GENERIC_PACKAGES


def library_reducer(cls: type) -> Reducer | None:
    """The reducer that a library registered for this very class."""
    try:
        current: Reducer | None = table.get(cls)
    except TypeError:  # Unhashable, so nobody can have registered it.
        return None
    if current is None or current is _ours.get(cls) or is_generic(current):
        return _from_libraries.get(cls)
    return current


def displaced_reducer(cls: type) -> Reducer | None:
    return _displaced.get(cls)


class BareTable(dict[type, Reducer]):
    """A dispatch table that reads as ``copyreg`` would without us or tblib."""

    def __missing__(self, cls: type) -> Reducer:
        reducer = library_reducer(cls)
        if reducer is None:
            raise KeyError(cls)
        return reducer


def claim(cls: type, reducer: Reducer, *, lasting: bool) -> None:
    """Register `reducer`. A lasting claim stays after `release_installed`."""
    if type(cls).__hash__ is None:
        return
    with LOCK:
        current = table.get(cls)
        if current is not reducer:
            if is_engines_own(cls):
                return  # An engine's own errors are transport, and keep their own pickling.
            if current is not None and current is not _ours.get(cls):
                _displaced[cls] = current
                if not is_generic(current):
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
        if is_engines_own(cls):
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
