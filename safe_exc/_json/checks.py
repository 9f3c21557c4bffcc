"""Check untrusted data against the format's shape and limits, and say where it is wrong."""

import decimal
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .._util.attempt import or_else
from .._util.errors import DecodeError

TAG = "$type"
SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(r"\\u(d[89a-f][0-9a-f]{2}|005c)")
_KINDS = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "an integer",
    bool: "a boolean",
}


class InvalidError(Exception):
    """Collects its place as it passes outward, so that valid data pays nothing for paths."""

    def __init__(self, cause: str, *place: str | int) -> None:
        self.cause, self.place = cause, list(place)

    def within(self, *place: str | int) -> "InvalidError":
        self.place[:0] = place
        return self

    def public(self) -> DecodeError:
        steps = [f"[{step}]" if isinstance(step, int) else f".{step[:40]}" for step in self.place]
        if len(steps) > 16:
            steps[12:-4] = [" ... "]
        place = "".join(steps).removeprefix(".") or "the document"
        return DecodeError(ascii(f"{place}: {self.cause}")[1:-1].replace("\\'", "'"))


def expect(value: Any, kind: type, *place: str | int) -> Any:
    if type(value) is kind or (kind in (dict, list) and isinstance(value, kind)):
        return value
    if kind is int and type(value) is float and value.is_integer():
        return int(value)  # Some languages and stores keep every number as a double.
    found = "null" if value is None else _KINDS.get(type(value), type(value).__name__)
    raise InvalidError(f"expected {_KINDS[kind]}, found {found}", *place)


def required(record: dict[str, Any], key: str, kind: type | None = None) -> Any:
    if key not in record:
        raise InvalidError("this field is missing", key)
    return record[key] if kind is None else expect(record[key], kind, key)


def optional(record: dict[str, Any], key: str, kind: type) -> Any:
    value = record.get(key)
    return None if value is None else expect(value, kind, key)


def position(value: Any, *place: str | int) -> int | None:
    """A line or a column."""
    if value is None or (type(value) is int and 0 <= value <= MAX_POSITION):
        return value
    if not 0 <= expect(value, int, *place) <= MAX_POSITION:
        raise InvalidError(f"a line or column must be from 0 to {MAX_POSITION:,}", *place)
    return int(value)


def index(value: Any, count: int, *place: str | int) -> int:
    if not 0 <= expect(value, int, *place) < count:
        shown = value if abs(value) < 10**20 else "this"
        raise InvalidError(f"index {shown} is out of range for {count} exceptions", *place)
    return int(value)


def is_plain_name(name: str) -> bool:
    """Whether an attribute may travel under it: not a dunder, and text that UTF-8 can hold."""
    return not (name.startswith("__") and name.endswith("__")) and not SURROGATE.search(name)


def write_text(text: str) -> Any:
    """UTF-8 cannot hold a lone surrogate, and JSON readers merge two that are side by side."""
    if text.isascii() or not SURROGATE.search(text):
        return text
    return write_tagged_text(text)


def write_tagged_text(text: str) -> dict[str, Any]:
    escaped = SURROGATE.sub(lambda m: f"\\u{ord(m[0]):04x}", text.replace("\\", "\\u005c"))
    return {TAG: "str", "value": escaped}


def read_text(value: Any, *place: str | int) -> str:
    if type(value) is str:
        return value
    if isinstance(value, dict) and value.get(TAG) == "str":
        escaped = expect(value.get("value"), str, *place, "value")
        return _ESCAPE.sub(lambda m: chr(int(m[1], 16)), escaped)
    return expect(value, str, *place)  # type: ignore[no-any-return]


def optional_text(record: dict[str, Any], key: str) -> str | None:
    value = record.get(key)
    return value if value is None or type(value) is str else read_text(value, key)


def required_text(record: dict[str, Any], key: str) -> str:
    return read_text(required(record, key), key)


# LIMITS
#
# What a document may hold. The writer stays within these, and the reader refuses more.

FORMAT = "safe_exc"
VERSION = 1

MAX_EXCEPTIONS = 200_000
MAX_FRAMES = 2_000_000
MAX_VALUES = 5_000_000
MAX_DEPTH = 128
MAX_BASES = 64
MAX_TRIES_AT_BASES = 500
MAX_POSITION = 2**31 - 2
# Python prints a member once for each way to reach it, which shared groups make exponential.
MAX_REPEATS = 1_000_000
EXCEPTION_WEIGHT = 10


def repeats(order: Iterable[int], members: Sequence[Sequence[int]], frames: Sequence[int]) -> int:
    """How much more work printing takes than if no group shared a member. Members come first."""
    visits = [0] * len(members)
    total = 0
    for position in reversed(list(order)):
        count = min(visits[position] or 1, MAX_REPEATS)
        total += (count - 1) * (EXCEPTION_WEIGHT + frames[position])
        for member in members[position]:
            visits[member] += count
    return total


# COLLIDING KEYS
#
# Keys that would make a dict or a set slow to build. Their hashes are easy to choose.

# Keys that share a hash are all compared with each other.
MAX_COLLISIONS = 1000
# Comparing a decimal with an integer converts that, in quadratic time.
MAX_COMPARED_BITS = 128


def too_costly_to_hash(keys: list[Any]) -> str | None:
    """The reason, if there is one."""
    hashes = or_else([], lambda: list(map(hash, keys)))
    if len(set(hashes)) == len(hashes):
        return None
    counts = Counter(hashes)
    if max(counts.values()) > MAX_COLLISIONS:
        return f"more than {MAX_COLLISIONS} keys share one hash"
    parts = [key for key, code in zip(keys, hashes, strict=True) if counts[code] > 1]
    for part in parts:
        if type(part) in (tuple, frozenset):
            parts += part
    if decimal.Decimal in map(type, parts) and any(map(_is_huge, parts)):
        return "keys that hold a decimal and a huge integer share one hash"
    return None


def _is_huge(value: object) -> bool:
    return type(value) is int and value.bit_length() > MAX_COMPARED_BITS
