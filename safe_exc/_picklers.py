"""Find the pickler that is calling us, and make others that behave like it."""

from __future__ import annotations

import io
import pickle

from ._attempt import or_else
from ._locals import peek_locals
from ._registry import BareTable
from ._registry import table as copyreg_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import FrameType
    from typing import Any

PROTOCOL = 5
_PythonPickler: Any = pickle._Pickler
_PICKLERS = (pickle.Pickler, _PythonPickler)
_PYTHON_SAVE = _PythonPickler.save.__code__

# By id() of its code: a function that tries plain pickle, and the class that it falls back on.
fallbacks: dict[int, type] = {}


class Discard:
    def write(self, data: object) -> None:
        pass


class _Borrower(pickle.Pickler):
    pass


class _PersistentBorrower(pickle.Pickler):
    identify: Callable[[object], object]

    def persistent_id(self, obj: object) -> object:
        return self.identify(obj)


class Dialect:
    """What one pickler can do that plain pickle cannot."""

    __slots__ = ("override", "persistent_id", "python_class", "table")

    def __init__(self, model: Any = None) -> None:
        self.table: Mapping[type, Any] = getattr(model, "dispatch_table", copyreg_table)
        self.override: Callable[[Any], Any] | None = getattr(model, "reducer_override", None)
        self.python_class: Any = type(model) if isinstance(model, _PythonPickler) else None
        identify = getattr(model, "persistent_id", None)
        owner = getattr(identify, "__qualname__", "")
        inherited = owner in ("Pickler.persistent_id", "_Pickler.persistent_id") and getattr(
            identify, "__module__", None
        ) in (None, "pickle")
        self.persistent_id: Callable[[Any], Any] | None = None if inherited else identify

    def pickler(self, file: Any, override: Callable[[Any], Any], **options: Any) -> Any:
        """A pickler of this dialect, with `override` in place of its ``reducer_override``."""
        pickler: Any = self.python_class and or_else(None, self.python_class, file)
        if pickler is not None:
            if self.persistent_id is not None:
                vars(pickler)["persistent_id"] = self.persistent_id
        elif self.persistent_id is None:
            pickler = _Borrower(file, PROTOCOL, **options)
        else:
            pickler = _PersistentBorrower(file, PROTOCOL, **options)
            pickler.identify = self.persistent_id
        pickler.reducer_override = override
        if self.table is not copyreg_table:
            pickler.dispatch_table = self.table
        return pickler

    def reduce(self, obj: object) -> Any:
        return NotImplemented if self.override is None else self.override(obj)


PLAIN = Dialect()


def dialect_of_class(cls: Any) -> Dialect:
    model = or_else(None, cls, Discard())
    return PLAIN if model is None else Dialect(model)


def dialect_of_caller(frame: FrameType | None) -> Dialect:
    """``copyreg`` does not say who is calling, but the frame that called ``dump`` names it."""
    if frame is None:
        return PLAIN
    code = frame.f_code
    if id(code) in fallbacks:
        return dialect_of_class(fallbacks[id(code)])
    if "dump" not in code.co_names and code is not _PYTHON_SAVE:
        return PLAIN
    values = peek_locals(frame)
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names)
    named = [values.get(name, frame.f_globals.get(name)) for name in names]
    for value in named:
        if issubclass(type(value), _PICKLERS):
            return Dialect(value)
    for value in named:
        if type(value) is type and issubclass(value, _PICKLERS) and value not in _PICKLERS:
            return dialect_of_class(value)
    return PLAIN


def identity_of_caller(frame: FrameType | None) -> int:
    """A number that stays the same for one whole dump."""
    if frame is not None and frame.f_code is _PYTHON_SAVE:
        return id(peek_locals(frame)["self"])
    return id(frame)


def bare_dumps(obj: object) -> bytes:
    """``pickle.dumps`` as it works without us or tblib."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dispatch_table = BareTable()
    pickler.dump(obj)
    return file.getvalue()
