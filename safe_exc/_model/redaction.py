"""Pass every text in a record through the user's ``redact`` function."""

import datetime
import decimal
import pathlib
import pkgutil
import uuid
from collections import deque
from typing import Any

from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .._util.attempt import or_else
from .._util.text import message_of, name_of
from .classes import is_importable, named_by
from .native import as_builtin
from .objects import is_enum_member, kept_attributes
from .placeholder import Placeholder, placeholder_with_names
from .policy import Redact
from .record import Record

WITHHELD = "<withheld: redact failed>"
MAX_DEPTH = 100

_NO_TEXT = (int, float, bool, complex, type(None))
# Their text is all that they hold, so they stay unless the function would change it.
_SPELT_OUT = {datetime.datetime, datetime.date, datetime.time, datetime.timedelta}
_SPELT_OUT |= {decimal.Decimal, uuid.UUID, range}
_PATHS = {pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath}


def withhold(_text: str) -> str:
    return WITHHELD


def redacted(redact: Redact | None, text: str) -> str:
    result = text if redact is None else or_else(None, redact, text)
    return str.__str__(result) if isinstance(result, str) else WITHHELD


class Redactor:
    """Makes redacted copies, so the original is never changed. What is shared stays shared."""

    def __init__(self, redact: Redact) -> None:
        self._redact = redact
        self._texts: dict[str, str] = {}
        # By id(): each value, kept alive, and its copy.
        self._copies: dict[int, tuple[object, Any]] = {}

    def text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = redacted(self._redact, text)
        return self._texts[text]

    def apply(self, record: Record) -> None:
        message = message_of(record.source) if record.message is None else record.message
        record.message = message and self.text(message)
        record.lost += ("policy",)
        # The name of an attribute is code, and not text.
        names = (*(record.attributes or ()), *(record.fields or ()))
        record.replace_values(self.value)
        if record.attributes:
            record.attributes = {k: v for k, v in record.attributes.items() if type(k) is str}
        if record.subject is not None:  # An object's names can be data, such as its columns.
            kept = (name for name in record.subject[1].split("\0") if self.text(name) == name)
            record.subject = record.subject[0], "\0".join(kept)
        if record.group is not None:
            record.group = self.text(record.group[0]), record.group[1]
        if record.recipe is not None:
            func, args = record.recipe
            args = args if record.singleton and func is pkgutil.resolve_name else self.value(args)
            record.recipe = (func, args) if func is record.cls or _is_named(func) else None
            record.singleton = record.singleton and record.recipe is not None
        if record.state is not None:
            state, *rest = record.state
            if isinstance(state, dict):
                state = {k if k in names else self.value(k): self.value(state[k]) for k in state}
            else:
                state = self.value(state)
            record.state = state, *map(self.value, rest)
        if isinstance(record.frames, Stack):
            record.frames = record.frames.changed(self._site)

    def _site(self, site: CallSite) -> CallSite:
        text = site.text and "".join(map(self._line, site.text.removesuffix("\n").split("\n")))
        if text != site.text:  # The carets would mark other characters.
            site = site._replace(text=text, column=None, end_column=None)
        return site._replace(
            around=tuple((number, self._line(line)) for number, line in site.around),
            variables=tuple((name, self.text(shown)) for name, shown in site.variables),
            values=tuple((name, self.value(value)) for name, value in site.values),
        )

    def _line(self, line: str) -> str:
        line = line.removesuffix("\n")
        return (line and self.text(line).replace("\n", " ")) + "\n"

    def value(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str:
            return self.text(value)
        if kind in _NO_TEXT or issubclass(kind, BaseException):  # That gets a record of its own.
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, _replaced(value)  # For a cycle that cannot be copied.
            if depth < MAX_DEPTH:
                copy = or_else(_replaced(value), self._copy, value, depth + 1)
                self._copies[id(value)] = value, copy
        return self._copies[id(value)][1]

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in (bytes, bytearray):
            text = self.text(value.decode("utf-8", "surrogateescape"))
            return kind(text.encode("utf-8", "surrogateescape"))
        if kind in _PATHS:
            return kind(self.text(str(value)))
        if kind in _SPELT_OUT or is_enum_member(value):
            text = str(kept_attributes(value)["value"] if is_enum_member(value) else value)
            return value if self.text(text) == text else _replaced(value)
        if _is_named(value):
            return value
        plain = as_builtin(value)
        if type(plain) in (dict, list, deque):
            return self._mutable(value, plain, depth)
        if type(plain) in (tuple, set, frozenset):
            return type(plain)(self.value(item, depth) for item in plain)
        if plain is not value:
            return self.value(plain, depth)
        kept = {name: self.value(item, depth) for name, item in kept_attributes(value).items()}
        if kind is not Placeholder:
            return _replaced(value, kept)
        shown, reason = value.value_repr and self.text(value.value_repr), self.text(value._reason)
        return placeholder_with_names(value.type_name, shown, reason, value._names, kept)

    def _mutable(self, value: object, plain: Any, depth: int) -> Any:
        copy = deque(maxlen=plain.maxlen) if type(plain) is deque else type(plain)()
        self._copies[id(value)] = value, copy
        if type(plain) is not dict:
            copy.extend(self.value(item, depth) for item in plain)
            return copy
        for key, item in plain.items():
            new = self.value(key, depth)
            if new in copy:  # Two keys have become one, and both values must stay.
                new = f"{new} ({len(copy) + 1})"
            copy[new] = self.value(item, depth)
        return copy


def _replaced(value: object, attributes: dict[str, Any] | None = None) -> Placeholder:
    reason = "redact cannot look into it"
    return placeholder_with_names(name_of(type(value)), None, reason, None, attributes)


def _is_named(value: Any) -> bool:
    """Whether it is a class or function that travels as its name."""
    owner = named_by(value)
    return owner is not None and is_importable(owner, owner.__module__, owner.__qualname__)
