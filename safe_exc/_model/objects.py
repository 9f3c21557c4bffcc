"""What is kept of an object that cannot travel: some attributes, or a builtin lookalike."""

import copyreg
import dataclasses
import enum
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from .._util.attempt import or_else
from .._util.cpython import enum_state
from .._util.lazy import lazy_pattern
from .._util.secrets import MASK
from .._util.text import package_of
from .native import class_attribute, class_dict, mro_of
from .placeholder import Placeholder

MAX_ATTRIBUTES = 100
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")


def is_enum_member(value: object) -> bool:
    return issubclass(type(value), enum.Enum)


def chooses_its_state(value: object) -> bool:
    """Whether someone has written how it pickles, perhaps in order to leave something out."""
    kind = type(value)
    methods = [class_attribute(kind, name) for name in _PICKLING]
    methods.append(or_else(None, copyreg.dispatch_table.get, kind))
    written = (method for method in methods if type(method) is types.FunctionType)
    return any(package_of(method) not in sys.stdlib_module_names for method in written)


def _is_code(value: object) -> bool:
    """Whether handlers branch on it, and it holds no text."""
    return type(value) in (int, float, bool) or is_enum_member(value)


def kept_attributes(obj: object) -> dict[str, Any]:
    """Return a dataclass's fields, or another object's public numbers, enums and headers."""
    if type(obj) is Placeholder:
        return obj._attributes
    if issubclass(type(obj), (type, types.ModuleType)):
        return {}
    if is_enum_member(obj):
        return dict(zip(("name", "value"), enum_state(obj), strict=True))
    stored = or_else({}, _stored, obj)
    if class_attribute(type(obj), "__dataclass_fields__") is not None:
        fields = or_else((), dataclasses.fields, type(obj))
        # A field that is kept out of the repr is hidden on purpose.
        shown = (f.name for f in fields if f.repr or _is_code(stored.get(f.name)))
        return {name: stored[name] for name in shown if name in stored}
    names = [name for name, value in stored.items() if name[:1] != "_" and _is_code(value)]
    kept = {name: stored[name] for name in names[:MAX_ATTRIBUTES]}
    for name in HEADER_ATTRIBUTES:
        if name in stored and (headers := or_else(None, headers_of, stored[name])) is not None:
            kept.setdefault("headers", headers)
    return kept


def _stored(obj: object) -> dict[str, Any]:
    """Return what `obj` has in its ``__dict__`` and its slots."""
    stored = dict(or_else({}, object.__getattribute__, obj, "__dict__"))
    for base in mro_of(type(obj)):
        for name, member in class_dict(base).items():
            is_slot = type(member) is types.MemberDescriptorType
            if is_slot and (value := or_else(member, member.__get__, obj)) is not member:
                stored.setdefault(name, value)
    return {name: value for name, value in stored.items() if type(name) is str}


# LOOKALIKES
#
# Builtin containers that read as a named tuple or as HTTP headers do, without their classes.

# The attributes under which HTTP clients keep headers.
HEADER_ATTRIBUTES = ("headers", "_headers", "hdrs")
MAX_HEADERS = 100
# What a handler needs in order to retry or to report. Any other header may hold a secret.
_HARMLESS_HEADER = lazy_pattern(
    r"retry-after(-ms)?|(x-)?rate-?limit(-[a-z-]+)?|(x-)?(request|correlation)-id"
    r"|content-(type|length)|allow|date"
)


class NamedValues(tuple[Any, ...]):
    """A tuple whose items are also attributes. It pickles as a plain tuple."""

    _fields: tuple[str, ...]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return tuple, (list(self),)


def are_field_names(names: object, count: int) -> bool:
    if not isinstance(names, (tuple, list)) or not 0 < len(names) == count:
        return False
    return all(type(name) is str and name.isidentifier() and name[:2] != "__" for name in names)


def named_values(names: Iterable[str], items: Iterable[Any]) -> NamedValues:
    values = NamedValues(items)
    fields = tuple(names)
    # ``namedtuple(rename=True)`` makes names such as ``_1``. Those must not hide our own.
    vars(values).update(pair for pair in zip(fields, values, strict=True) if pair[0][0] != "_")
    values._fields = fields
    return values


def field_names(value: tuple[Any, ...]) -> tuple[str, ...] | None:
    """Return the names of a named tuple's items, read without running its code."""
    if type(value) is NamedValues:
        return value._fields
    cls = type(value)
    names = class_attribute(cls, "_fields") or class_attribute(cls, "__match_args__")
    return tuple(names) if are_field_names(names, tuple.__len__(value)) else None


class Headers(dict[Any, Any]):
    """HTTP headers, with lower-case keys that are found in any case. It pickles as a plain dict."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, str) and key != key.lower():
            return self[key.lower()]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key.lower() if isinstance(key, str) else key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def headers_of(value: Any) -> Headers | None:
    """Read `value` as HTTP headers, by its own ``items``, and mask all but the harmless ones."""
    is_message = callable(class_attribute(type(value), "get_all"))  # As ``http.client`` has them.
    if not (is_message or issubclass(type(value), Mapping)):
        return None
    headers = Headers()
    for (name, text), _ in zip(value.items(), range(MAX_HEADERS), strict=False):
        key = str.lower(name)
        is_harmless = isinstance(text, str) and _HARMLESS_HEADER.fullmatch(key)
        headers[key] = str.__str__(text) if is_harmless else MASK
    return headers
