"""The values that JSON holds as one string, or by name."""

import base64
import datetime
import decimal
import enum
import os
import pathlib
import uuid
from collections.abc import Callable
from typing import Any

from .._model.native import class_attribute, class_dict, native_name
from .._util.attempt import or_else
from .._util.cpython import enum_members, enum_state
from .._util.text import package_of
from .trust import already_imported


def _base64(data: Any) -> str:
    return base64.b64encode(data).decode("ascii")


def _unbase64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _write_time(value: Any) -> str:
    return f"{value.isoformat()}{' fold' * value.fold}"


def _time_reader(cls: Any) -> Callable[[str], object]:
    return lambda text: cls.fromisoformat(text.removesuffix(" fold")).replace(
        fold=int(text.endswith(" fold"))
    )


def _path_reader(pure: type, system: str) -> Callable[[str], object]:
    return pathlib.Path if os.name == system else pure


# Each type that is written as one string: its tag, how to write it, and how to read it.
_SCALARS: list[tuple[type, str, Callable[[Any], str], Callable[[str], object]]] = [
    (int, "int", hex, lambda text: int(text, 16)),  # Decimal digits take quadratic time.
    (float, "float", repr, float),
    (complex, "complex", repr, complex),
    (bytes, "bytes", _base64, _unbase64),
    (bytearray, "bytearray", _base64, lambda text: bytearray(_unbase64(text))),
    (datetime.datetime, "datetime", _write_time, _time_reader(datetime.datetime)),
    (datetime.date, "date", datetime.date.isoformat, datetime.date.fromisoformat),
    (datetime.time, "time", _write_time, _time_reader(datetime.time)),
    (
        datetime.timedelta,
        "timedelta",
        lambda value: f"{value.days} {value.seconds} {value.microseconds}",
        lambda text: datetime.timedelta(*(int(part[:20]) for part in text.split(" ", 2))),
    ),
    (decimal.Decimal, "decimal", str, decimal.Decimal),
    (uuid.UUID, "uuid", str, uuid.UUID),
    (pathlib.PosixPath, "posix-path", str, _path_reader(pathlib.PurePosixPath, "posix")),
    (pathlib.WindowsPath, "windows-path", str, _path_reader(pathlib.PureWindowsPath, "nt")),
    (pathlib.PurePosixPath, "pure-posix-path", str, pathlib.PurePosixPath),
    (pathlib.PureWindowsPath, "pure-windows-path", str, pathlib.PureWindowsPath),
]
WRITERS = {cls: (tag, write) for cls, tag, write, _ in _SCALARS}
READERS = {tag: read for _, tag, _, read in _SCALARS}


# ENUM MEMBERS
#
# Enum members by name. Reading one imports nothing, and runs no code of the enum's own.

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
