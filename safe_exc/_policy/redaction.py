"""Pass every text in a record through the user's ``redact`` function."""

import pkgutil
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable
from types import TracebackType
from typing import Any

from .._model.classes import is_importable, named_by
from .._model.native import as_builtin
from .._model.objects import Headers, field_names, is_enum_member, kept_attributes, named_values
from .._model.placeholder import Placeholder, placeholder_with_names
from .._model.record import Record
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .._util.attempt import or_else
from .._util.secrets import MASK, Masker
from .._util.text import name_of, package_of
from .policy import Redact

WITHHELD = "<withheld: redact failed>"
MAX_DEPTH = 100
# How many secrets we look for in one text whose shape ``redact`` has changed.
MAX_SECRETS = 100

_NO_TEXT = (int, float, bool, complex, type(None))
_COPIED = (*_NO_TEXT, str, bytes, bytearray, list, tuple, dict, set, frozenset)
# Their text is all that they hold, so they stay unless the function would change it.
# They go by name, since importing their modules would slow every worker's start.
_SPELT_OUT = {"datetime.date", "datetime.timedelta", "decimal.Decimal", "uuid.UUID", "range"}
_TIMES = {"datetime.datetime", "datetime.time"}


def _is_path(kind: type) -> bool:
    return package_of(kind) == "pathlib" and kind.__name__.endswith(("PosixPath", "WindowsPath"))


def withholds_all(redact: Redact) -> bool:
    """Whether it is ``"<withheld: ...>".format``, which we put in place of a missing function.

    With no field to fill, ``format`` ignores its argument. Any pickler can send that.
    """
    text = getattr(redact, "__self__", None)
    return type(text) is str and text.startswith("<withheld") and redact == text.format


def redacted(redact: Redact | None, masker: Masker | None, text: str) -> str:
    """Give `masker` if the result will be masked, since ``redact`` can spoil a secret's shape.

    If it turns ``password=abc`` into ``***=abc``, masking no longer finds ``abc``.
    """
    result = text if redact is None else or_else(None, redact, text)
    if not isinstance(result, str):
        return WITHHELD
    result = str.__str__(result)
    if masker is not None and result != text:
        missed = set(masker.secrets_in(text)).difference(masker.secrets_in(result))
        if len(missed) > MAX_SECRETS:
            return MASK
        for secret in sorted(missed, key=len, reverse=True):
            result = result.replace(secret, MASK)
    return result


class Redactor:
    """Makes redacted copies, so the original is never changed. What is shared stays shared.

    `masker` is for a route that masks. Nothing is read of a value that `is_opaque`. An object that
    it `keeps` stays as it is, where otherwise it would become a placeholder.
    """

    def __init__(
        self,
        redact: Redact | None,
        masker: Masker | None = None,
        is_opaque: Callable[[object], bool] | None = None,
        keeps: Callable[[object], bool] | None = None,
    ) -> None:
        self._keeps = keeps
        self._redact, self._masker, self._is_opaque = redact, masker, is_opaque
        self._texts: dict[str, str] = {}
        # Whether some value lay too deep to be read.
        self.has_cut = False
        # By id(): each value, kept alive, and its copy.
        self._copies: dict[int, tuple[object, Any]] = {}

    def text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = redacted(self._redact, self._masker, text)
        return self._texts[text]

    def changes(self, obj: object) -> bool:
        """Whether `obj` is text, bytes or a path that may not leave as it is."""
        is_text = type(obj) in (str, bytes, bytearray) or _is_path(type(obj))
        return is_text and bool(self.value(obj) != obj)

    def apply(self, record: Record) -> None:
        record.message = record.message and self.text(record.message)
        record.lost += ("policy",)
        # The name of an attribute is code, and not text.
        names = {n for n in (*(record.attributes or ()), *(record.fields or ())) if type(n) is str}
        record.replace_values(self.value)
        if record.attributes:
            record.attributes = {k: v for k, v in record.attributes.items() if type(k) is str}
        if record.subject is not None:
            type_name, listed = record.subject
            record.subject = type_name, "\0".join(self._names(listed.split("\0")))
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
                state = self._entries(state, {}, 0, names)
            else:
                state = self.value(state)
            record.state = state, *map(self.value, rest)
        if isinstance(record.frames, Stack):
            record.frames = record.frames.changed(self.site)

    def _names(self, names: Iterable[str]) -> tuple[str, ...]:
        """Redact an object's names, which can be data, such as its columns."""
        return tuple(name for name in names if self.text(name) == name)

    def site(self, site: CallSite) -> CallSite:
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
        if issubclass(kind, (BaseException, TracebackType)):  # These pass the gate by themselves.
            return value
        if self._keeps is not None and kind not in _COPIED and self._keeps(value):
            return value
        if self._is_opaque is not None and self._is_opaque(value):
            return _replaced(value)
        if kind is str:
            return self.text(value)
        if kind in _NO_TEXT:
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, _replaced(value)  # For a cycle that cannot be copied.
            self.has_cut |= depth >= MAX_DEPTH
            if depth < MAX_DEPTH:
                copy = or_else(_replaced(value), self._copy, value, depth + 1)
                self._copies[id(value)] = value, copy
        return self._copies[id(value)][1]

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in (bytes, bytearray):
            text = self.text(value.decode("utf-8", "surrogateescape"))
            return kind(text.encode("utf-8", "surrogateescape"))
        if _is_path(kind):
            return kind(self.text(str(value)))
        if name_of(kind) in _TIMES:
            return self._time(value)
        if name_of(kind) in _SPELT_OUT or is_enum_member(value):
            text = str(kept_attributes(value)["value"] if is_enum_member(value) else value)
            return value if self.text(text) == text else _replaced(value)
        if _is_named(value):
            return value
        plain = as_builtin(value)
        if self._masker is not None and self._masker.is_secret_pair(value):
            return kind((self.value(value[0]), MASK))
        if type(plain) in (dict, list, deque):
            return self._mutable(value, plain, depth)
        if type(plain) is tuple and (names := field_names(value)):
            return named_values(names, [self.value(item, depth) for item in plain])
        if type(plain) in (tuple, set, frozenset):
            return type(plain)(self.value(item, depth) for item in plain)
        if plain is not value:
            return self.value(plain, depth)
        kept = {name: self.value(item, depth) for name, item in kept_attributes(value).items()}
        if kind is not Placeholder:
            return _replaced(value, kept)
        shown, reason = value.value_repr and self.text(value.value_repr), self.text(value._reason)
        names = value._names and self._names(value._names)
        return placeholder_with_names(value.type_name, shown, reason, names, kept)

    def _time(self, value: Any) -> Any:
        """Redact a time's zone.

        It has a name, and one of a class that we do not know can hold anything.
        """
        if self.text(str(value)) != str(value):
            return _replaced(value)
        zone, name = value.tzinfo, value.tzname() or ""
        is_known = name_of(type(zone)) in ("datetime.timezone", "zoneinfo.ZoneInfo")
        if zone is None or (is_known and all(self.text(t) == t for t in (name, str(zone)))):
            return value
        offset = value.utcoffset()
        timezone = sys.modules["datetime"].timezone
        fixed = None if offset is None else timezone(offset, self.text(name))
        return value.replace(tzinfo=fixed)

    def _mutable(self, value: object, plain: Any, depth: int) -> Any:
        copy: Any = deque(maxlen=plain.maxlen) if type(plain) is deque else type(plain)()
        copy = Headers() if type(value) is Headers else copy
        self._copies[id(value)] = value, copy
        if type(plain) is not dict:
            copy.extend(self.value(item, depth) for item in plain)
            return copy
        return self._entries(plain, copy, depth)

    def _entries(self, entries: Any, copy: Any, depth: int, names: Container[str] = ()) -> Any:
        """Fill the dict `copy`. Keys that are among `names` stay as they are."""
        for key, item in dict.items(entries):
            new = key if type(key) is str and key in names else self.value(key, depth)
            if or_else(None, hash, new) is None:  # A subclass was hashable, and its base is not.
                new = _replaced(key)
            if new in copy:  # Two keys have become one, and both values must stay.
                new = f"{new} ({len(copy) + 1})" if type(new) is str else (new, len(copy) + 1)
            # The new key may no longer say that this is a secret.
            is_secret = self._masker is not None and self._masker.is_secret(key, item)
            copy[new] = MASK if is_secret else self.value(item, depth)
        return copy


def _replaced(value: object, attributes: dict[str, Any] | None = None) -> Placeholder:
    reason = "redact cannot look into it"
    return placeholder_with_names(name_of(type(value)), None, reason, None, attributes)


def _is_named(value: Any) -> bool:
    """Whether it is a class or function that travels as its name."""
    owner = named_by(value)
    return owner is not None and is_importable(owner, owner.__module__, owner.__qualname__)
