"""An exception's built-in state, read and written beneath whatever its class overrides."""

from collections.abc import Callable
from types import TracebackType
from typing import Any

# Any pickler can send these, and any receiver can load them.
ATOMS = frozenset({str, int, float, bool, bytes, complex, type(None)})

_BASE = vars(BaseException)
cause_of: Callable[[BaseException], BaseException | None] = _BASE["__cause__"].__get__
context_of: Callable[[BaseException], BaseException | None] = _BASE["__context__"].__get__
traceback_of: Callable[[BaseException], TracebackType | None] = _BASE["__traceback__"].__get__
suppresses: Callable[[BaseException], bool] = _BASE["__suppress_context__"].__get__
set_cause = _BASE["__cause__"].__set__
set_context = _BASE["__context__"].__set__
set_traceback = _BASE["__traceback__"].__set__
set_suppresses = _BASE["__suppress_context__"].__set__
set_args = _BASE["args"].__set__
set_dict = _BASE["__dict__"].__set__
# Returns (class, args[, __dict__]). Reading ``exc.__dict__`` would create an empty one, which
# changes the bytes that plain pickle writes for the exception.
native_reduce: Callable[[BaseException], Any] = BaseException.__reduce__

# These run none of a metaclass's code.
class_dict = vars(type)["__dict__"].__get__
mro_of = vars(type)["__mro__"].__get__


def link(
    exc: BaseException, cause: BaseException | None, context: BaseException | None, suppress: bool
) -> None:
    set_cause(exc, cause)
    set_context(exc, context)
    set_suppresses(exc, suppress)  # Last, because setting the cause changes it.


def class_attribute(cls: type, name: str) -> Any:
    return next((class_dict(base)[name] for base in mro_of(cls) if name in class_dict(base)), None)
