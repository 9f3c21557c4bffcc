"""Describe other people's objects as text, whatever their own methods do."""

import gc
import reprlib
import types

from .attempt import MAX_REASON, Caught, attempt, log_ignored, or_else, shorten
from .lazy import lazy_pattern

# What lies past one of these is the rest of the program, and no longer part of a value.
BOUNDARIES = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.FrameType,
    types.TracebackType,
)
MAX_REPR_PARTS = 1000
_ADDRESS = lazy_pattern(r" at 0x[0-9a-fA-F]+")


def message_of(exc: object) -> str | None:
    """Return ``str(exc)`` as an exact ``str``, or None when that raises."""
    text = or_else(None, str, exc)
    return text if text is None else str.__str__(text)


def same_message(one: str | None, other: str | None) -> bool:
    """Whether two messages are the same, apart from the addresses of objects."""
    if one is None or other is None or one == other:
        return one == other
    return _ADDRESS.sub("", one) == _ADDRESS.sub("", other)


def is_printable(exc: object) -> bool:
    """Whether ``traceback`` can print it. A failing lookup or truth test would stop that."""
    try:
        getattr(exc, "__notes__", None), bool(exc)
    except Exception as error:
        log_ignored(error)
        return False
    return True


def name_of(cls: type) -> str:
    module = getattr(cls, "__module__", "builtins")
    return cls.__qualname__ if module == "builtins" else f"{module}.{cls.__qualname__}"


def package_of(obj: object) -> str:
    """Return the top-level package in which a class or function was defined."""
    return str(getattr(obj, "__module__", None)).partition(".")[0]


def repr_of(value: object, limit: int = MAX_REASON) -> str:
    text = attempt(repr, value)
    if isinstance(text, Caught):
        return f"<repr raised {text.kind.__name__}>"
    return shorten(str.__str__(text), limit)


def bounded_repr(value: object, limit: int = MAX_REASON) -> str:
    """Like `repr_of`, but an object that holds a great deal is never asked to print it all."""
    if _is_small(value):
        return repr_of(value, limit)
    return shorten(or_else("...", _OUTLINE.repr, value), limit)


def _is_small(value: object) -> bool:
    """Whether its repr is short. A part counts once for each path to it, as in a repr."""
    parts = [value]
    for part in parts:
        if not issubclass(type(part), BOUNDARIES):
            parts += gc.get_referents(part)
            if len(parts) > MAX_REPR_PARTS:
                return False
    return True


class _Outline(reprlib.Repr):
    def repr_instance(self, x: object, level: int) -> str:
        return object.__repr__(x)


_OUTLINE = _Outline()
_OUTLINE.maxlevel = 3
