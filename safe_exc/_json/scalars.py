"""The values that JSON holds as one string."""

import base64
import datetime
import decimal
import os
import pathlib
import uuid
from collections.abc import Callable
from typing import Any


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
