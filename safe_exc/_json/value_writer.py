"""Args and attributes as JSON, with secrets masked."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._model.native import as_builtin, builtin_base
from .._model.objects import Headers, field_names, is_enum_member, kept_attributes
from .._model.placeholder import Placeholder
from .._util.attempt import Caught, attempt, or_else
from .._util.secrets import MASK, Masker
from .._util.text import name_of
from .checks import (
    MAX_DEPTH,
    MAX_VALUES,
    TAG,
    is_plain_name,
    too_costly_to_hash,
    write_tagged_text,
    write_text,
)
from .scalars import WRITERS, describe_member

T = TypeVar("T")

# Other languages read numbers as doubles.
MAX_EXACT_INTEGER = 2**53
_BINARY = (bytes, bytearray)
_maxlen = vars(deque)["maxlen"].__get__


def placeholder(type_name: str, reason: str) -> dict[str, Any]:
    """Has no repr: a request's repr holds its Authorization header."""
    return {TAG: "placeholder", "of": write_text(type_name), "reason": write_text(reason)}


class TooLargeError(Exception):
    pass


class ValueWriter:
    """`refer` gives an exception's index in the document, or None if there is no room for it.

    What the first release could not hold is written as a value that it can read, with more fields.
    Once the values are sure to take more than `max_size` bytes, it raises `TooLargeError`.
    """

    def __init__(
        self, refer: Callable[[BaseException], int | None], masker: Masker, max_size: int | None
    ) -> None:
        self._refer, self.masker, self._max_size = refer, masker, max_size
        self._room = MAX_VALUES
        # Each value counts as a byte, and so does each character.
        self._size = 0
        self._open: set[int] = set()
        # By id() and depth, a container with its cost and size: shared ones can nest exponentially.
        self._costs: dict[tuple[int, int], tuple[object, Any, int, int]] = {}

    def take(self, items: Sequence[T]) -> Sequence[T]:
        """As many of these args or notes as there is room for."""
        items = items[: self._room]
        self._room -= len(items)
        return items

    def text(self, text: str) -> Any:
        """For a text that needs no more masking."""
        self._grow(len(text))
        return write_text(text)

    def _grow(self, size: int) -> None:
        self._size += size
        if self._max_size is not None and self._size > self._max_size:
            raise TooLargeError

    def named(self, name: object, value: object, depth: int = 1) -> Any:
        return MASK if self.masker.is_secret(name, value) else self.write(value, depth)

    def write(self, value: Any, depth: int = 1, *, key: bool = False) -> Any:
        """`key` says that the reader will hash it."""
        kind = type(value)
        if value is None or kind is bool or (kind is int and abs(value) <= MAX_EXACT_INTEGER):
            return value
        if kind is str:
            return self.text(self.masker.in_text(value))
        if kind is float and math.isfinite(value):
            return value
        if kind in WRITERS:
            return self._scalar(self.masker.in_bytes(value) if kind in _BINARY else value)
        if issubclass(kind, BaseException) and not key:
            found = self._refer(value)
            if found is not None:
                return {TAG: "exception", "value": found}
        if is_enum_member(value):
            return self._member(value, depth, key=key)
        base = deque if issubclass(kind, deque) else builtin_base(kind)
        if base in (str, int, float):
            return self.write(as_builtin(value), depth)
        if base in (tuple, frozenset) or (base in (dict, list, set, deque) and not key):
            return self._container(value, base, depth, key=key)
        return self._placeholder(value, depth, key=key)

    def _scalar(self, value: object) -> Any:
        tag, write = WRITERS[type(value)]
        text = attempt(write, value)
        if isinstance(text, Caught):
            return placeholder(name_of(type(value)), f"writing it raised {text.kind.__name__}")
        return {TAG: tag, "value": self.text(text)}

    def _member(self, value: Any, depth: int, *, key: bool) -> Any:
        """With what a reader that lacks the enum gets: its number or text, or a placeholder."""
        plain = as_builtin(value)
        if type(plain) is str:
            written = write_tagged_text(plain)
        elif type(plain) in (int, float):
            written = self._scalar(plain)
        else:
            written = self._placeholder(value, depth, key=key)
        names = or_else(None, describe_member, value)
        return written if names is None else {**written, "enum": list(map(write_text, names))}

    def _placeholder(self, value: Any, depth: int, *, key: bool) -> Any:
        if type(value) is not Placeholder:
            written = placeholder(name_of(type(value)), "JSON cannot hold it")
        else:  # A pickler's reason can quote the repr.
            reason = value._reason.partition(":")[0].partition(" (")[0]
            written = placeholder(value.type_name, reason)
            if value._names is not None:
                written["names"] = [write_text(name) for name in value._names]
        if not key and (kept := self._container(value, object, depth, key=False)):
            written["attributes"] = kept
        return written

    def _container(self, value: Any, base: Any, depth: int, *, key: bool) -> Any:
        """With ``object`` for `base`, the attributes that a placeholder keeps, or None."""
        known = None if key else self._costs.get((id(value), depth))
        items: Any = None if known else _contents(value, base)
        cost = known[2] if known else len(items) * (2 if base is dict else 1)
        refusal: Any
        if id(value) in self._open:
            refusal = "it contains itself"
        elif depth > MAX_DEPTH:
            refusal = "it is nested too deeply"
        elif cost > self._room:
            refusal = "the document is too large"
        elif known:
            self._room -= cost
            self._grow(known[3])
            return known[1]
        else:
            refusal = base in (dict, set, frozenset) and too_costly_to_hash(list(items))
        if refusal:
            return None if base is object else placeholder(base.__name__, refusal)
        before, size = self._room, self._size
        self._grow(cost)
        self._open.add(id(value))
        # Room for every item is taken first, so that what they hold cannot use it up.
        self._room -= cost
        names = field_names(value) if base is tuple else None
        if names is not None:
            pairs = zip(names, items, strict=True)
            items = [MASK if self.masker.is_secret(name, item) else item for name, item in pairs]
        written = self._write_contents(items, base, depth + 1, key=key)
        if names is not None:
            written["fields"] = [self.text(name) for name in names]
        if type(value) is Headers:
            if TAG not in written:
                written = {TAG: "dict", "value": [list(pair) for pair in written.items()]}
            written["headers"] = True
        if base is deque:
            written.update({TAG: "tuple", "deque": True, "maxlen": _maxlen(value)})
        self._open.remove(id(value))
        if not key:
            self._costs[id(value), depth] = value, written, before - self._room, self._size - size
        return written

    def _write_contents(self, items: Any, base: Any, depth: int, *, key: bool) -> Any:
        if base is object:
            return {name: self.named(name, item, depth) for name, item in items.items()}
        if base is dict:
            keys = [self.write(name, depth, key=True) for name in items]
            values = [self.named(name, item, depth) for name, item in items.items()]
            # Our tags start with "$", and those of other JSON codecs with "__".
            plain = all(type(name) is str and not name.startswith(("$", "__")) for name in keys)
            if plain and len(set(keys)) == len(keys):
                return dict(zip(keys, values, strict=True))
            return {TAG: "dict", "value": [list(pair) for pair in zip(keys, values, strict=True)]}
        masked = (type(i)((i[0], MASK)) if self.masker.is_secret_pair(i) else i for i in items)
        written = [self.write(item, depth, key=key or base in (set, frozenset)) for item in masked]
        return written if base is list else {TAG: base.__name__, "value": written}


def _contents(value: Any, base: type) -> Any:
    if base is object:
        kept = {} if issubclass(type(value), BaseException) else kept_attributes(value)
        return {name: item for name, item in kept.items() if is_plain_name(name)}
    return list(deque.__iter__(value)) if base is deque else as_builtin(value)
