"""A frame's locals as short reprs, with secrets masked."""

import itertools
from collections import deque
from collections.abc import Mapping
from types import FrameType
from typing import Any

from .._util.attempt import or_else, shorten
from .._util.cpython import peek_locals
from .._util.secrets import MASK, is_secret, is_secret_pair, scrub
from .._util.text import repr_of

# Each variable's name, and its repr.
Variables = tuple[tuple[str, str], ...]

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


def read_variables(frame: FrameType) -> Variables:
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
