"""Args and attributes from JSON that nobody vouches for."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from .._model.objects import Headers, are_field_names, named_values
from .._model.placeholder import Placeholder, placeholder_with_names
from .._util.attempt import Caught, attempt
from .checks import (
    MAX_DEPTH,
    MAX_VALUES,
    SURROGATE,
    TAG,
    InvalidError,
    expect,
    index,
    is_plain_name,
    optional,
    read_text,
    required,
    required_text,
    too_costly_to_hash,
)
from .scalars import READERS, find_member

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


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
            return self._named(value, depth, key=key)
        tag = required(value, TAG, str)
        names = optional(value, "enum", list)
        if names is not None and (member := _member(names, key=key)) is not None:
            return member
        if tag == "str":
            return read_text(value)
        if tag == "placeholder":
            return self._placeholder(value, depth)
        if tag in READERS:
            scalar = attempt(READERS[tag], required_text(value, "value"))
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
            collection = self._collection(tag, items, depth, key=key)
        except InvalidError as invalid:
            raise invalid.within("value") from None
        if tag == "tuple" and optional(value, "deque", bool):
            return _deque(collection, optional(value, "maxlen", int))
        if tag == "tuple" and (fields := optional(value, "fields", list)) is not None:
            if not are_field_names(fields, len(collection)):
                raise InvalidError("expected a name for each item", "fields")
            return named_values(fields, collection)
        if tag == "dict" and optional(value, "headers", bool):
            return Headers(collection)
        return collection

    def _placeholder(self, value: dict[str, Any], depth: int) -> Placeholder:
        listed = optional(value, "names", list)
        texts = (read_text(name, "names", n) for n, name in enumerate(listed or ()))
        names = tuple(name for name in texts if not SURROGATE.search(name))  # For "Did you mean".
        of, reason = required_text(value, "of"), required_text(value, "reason")
        kept = optional(value, "attributes", dict) or {}
        try:
            kept = kept and self._named(kept, depth, key=False)
        except InvalidError as invalid:
            raise invalid.within("attributes") from None
        kept = {name: item for name, item in kept.items() if is_plain_name(name)}
        return placeholder_with_names(of, None, reason, None if listed is None else names, kept)

    def _named(self, value: dict[str, Any], depth: int, *, key: bool) -> dict[str, Any]:
        names = [expect(name, str) for name in value]
        items = self._items(value.values(), depth, key=key, names=names)
        return dict(zip(names, items, strict=True))

    def take(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise InvalidError(f"the document has more than {MAX_VALUES:,} values")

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
        self.take(len(items))
        if depth > MAX_DEPTH:
            raise InvalidError(f"a value is nested more than {MAX_DEPTH} levels deep")
        result: list[Any] = []
        try:
            for item in items:
                result.append(self.read(item, depth + 1, key=key))  # noqa: PERF401
        except InvalidError as invalid:
            raise invalid.within(names[len(result)] if names else len(result)) from None
        return result


def _hashable(keys: list[Any]) -> list[Any]:
    hashes = attempt(lambda: list(map(hash, keys)))
    if isinstance(hashes, Caught):
        raise InvalidError(f"a key cannot be hashed ({hashes.reason})")
    if reason := too_costly_to_hash(keys):
        raise InvalidError(reason)
    return keys


def _member(names: list[Any], *, key: bool) -> object:
    if len(names) != 2:
        raise InvalidError("expected a class and a member's name", "enum")
    return find_member(read_text(names[0], "enum", 0), read_text(names[1], "enum", 1), key=key)


def _deque(items: tuple[Any, ...], maxlen: int | None) -> deque[Any]:
    if maxlen is not None and not len(items) <= maxlen < 2**63:
        raise InvalidError("a deque cannot have this limit", "maxlen")
    return deque(items, maxlen)
