"""Read one exception's own state, without its class's help."""

import itertools
import types
from collections.abc import Sequence
from typing import Any

from .._util.attempt import or_else
from .._util.log import log_ignored
from .._util.text import message_of
from .layout import BACKPORT_PRIVATE, Layout, layout_of, members_of
from .metadata import Metadata
from .native import ATOMS, native_reduce
from .record import Record

_OS_ERROR_FIELDS = ("errno", "strerror", "filename", "filename2")


def read_state(exc: BaseException) -> Record:
    """A record with no links and no frames. It shares its values with `exc`."""
    native = native_reduce(exc)
    record = Record(native[0], native[1])
    record.source = exc
    if len(native) > 2:
        attributes = native[2]
        record.attributes = dict.copy(attributes) or None
        if type(attributes) is Metadata:
            record.lost, record.message = attributes.lost, attributes.message
            record.recipe, record.state = attributes.kept
            record.origin = attributes.origin
    layout = layout_of(native[0])
    if layout.fields:
        record.fields = _read_fields(exc, layout) or None
    if layout.group is not None:
        _read_group(exc, record, layout)
    return record


def _read_fields(exc: BaseException, layout: Layout) -> dict[str, Any]:
    fields = {}
    for name, descriptor in layout.fields.items():
        try:
            value = descriptor.__get__(exc)
            # A property that gives a new object each time holds no state of its own.
            computed = type(descriptor) is types.GetSetDescriptorType and type(value) not in ATOMS
            if computed and descriptor.__get__(exc) is not value:
                continue
        except AttributeError:  # Never set.
            continue
        except Exception as error:
            log_ignored(error)
            continue
        if value is not None or name in layout.added:
            fields[name] = value
    if issubclass(type(exc), OSError):
        fields.update(dict.fromkeys(_set_to_none(exc, fields)))
    return fields


def _set_to_none(exc: Any, fields: dict[str, Any]) -> Sequence[str]:
    """An ``OSError`` field reads None whether it is unset or None, but prints differently.

    ``OSError(None, None)`` prints "[Errno None] None". To learn which fields were set, we set each
    combination on a sample, until it prints the same.
    """
    args = native_reduce(exc)[1]
    shown = [name for name in _OS_ERROR_FIELDS if name in fields]
    if not ATOMS.issuperset(map(type, (*args, *map(fields.get, shown)))):
        return ()
    if not shown and len(args) < 2:
        return ()
    text = or_else("", OSError.__str__, exc)
    if "None" not in text:
        return ()
    unset = [name for name in _OS_ERROR_FIELDS if name not in shown]
    for count in range(len(unset) + 1):
        for names in itertools.combinations(unset, count):
            sample = OSError()
            sample.args = args
            for name in (*shown, *names):
                setattr(sample, name, fields.get(name))
            if message_of(sample) == text:
                return names
    return ()


def _read_group(exc: BaseException, record: Record, layout: Layout) -> None:
    members, slot = members_of(exc), None
    for position, arg in enumerate(record.args):
        if type(arg) in (list, tuple) and list(map(id, arg)) == list(map(id, members)):
            slot = position
            record.args = (*record.args[:slot], type(arg)(), *record.args[slot + 1 :])
            break
    record.group = str.__str__(or_else("", lambda: "" + layout.group.message.__get__(exc))), slot
    if record.attributes and layout.group.__module__ != "builtins":
        for name in BACKPORT_PRIVATE:
            record.attributes.pop(name, None)


def args_with_members(record: Record, members: Sequence[object]) -> tuple[Any, ...]:
    """Put a group's members back where `read_state` took them out."""
    args, slot = record.args, record.group and record.group[1]
    if slot is None:
        return args
    return (*args[:slot], type(args[slot])(members), *args[slot + 1 :])


def constructor_args(record: Record, members: Sequence[object] | None) -> tuple[Any, ...]:
    """What plain pickle would call the class with, if the class has no reducer of its own."""
    args = record.args if members is None else args_with_members(record, members)
    fields = record.fields
    if fields and "filename" in fields and len(args) == 2 and issubclass(record.cls, OSError):
        second = (None, fields["filename2"]) if "filename2" in fields else ()
        args = (*args, fields["filename"], *second)
    return args
