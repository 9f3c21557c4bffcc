"""A frame's locals as short reprs, with secrets masked."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Mapping

from ._attempt import or_else, repr_of, shorten
from ._secrets import MASK, is_secret, is_secret_pair, scrub

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

MAX_NAMES = 100
MAX_REPR = 200
MAX_ITEMS = 10
MAX_LEVELS = 4
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", deque: "[]"}


class Shown(str):
    """A value's repr, which tools print as they would have printed the value."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str.__str__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def peek_locals(frame: FrameType) -> dict[str, Any]:
    live = frame.f_locals
    values = dict(live)
    code = frame.f_code
    # Before 3.13, reading leaves a snapshot on the frame. It would outlive the ``except`` block
    # and tie the exception into a cycle, so empty it unless a debugger or locals() holds it too.
    if sys.version_info < (3, 13) and code.co_flags & 1 and sys.getrefcount(live) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            live.pop(name, None)
    return values


def capture_locals(frame: FrameType) -> tuple[tuple[str, str], ...]:
    values = or_else({}, peek_locals, frame)
    names = (name for name in values if type(name) is str and not name.startswith("__"))
    return tuple(
        (name, shorten(or_else("<repr failed>", _show_named, name, values[name], 0), MAX_REPR))
        for name in itertools.islice(names, MAX_NAMES)
    )


def _show_named(name: object, value: object, level: int) -> str:
    return MASK if is_secret(name, value) else _show(value, level)


def _show(value: Any, level: int) -> str:
    """Containers are read only as far as they are shown, so a huge one costs nothing."""
    kind = type(value)
    if kind in (str, bytes, bytearray):
        return scrub(repr(value[:MAX_REPR]))
    if issubclass(kind, Mapping):
        brackets = "{}"
        shown = (
            f"{_show(key, MAX_LEVELS)}: {_show_named(key, item, level + 1)}"
            for key, item in value.items()
        )
    elif is_secret_pair(value):
        brackets, shown = _BRACKETS[kind], (text for text in (repr(value[0]), MASK))
    elif kind in _BRACKETS and value:
        brackets, shown = _BRACKETS[kind], (_show(item, level + 1) for item in value)
    else:
        return scrub(repr_of(value))
    items = list(itertools.islice(shown, MAX_ITEMS)) if level < MAX_LEVELS else []
    if len(value) > len(items):
        items.append("...")
    body = ", ".join(items) + ("," if kind is tuple and len(value) == 1 else "")
    text = brackets[0] + body + brackets[1]
    return text if kind in (dict, list, tuple, set) else f"{kind.__name__}({text})"
