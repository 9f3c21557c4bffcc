"""Tell whether a reducer hides something, by comparing an exception with the probe it rebuilds.

A reducer such as ``return LoginError, (self.user, "***")`` keeps a password out of every pickle.
The password may be in any attribute, in any form, so such a reducer is obeyed whole. But most
reducers hide nothing, and only miss what was added after the constructor ran. We still send that.
"""

import functools
import inspect
import types
from collections.abc import Collection
from typing import Any

from .._util.attempt import or_else
from .._util.secrets import Masker
from .._util.text import message_of, repr_of
from .layout import MAX_CLASSES, members_of
from .native import ATOMS, class_attribute, set_args
from .record import Recipe, Record, State
from .state import read_state

# A shorter text turns up inside others by chance.
MIN_QUOTE = 4
MAX_DEPTH = 3
_DATA = ATOMS | {list, tuple, dict}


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


def keep_blanks(record: Record, probe: Record, recipe: Recipe, *, adds_unseen: bool) -> bool:
    """If the reducer hides something, leave `record` only the probe's values, and return True.

    It does if the probe has another value anywhere. It may if the probe lacks one, unless it gave
    the constructor everything. Only then, and with `adds_unseen`, does such a value travel.
    """
    own, rebuilt = _named(record), _named(probe)
    others = {k: v for k, v in rebuilt.items() if k in own and not _shows(v, own[k])}
    is_lacking = any(name not in rebuilt and name != "__notes__" for name in own)
    if (
        _hides_an_arg(record.args, probe.args, recipe[1])
        or (record.group is not None and not _is_same_group(record, probe))
        or not all(_is_fresh(value, own[name]) for name, value in others.items())
        or (is_lacking and not adds_unseen)
        or ((is_lacking or others) and not _passes_everything(record, recipe))
    ):
        notes = {k: v for k, v in (record.attributes or {}).items() if k == "__notes__"}
        record.args, record.group, record.fields = probe.args, probe.group, probe.fields
        record.attributes = {**(probe.attributes or {}), **notes}
        return True
    for values in record.fields or {}, record.attributes or {}:
        values.update({name: value for name, value in others.items() if name in values})
    return False


def _is_fresh(rebuilt: object, value: object) -> bool:
    """Whether the constructor has made another object of the same class, such as a new lock.

    We cannot compare the two, so the new one travels, but it does not count as a difference.
    """
    return type(rebuilt) is type(value) and type(value) not in _DATA


def _hides_an_arg(args: Any, rebuilt: Any, given: Any) -> bool:
    if len(args) == len(rebuilt):
        return not all(map(_shows, rebuilt, args))
    return not set(map(id, args)) <= set(map(id, (*rebuilt, *given)))


def _is_same_group(record: Record, probe: Record) -> bool:
    if record.group is None or probe.group is None or record.group[0] != probe.group[0]:
        return False
    return has_same_items(members_of(record.source), members_of(probe.source))


@functools.lru_cache(maxsize=MAX_CLASSES)
def _parameters(cls: type[BaseException]) -> int:
    """How many parameters the constructor has, without ``*args`` and with ``**kwargs``."""
    if types.FunctionType not in (type(cls.__init__), type(cls.__new__)):
        return 0  # A builtin constructor keeps all that it is given in ``args``.
    parameters = inspect.signature(cls).parameters.values()
    return sum(each.kind is not each.VAR_POSITIONAL for each in parameters)


def _passes_everything(record: Record, recipe: Recipe) -> bool:
    """Whether the reducer gives the constructor all that it takes, and only the exception's own.

    An empty argument counts as left out, since any exception may hold an empty value by chance.
    """
    cls, own = record.cls, record.values()
    func, given = recipe[0], [arg for arg in recipe[1] if arg is not cls]
    count = or_else(None, _parameters, cls)
    if count is None or len(given) < count:
        return False
    if type(func) is types.FunctionType and len(recipe[1]) < func.__code__.co_argcount:
        return False
    return all(not _is_empty(arg) and any(_is_same(arg, value) for value in own) for arg in given)


def _is_empty(value: object) -> bool:
    return type(value) in _DATA and not value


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
