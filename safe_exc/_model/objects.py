"""What a placeholder keeps of an object that cannot travel."""

import copyreg
import dataclasses
import enum
import sys
import types
from typing import Any

from .._util.attempt import or_else
from .._util.cpython import enum_state
from .._util.text import package_of
from .lookalikes import HEADER_ATTRIBUTES, headers_of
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
    """A dataclass's fields, or any other object's public numbers, enum members and headers."""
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
    """Its ``__dict__`` and its slots."""
    stored = dict(or_else({}, object.__getattribute__, obj, "__dict__"))
    for base in mro_of(type(obj)):
        for name, member in class_dict(base).items():
            is_slot = type(member) is types.MemberDescriptorType
            if is_slot and (value := or_else(member, member.__get__, obj)) is not member:
                stored.setdefault(name, value)
    return {name: value for name, value in stored.items() if type(name) is str}
