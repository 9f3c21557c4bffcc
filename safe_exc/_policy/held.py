"""Find the texts inside a value or an exception, by reading its state and calling no method."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import islice
from types import MemberDescriptorType
from typing import Any, NamedTuple

from .._model.layout import read_state
from .._model.objects import field_names
from .._util.attempt import or_else
from .._util.secrets import Masker
from .._util.text import BOUNDARIES

MAX_PARTS, MAX_DEPTH = 1000, 6
_CONTAINERS = dict, list, tuple, set, frozenset
_WITHOUT_TEXT = int, float, complex, type(None), *BOUNDARIES


class Held(NamedTuple):
    # Nearest first, each with the name that it is under.
    texts: list[tuple[str | None, str]]
    # False if some part lay too deep, or was an object whose state is not in Python.
    is_all: bool


def held_by(root: object, *, opens_objects: bool = True) -> Held:
    pending: list[tuple[Any, Any, int]] = [(None, root, 0)]
    texts, seen, is_all = [], set(), True
    for name, value, depth in pending:
        kind = type(value)
        if issubclass(kind, (str, bytes, bytearray)):
            label = _as_text(name) if issubclass(type(name), (str, bytes)) else None
            texts.append((label, _as_text(value)))
        elif not issubclass(kind, _WITHOUT_TEXT) and id(value) not in seen:
            seen.add(id(value))
            is_container = issubclass(kind, _CONTAINERS)
            may_open = depth < MAX_DEPTH and (opens_objects or is_container)
            room = MAX_PARTS - len(pending)
            parts = or_else(None, _parts_of, name, value, room) if may_open else None
            is_all &= bool(parts) or (parts is not None and is_container)
            pending += [(*part, depth + 1) for part in parts or ()]
    return Held(texts, is_all and len(pending) < MAX_PARTS)


def _as_text(value: str | bytes | bytearray) -> str:
    return str.__str__(value) if isinstance(value, str) else str(value, "latin-1")


def _parts_of(name: object, value: Any, room: int) -> list[tuple[Any, Any]]:
    kind = type(value)
    parts: Iterable[tuple[Any, Any]]
    if issubclass(kind, BaseException):
        own = read_state(value)
        parts = (*(own.attributes or {}).items(), *(own.fields or {}).items(), (None, own.args))
    elif issubclass(kind, dict):
        parts = dict.items(value)
    elif issubclass(kind, tuple) and (fields := field_names(value)):
        parts = zip(fields, tuple.__iter__(value), strict=False)
    elif Masker().is_secret_pair(value):
        parts = [(value[0], value[1])]
    elif base := next((b for b in _CONTAINERS if issubclass(kind, b)), None):
        parts = ((name, item) for item in base.__iter__(value))
    elif kind.__dictoffset__:
        parts = dict.items(object.__getattribute__(value, "__dict__"))
    else:
        parts = _slots_of(value)
    return list(islice(parts, max(room, 0)))


def _slots_of(value: object) -> Iterator[tuple[str, Any]]:
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is not set.
                    yield name, slot.__get__(value)
