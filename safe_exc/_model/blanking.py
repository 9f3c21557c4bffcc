"""Tell what a reducer has blanked, by comparing an exception with the probe that it rebuilds.

A reducer such as ``return LoginError, (self.user, "***")`` keeps a password out of every pickle, so
the record must not bring it back. But most reducers hide nothing, and only miss what happened after
the constructor ran. We still send that.
"""

import functools
import inspect
from collections.abc import Collection, Iterable
from typing import Any

from .._util.attempt import or_else
from .._util.secrets import Masker
from .._util.text import message_of, repr_of
from .held import parts_of
from .layout import MAX_CLASSES, layout_of, members_of
from .native import ATOMS, class_attribute, set_args
from .record import Recipe, Record, State
from .state import read_state

# A shorter text turns up inside others by chance.
MIN_QUOTE = 4
MAX_PARTS = 1000
MAX_DEPTH = 3


def has_same_items(ones: Collection[Any], others: Collection[Any], depth: int = MAX_DEPTH) -> bool:
    """Runs no ``__eq__`` of the user's."""
    if len(ones) != len(others):
        return False
    for one, other in zip(ones, others, strict=False):
        if one is not other and not _is_same(one, other, depth):
            return False
    return True


def _is_same(one: Any, other: Any, depth: int = MAX_DEPTH) -> bool:
    kind = type(one)
    if one is other or kind is not type(other):
        return one is other
    if kind is dict and depth:
        return has_same_items(one.items(), other.items(), depth)
    if kind in (list, tuple) and depth:
        return has_same_items(one, other, depth - 1)
    return kind in ATOMS and bool(one == other)


def _shows(rebuilt: Any, value: Any) -> bool:
    """A constructor that formats its argument twice makes a longer text, and hides nothing."""
    if type(value) is str and type(rebuilt) is str:
        return value in rebuilt
    return _is_same(value, rebuilt)


def _named(record: Record) -> dict[str, Any]:
    attributes = record.attributes or {}
    return {**record.fields, **attributes} if record.fields else attributes


def name_resources_again(record: Record, probe: Record) -> bool:
    """Give `probe` each text in the args that differs only in naming a resource. True if any does.

    A reducer passes None for a connection, a pool or a file because that cannot travel, and not to
    hide where it leads. The resource stays behind, but "None: timed out" would help nobody.
    """
    rebuilt = _named(probe)
    names = [
        name
        for key, value in _named(record).items()
        if key in rebuilt and rebuilt[key] is None and class_attribute(type(value), "close")
        for name in (repr_of(value), message_of(value))
        if name and Masker().in_repr(name) == name
    ]
    if not names or len(record.args) != len(probe.args):
        return False

    def chosen(own: Any, other: Any) -> Any:
        if type(own) is not str or type(other) is not str:
            return other
        unnamed = functools.reduce(lambda text, name: text.replace(name, "None"), names, own)
        return own if unnamed == other else other

    args = tuple(map(chosen, record.args, probe.args))
    if has_same_items(args, probe.args):
        return False
    probe.args = args
    set_args(probe.source, args)
    return True


def keep_blanks(record: Record, probe: Record, recipe: Recipe, *, is_faithful: bool) -> bool:
    """Give `record` the probe's values where the reducer has blanked its own. True if it has.

    `is_faithful` says that the two have the same class and message.
    """
    own, rebuilt = _named(record), _named(probe)
    changed = {
        name: value
        for name, value in rebuilt.items()
        if own.get(name, value) is not value and not _shows(value, own[name])
    }
    hidden_args = _hidden_args(record.args, probe.args, recipe[1])
    is_other_group = record.group is not None and not _is_same_group(record, probe)
    if is_faithful and not (changed or hidden_args or is_other_group) and len(own) <= len(rebuilt):
        return False  # The usual case.
    parameters = or_else(None, _parameters, record.cls)
    if not is_other_group and _passes_everything(record, recipe, parameters, changed.values()):
        return False

    def is_parameter(name: str) -> bool:
        return str(name).lstrip("_") in (parameters or ())

    for name in [name for name in changed if type(own[name]) in (int, float, bool)]:
        if not is_parameter(name) and id(changed[name]) not in map(id, recipe[1]):
            del changed[name]  # A count or a flag, which the constructor only starts off.
    before = record.values()
    old = [*hidden_args, *(own[name] for name in changed)]
    quotes = _Quotes(old, [*probe.args, *rebuilt.values()])
    added = layout_of(record.cls).added

    def stays(name: str, value: object) -> bool:
        """For a value that the probe lacks: whether the reducer just never saw it."""
        is_in_message = not is_faithful and name in (record.fields or ()) and name not in added
        return not (is_parameter(name) or is_in_message or quotes.are_in(value))

    def kept(values: dict[str, Any] | None) -> dict[str, Any]:
        items = (values or {}).items()
        return {k: changed.get(k, v) for k, v in items if k in rebuilt or stays(k, v)}

    record.fields, record.attributes = kept(record.fields), kept(record.attributes)
    if hidden_args or is_other_group:
        record.args, record.group = probe.args, probe.group
    return is_other_group or list(map(id, before)) != list(map(id, record.values()))


def _hidden_args(args: Any, rebuilt: Any, given: Any) -> list[Any]:
    if has_same_items(args, rebuilt):
        return []
    if len(args) == len(rebuilt):
        return [arg for arg, other in zip(args, rebuilt, strict=True) if not _shows(other, arg)]
    sent = set(map(id, (*rebuilt, *given)))
    return [arg for arg in args if id(arg) not in sent]


def _is_same_group(record: Record, probe: Record) -> bool:
    if record.group is None or probe.group is None or record.group[0] != probe.group[0]:
        return False
    return has_same_items(members_of(record.source), members_of(probe.source))


@functools.lru_cache(maxsize=MAX_CLASSES)
def _parameters(cls: type) -> list[str]:
    return list(inspect.signature(cls).parameters)


def _passes_everything(
    record: Record, recipe: Recipe, parameters: list[str] | None, changed: Iterable[Any]
) -> bool:
    """Whether the reducer gives the constructor all that it takes, and only the exception's own.

    Then it hides nothing, and whatever differs has changed since the constructor ran.
    """
    (func, given), own = recipe, record.values()
    if func is not record.cls or parameters is None or len(parameters) != len(given):
        return False
    are_own = all(any(_is_same(arg, value) for value in own) for arg in given)
    return are_own and set(map(id, given)).isdisjoint(map(id, changed))


class _Quotes:
    """Finds blanked text in a value that the reducer never saw, such as a URL that holds it."""

    def __init__(self, old: list[Any], new: list[Any]) -> None:
        self._new = _texts_in(new)
        self._old = [text for text in _texts_in(old) if not self._is_sent(text)]

    def _is_sent(self, text: str) -> bool:
        return any(text in other for other in self._new)

    def are_in(self, value: object) -> bool:
        return bool(self._old) and any(
            old in text or (text in old and not self._is_sent(text))
            for text in _texts_in(value)
            for old in self._old
        )


def _texts_in(value: object) -> list[str]:
    parts = parts_of(value, MAX_PARTS)
    texts = (part.decode("latin-1") if type(part) is bytes else part for part in parts)
    return [text for text in texts if type(text) is str and len(text) >= MIN_QUOTE]


def take_place_of(
    record: Record, probe: object, recipe: Recipe | None, state: State | None
) -> None:
    """The reducer sends something else altogether, so nothing of the exception's own stays."""
    record.lost = ()
    if isinstance(probe, BaseException):
        other = read_state(probe)
        record.cls, record.args, record.group = other.cls, other.args, other.group
        record.fields, record.attributes = other.fields, other.attributes
        record.recipe, record.state = recipe, state
    else:  # A failure has to arrive as an exception.
        record.args, record.fields, record.attributes = (probe,), None, None
        record.recipe = record.state = None
        if record.group is not None:
            record.cls = Exception if issubclass(record.cls, Exception) else BaseException
            record.group = None
