"""Args and attributes as JSON, and back."""

import base64
import datetime
import decimal
import math
import os
import pathlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._model.placeholder import Placeholder, placeholder_with_names
from .._util.attempt import Caught, attempt, or_else
from .._util.secrets import MASK, is_secret, is_secret_pair
from .._util.text import name_of
from .checks import (
    SURROGATE,
    TAG,
    InvalidError,
    expect,
    index,
    optional,
    read_text,
    required,
    required_text,
    write_text,
)
from .limits import MAX_DEPTH, MAX_VALUES

# Other languages read numbers as doubles.
MAX_EXACT_INTEGER = 2**53
# Keys that share a hash make a dict quadratic, and integers' hashes are easy to choose.
MAX_COLLISIONS = 1000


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
_WRITERS = {cls: (tag, write) for cls, tag, write, _ in _SCALARS}
_READERS = {tag: read for _, tag, _, read in _SCALARS}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# As in ``json``, a subclass travels as its base. These read it without running its code.
_AS_BASE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    dict: lambda value: dict(dict.items(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
}


def placeholder(type_name: str, reason: str) -> dict[str, Any]:
    """Has no repr: a request's repr holds its Authorization header."""
    return {TAG: "placeholder", "of": write_text(type_name), "reason": write_text(reason)}


class ValueWriter:
    """`refer` gives an exception's index in the document, or None if there is no room for it."""

    def __init__(self, refer: Callable[[BaseException], int | None]) -> None:
        self._refer = refer
        self._room = MAX_VALUES
        self._open: set[int] = set()
        # By id() and depth, a container with its cost: shared ones can nest exponentially.
        self._costs: dict[tuple[int, int], tuple[object, Any, int]] = {}

    def write(self, value: Any, depth: int = 1, *, key: bool = False) -> Any:
        """`key` says that the reader will hash it."""
        kind = type(value)
        if value is None or kind is bool or (kind is int and abs(value) <= MAX_EXACT_INTEGER):
            return value
        if kind is str:
            return write_text(value)
        if kind is float and math.isfinite(value):
            return value
        if kind is Placeholder:
            return self._placeholder(value)
        if kind in _WRITERS:
            tag, write = _WRITERS[kind]
            text = attempt(write, value)
            if isinstance(text, Caught):
                return placeholder(name_of(kind), f"writing it raised {text.kind.__name__}")
            return {TAG: tag, "value": write_text(text)}
        if issubclass(kind, BaseException) and not key:
            found = self._refer(value)
            if found is not None:
                return {TAG: "exception", "value": found}
        base = next((base for base in _AS_BASE if issubclass(kind, base)), kind)
        if base in (str, int, float):
            return self.write(_AS_BASE[base](value), depth)
        if base in (tuple, frozenset) or (base in (dict, list, set) and not key):
            return self._container(value, base, depth, key=key)
        return placeholder(name_of(kind), "JSON cannot hold it")

    def _placeholder(self, value: Placeholder) -> Any:
        # A pickler's reason can quote the repr.
        written = placeholder(value.type_name, value.reason.partition(":")[0].partition(" (")[0])
        if value._names is not None:
            written["names"] = [write_text(name) for name in value._names]
        return written

    def _container(self, value: Any, base: Any, depth: int, *, key: bool) -> Any:
        known = None if key else self._costs.get((id(value), depth))
        cost = known[2] if known else base.__len__(value) * (2 if base is dict else 1)
        if id(value) in self._open:
            return placeholder(base.__name__, "it contains itself")
        if depth > MAX_DEPTH:
            return placeholder(base.__name__, "it is nested too deeply")
        if cost > self._room:
            return placeholder(base.__name__, "the document is too large")
        if known:
            self._room -= cost
            return known[1]
        items = _AS_BASE.get(base, list)(value)
        if base in (dict, set, frozenset) and _collides(items):
            return placeholder(base.__name__, "too many of its keys share one hash")
        before = self._room
        self._open.add(id(value))
        # Room for every item is taken first, so that what they hold cannot use it up.
        self._room -= cost
        written: Any
        if base is dict:
            written = self._dict(items, depth + 1)
        else:
            items = [type(i)((i[0], MASK)) if is_secret_pair(i) else i for i in items]
            written = self._items(items, depth + 1, key=key or base in (set, frozenset))
            if base is not list:
                written = {TAG: base.__name__, "value": written}
        self._open.remove(id(value))
        if not key:
            self._costs[id(value), depth] = value, written, before - self._room
        return written

    def _items(self, items: Iterable[object], depth: int, *, key: bool) -> Any:
        return [self.write(item, depth, key=key) for item in items]

    def _dict(self, items: dict[Any, Any], depth: int) -> Any:
        keys = self._items(items, depth, key=True)
        masked = (MASK if is_secret(name, item) else item for name, item in items.items())
        values = self._items(masked, depth, key=False)
        # Our tags start with "$", and those of other JSON codecs, such as Celery's, with "__".
        if all(type(name) is str and not name.startswith(("$", "__")) for name in keys):
            return dict(zip(keys, values, strict=True))
        return {TAG: "dict", "value": [list(pair) for pair in zip(keys, values, strict=True)]}


class ValueReader:
    def __init__(self, exceptions: Sequence[BaseException]) -> None:
        self._exceptions = exceptions
        self._room = MAX_VALUES
        # The index of each exception that the values read so far refer to.
        self.references: list[int] = []

    def read(self, value: Any, depth: int = 1, *, key: bool = False) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, float, bool):
            return value
        if isinstance(value, list):
            return self._items(value, depth, key=key)
        if not isinstance(value, dict):
            raise InvalidError(f"JSON has no value of type {kind.__name__}")
        if TAG not in value:
            names = [expect(name, str) for name in value]
            return dict(
                zip(names, self._items(value.values(), depth, key=key, names=names), strict=True)
            )
        tag = required(value, TAG, str)
        if tag == "str":
            return read_text(value)
        if tag == "placeholder":
            return _read_placeholder(value)
        if tag in _READERS:
            scalar = attempt(_READERS[tag], required_text(value, "value"))
            if isinstance(scalar, Caught):
                raise InvalidError(f"this is not a valid {tag}", "value")
            return scalar
        if tag == "exception" and not key:
            self.references.append(index(required(value, "value"), len(self._exceptions), "value"))
            return self._exceptions[self.references[-1]]
        if tag != "dict" and tag not in _COLLECTIONS:
            raise InvalidError(f"a value of type {tag[:40]!r} is not allowed here", TAG)
        items = required(value, "value", list)
        try:
            return self._collection(tag, items, depth, key=key)
        except InvalidError as invalid:
            raise invalid.within("value") from None

    def _collection(self, tag: str, items: list[Any], depth: int, *, key: bool) -> Any:
        if tag == "tuple":
            return tuple(self._items(items, depth, key=key))
        if tag != "dict":
            return _COLLECTIONS[tag](_hashable(self._items(items, depth, key=True)))
        for position, pair in enumerate(items):
            if len(expect(pair, list, position)) != 2:
                raise InvalidError("expected a key and a value", position)
        keys = _hashable(self._items([pair[0] for pair in items], depth, key=True))
        return dict(
            zip(keys, self._items([pair[1] for pair in items], depth, key=key), strict=True)
        )

    def _items(
        self, items: Any, depth: int, *, key: bool, names: list[str] | None = None
    ) -> list[Any]:
        self._room -= len(items)
        if self._room < 0:
            raise InvalidError(f"the document has more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise InvalidError(f"a value is nested more than {MAX_DEPTH} levels deep")
        result: list[Any] = []
        try:
            for item in items:
                result.append(self.read(item, depth + 1, key=key))  # noqa: PERF401
        except InvalidError as invalid:
            raise invalid.within(names[len(result)] if names else len(result)) from None
        return result


def _collides(keys: Any) -> bool:
    if len(keys) <= MAX_COLLISIONS:
        return False
    return max(or_else(Counter([0]), Counter, map(hash, keys)).values()) > MAX_COLLISIONS


def _hashable(keys: list[Any]) -> list[Any]:
    hashes = attempt(lambda: list(map(hash, keys)))
    if isinstance(hashes, Caught):
        raise InvalidError(f"a key cannot be hashed ({hashes.reason})")
    if _collides(keys):
        raise InvalidError(f"more than {MAX_COLLISIONS} keys share one hash")
    return keys


def _read_placeholder(value: dict[str, Any]) -> Placeholder:
    listed = optional(value, "names", list)
    texts = (read_text(name, "names", n) for n, name in enumerate(listed or ()))
    names = tuple(name for name in texts if not SURROGATE.search(name))  # For "Did you mean".
    of, reason = required_text(value, "of"), required_text(value, "reason")
    return placeholder_with_names(of, None, reason, None if listed is None else names)
