"""Enum members by name. Reading one imports nothing, and runs no code of the enum's own."""

import enum
from typing import Any

from .._model.native import class_attribute, class_dict, native_name
from .._util.attempt import or_else
from .._util.cpython import enum_members, enum_state
from .._util.text import package_of
from .trust import already_imported

MAX_FLAG_BITS = 256
# All that making a combination of flags, or using a member as a key, can run.
_MAKING = ("_missing_", "_create_pseudo_member_", "__setattr__", "__getattr__", "__getattribute__")
_HASHING = ("__hash__", "__eq__")


def describe_member(member: enum.Enum) -> tuple[str, str] | None:
    """Its class as "module:qualname", and its name. Flags that have none go by their bits."""
    cls = type(member)
    name, value = enum_state(member)
    if enum_members(cls).get(name) is not member:
        if not issubclass(cls, enum.Flag) or value.bit_length() > MAX_FLAG_BITS:
            return None
        name = hex(value)
    return ":".join(native_name(cls)), name


def find_member(class_name: str, name: str, *, key: bool) -> Any:
    """The member, or None. `key` says that it will be hashed."""
    module, _, qualname = class_name.partition(":")
    cls: Any = already_imported(module, qualname)
    if not issubclass(type(cls), enum.EnumMeta) or (key and not _is_standard(cls, _HASHING)):
        return None
    members = enum_members(cls)
    if name in members:
        return members[name]
    may_combine = members and issubclass(cls, enum.Flag) and len(name) <= MAX_FLAG_BITS // 4 + 3
    if not may_combine or type(cls) is not enum.EnumMeta or not _is_standard(cls, _MAKING):
        return None
    if package_of(class_dict(cls).get("_member_type_")) != "builtins":
        return None
    found = or_else(None, lambda: cls(int(name, 16)))
    return found if type(found) is cls else None


def _is_standard(cls: type, names: tuple[str, ...]) -> bool:
    methods = (class_attribute(cls, name) for name in names)
    functions = (getattr(method, "__func__", method) for method in methods)
    return all(getattr(func, "__module__", None) in (None, "enum") for func in functions)
