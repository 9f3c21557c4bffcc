"""Our entries in ``copyreg``, and the reducers that they displaced.

``copyreg`` has room for one reducer for each class. Ours takes that place, and keeps the one that
was there, both to obey it and to put it back.
"""

import copyreg
from collections.abc import Callable
from typing import Any

from .._installed import INSTALLED, Entry
from .._util.lock import LOCK
from .._util.text import package_of
from .engines import is_engines_own

Reducer = Callable[[Any], Any]

# An entry keeps its class alive, and some programs make a new class for each failure.
MAX_LASTING = 2048

table: dict[type, Any] = copyreg.dispatch_table
_NO_ENTRY = Entry()


def is_generic(reducer: Reducer) -> bool:
    return package_of(getattr(reducer, "func", reducer)) in INSTALLED.generic_reducers


def library_reducer(cls: type) -> Reducer | None:
    """Return the reducer that a library registered for this very class."""
    try:
        current: Reducer | None = table.get(cls)
    except TypeError:  # Unhashable, so nobody can have registered it.
        return None
    entry = INSTALLED.entries.get(cls, _NO_ENTRY)
    if current is None or current is entry.ours or is_generic(current):
        current = entry.from_library
    return current


def displaced_reducer(cls: type) -> Reducer | None:
    return INSTALLED.entries.get(cls, _NO_ENTRY).displaced


def has_generic_reducer(cls: type) -> bool:
    """Whether, without us, `cls` would get a reducer that serves every class, as tblib's does."""
    if type(cls).__hash__ is None:
        return False
    entry, reducer = INSTALLED.entries.get(cls, _NO_ENTRY), table.get(cls)
    reducer = entry.displaced if reducer is entry.ours else reducer
    return reducer is not None and is_generic(reducer)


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
        if current is not reducer and is_engines_own(cls):
            return  # An engine's own errors are transport, and keep their own pickling.
        entry = INSTALLED.entries.get(cls) or INSTALLED.entries.setdefault(cls, Entry())
        if current is not reducer:
            if current is not None and current is not entry.ours:
                entry.displaced = current
                entry.from_library = entry.from_library if is_generic(current) else current
            table[cls] = entry.ours = reducer
        if not lasting:
            entry.is_for_installation = True
            return
        INSTALLED.lasting.pop(cls, None)  # So that it becomes the newest.
        INSTALLED.lasting[cls] = None
        if len(INSTALLED.lasting) > MAX_LASTING:
            del INSTALLED.lasting[oldest := next(iter(INSTALLED.lasting))]
            _release_if_unused(oldest)


def register_beneath(cls: type, reducer: Reducer, ours: Reducer) -> None:
    """Take someone's registration, to come into force when ours is released."""
    with LOCK:
        if is_engines_own(cls):
            table[cls] = reducer
        else:
            claim(cls, ours, lasting=False)
            INSTALLED.entries[cls].displaced = reducer


def release_installed() -> None:
    with LOCK:
        for cls, entry in list(INSTALLED.entries.items()):
            entry.is_for_installation = False
            _release_if_unused(cls)


def _release_if_unused(cls: type) -> None:
    entry = INSTALLED.entries[cls]
    if entry.is_for_installation or cls in INSTALLED.lasting:
        return
    del INSTALLED.entries[cls]
    if entry.ours is not None and table.get(cls) is entry.ours:  # Nobody has replaced it since.
        if entry.displaced is None:
            del table[cls]
        else:
            table[cls] = entry.displaced
