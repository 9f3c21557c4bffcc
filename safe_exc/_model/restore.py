"""Build live exceptions from records.

An instance comes from the native ``__new__``, and its state goes in through descriptors, so no
``__init__`` or ``__setattr__`` can refuse it. Allocating and populating are separate steps, because
a value may point back at the exception that holds it.
"""

import copy
from collections.abc import Callable, Container, Iterable, Sequence
from types import FunctionType
from typing import Any

from .._traceback.stack import Stack
from .._util import upcalls
from .._util.attempt import log_ignored, or_else
from .._util.text import message_of
from .classes import is_importable
from .layout import (
    Layout,
    args_with_members,
    constructor_args,
    group_class,
    layout_of,
    members_of,
    read_state,
)
from .metadata import NO_METADATA, Metadata, attach_metadata, metadata_of
from .native import link, set_args, set_traceback
from .placeholder import REAL_PATHS, Placeholder, as_with_real_paths, for_subject
from .record import Group, Record, State
from .synthetic import (
    Synthetic,
    change_class,
    frozen_class,
    misbehaves,
    stand_in,
    suppress_finalizer,
)

# Builtin fields that only some versions and platforms have.
_NOT_EVERYWHERE = ("name_from", "_metadata")


def restore_graph(
    records: Sequence[Record],
    order: Iterable[int],
    relink: Callable[[int, Sequence[BaseException]], None],
    unread: Container[str] = (),
) -> list[BaseException]:
    """Build one exception for each record. In `order`, a group comes after its members.

    Once every instance exists, ``relink(index, instances)`` may point a record's values at them.
    Source files named in `unread` are not opened.
    """
    built: list[Any] = [None] * len(records)
    for index in order:
        record = records[index]
        members = [built[member] for member in record.members] if record.members else ()
        built[index] = record.source if record.singleton else allocate(record, members)
    for index, record in enumerate(records):
        if not record.singleton:
            relink(index, built)
            restore(record, (), built[index], records, unread)
            cause = None if record.cause is None else built[record.cause]
            context = None if record.context is None else built[record.context]
            link(built[index], cause, context, record.suppress)
    return built


def restore(
    record: Record,
    members: Sequence[BaseException] = (),
    exc: BaseException | None = None,
    load: object = None,
    unread: Container[str] = (),
) -> BaseException:
    """Build the exception for `record`, with no cause or context yet. Every route ends here.

    `exc` is its instance, if that had to be made earlier. `load` stands for the whole message.
    """
    if record.singleton:
        found = None if exc is not None else or_else(None, _follow_recipe, record)
        if isinstance(found, BaseException):
            return found
        record.recipe, record.lost = None, ("identity",)
        record.cls = or_else(record.cls, _class_of_a_likeness, record.cls)
    is_held = exc is not None
    if exc is None:
        exc = allocate(record, members)
    was_constructed = record.recipe is not None or (is_held and metadata_of(exc).is_constructed)
    _populate(exc, record, load, unread)
    if was_constructed:
        metadata_of(exc).is_constructed = True
    # Freeze in place if we can, since a value may already hold this very instance.
    if record.lost and record.freeze is None and misbehaves(exc, record):
        if change_class(exc, or_else(None, frozen_class, type(exc))):
            _keep_for_synthetic(metadata_of(exc), record)
        elif not is_held:  # An instance of a builtin class must be built again.
            cls = or_else(None, frozen_class, type(exc))
            frozen = None if cls is None else or_else(None, blank, cls, record.group, members)
            if frozen is not None:
                _populate(exc := frozen, record, load, unread)
    return exc


def _class_of_a_likeness(cls: type[BaseException]) -> type[BaseException]:
    """Choose the class for a missing singleton: a stand-in, if its module is missing too."""
    layout = layout_of(cls)
    if layout.synthetic or is_importable(cls, *layout.bare_name):
        return cls
    return stand_in(layout.name, [cls], is_error=issubclass(cls, Exception))


def link_restored(exc: object, cause: object, context: object, suppress: bool) -> None:
    """Link what `restore` built. A singleton stays as it is, and so does what is missing."""
    if isinstance(exc, BaseException) and metadata_of(exc) is not NO_METADATA:
        link(
            exc,
            cause if isinstance(cause, BaseException) else None,
            context if isinstance(context, BaseException) else None,
            suppress,
        )


def _follow_recipe(record: Record) -> object:
    assert record.recipe is not None
    return record.recipe[0](*record.recipe[1])


def allocate(record: Record, members: Sequence[BaseException]) -> BaseException:
    """Make an instance for `restore` to fill: of the record's class if we can, or a stand-in."""
    cls = record.cls
    frozen = or_else(None, frozen_class, cls) if record.freeze else cls
    # A group is made from the copies of its members, and its recipe may hold other objects.
    if record.recipe is not None and record.group is None and not layout_of(cls).synthetic:
        built = or_else(None, _follow_recipe, record)
        if type(built) is cls and (frozen is cls or change_class(built, frozen)):
            return built
    try:
        return blank(frozen, record.group, members)  # type: ignore[arg-type]
    except Exception as error:
        log_ignored(error)
    # A final class, an extension type that needs arguments, or a false group.
    return _allocate_stand_in(record, members)


def blank(
    cls: type[BaseException], group: Group | None, members: Sequence[BaseException]
) -> BaseException:
    """Return an instance that none of the class's Python code has seen."""
    layout = layout_of(cls)
    if group is None:
        return layout.new(cls, *layout.empty_arguments)
    if layout.group is None:
        raise TypeError(f"{cls.__name__} is not an exception group")
    return layout.new(cls, group[0], list(members))


def _allocate_stand_in(record: Record, members: Sequence[BaseException]) -> BaseException:
    layout = layout_of(record.cls)
    is_error = issubclass(record.cls, Exception) and all(isinstance(m, Exception) for m in members)

    def inheriting(bases: Iterable[type]) -> BaseException:
        return blank(stand_in(layout.name, bases, is_error=is_error), record.group, members)

    def can_be_made(base: type) -> bool:
        sample = or_else(None, blank, base, record.group, members)
        suppress_finalizer(sample)
        return sample is not None

    real = [base for base in record.cls.__mro__ if not issubclass(base, Synthetic)]
    ancestors = (b for b in real if b is not record.cls and issubclass(b, BaseException))
    exc = or_else(None, inheriting, real) if layout.extension else None
    if exc is None:
        exc = or_else(None, inheriting, filter(can_be_made, ancestors))
    if exc is None:
        exc = inheriting([] if record.group is None else [group_class("BaseExceptionGroup")])
    return exc


def _populate(exc: BaseException, record: Record, load: object, unread: Container[str]) -> None:
    """Give `exc` the record's state, frames and origin."""
    layout = layout_of(type(exc))
    metadata = attach_metadata(exc)
    args = record.args if record.group is None else args_with_members(record, members_of(exc))
    set_args(exc, args)
    if record.state is not None:
        or_else(None, apply_state, exc, record.state)  # If it fails, the attributes below remain.
        set_args(exc, args)  # Again, since ``__setstate__`` may have changed them.
    if record.fields:
        for name, value in record.fields.items():
            if name in layout.fields:
                _set_field(exc, layout, name, value, record)
            elif name not in _NOT_EVERYWHERE:
                metadata[name] = value
        if "winerror" in record.fields and "winerror" not in layout.fields:
            or_else(None, _keep_windows_message, exc, record)
    if record.subject is not None and "obj" in layout.fields:
        _set_field(exc, layout, "obj", for_subject(*record.subject), record)
    if record.attributes:
        if not layout.added and (not metadata or _all_arrived(record.attributes, record)):
            metadata.update(record.attributes)
        else:
            _merge_attributes(exc, layout, metadata, record)
    if record.lost:
        metadata.lost = record.lost
        if REAL_PATHS in record.lost and record.message is None:
            record.message = as_with_real_paths(message_of(exc))
    if layout.synthetic:
        _keep_for_synthetic(metadata, record)
    elif layout.extension:  # Our ``__dict__`` can upset its reducer, so pickle must ask us first.
        upcalls.built_extension(exc)
    metadata.origin, frames = record.origin, record.frames
    if isinstance(frames, Stack):
        metadata.frames = frames = frames.to_traceback(load, unread)
    set_traceback(exc, frames)


def _keep_windows_message(exc: Any, record: Record) -> None:
    """Have `restore` freeze the message, since only on Windows does ``winerror`` print."""
    record.lost = tuple(dict.fromkeys((*record.lost, "winerror")))
    if record.message is None and type(exc).__str__ is vars(OSError)["__str__"]:
        here, there = f"[Errno {exc.errno}]", f"[WinError {exc.winerror}]"
        record.message = (message := message_of(exc)) and message.replace(here, there, 1)


def _keep_for_synthetic(metadata: Metadata, record: Record) -> None:
    metadata.message, metadata.kept = record.message, (record.recipe, record.state)


def _merge_attributes(
    exc: BaseException, layout: Layout, metadata: Metadata, record: Record
) -> None:
    """Add the attributes, where the class's reducer has made some, or it now has slots for some."""
    for name, value in (record.attributes or {}).items():
        if name in layout.added:
            _set_field(exc, layout, name, value, record)
        elif (
            name not in metadata
            or name == "__notes__"
            or (record.state is None and _arrived(name, value, record))
        ):
            metadata[name] = value


def _set_field(exc: object, layout: Layout, name: str, value: object, record: Record) -> None:
    descriptor = layout.fields[name]
    rebuilt = record.recipe is not None and or_else(None, descriptor.__get__, exc) is not None
    if not rebuilt or _arrived(name, value, record):
        or_else(None, descriptor.__set__, exc, value)  # Extension types have read-only fields.


def _all_arrived(attributes: dict[str, Any], record: Record) -> bool:
    return not (record.state or record.lost or Placeholder in map(type, attributes.values()))


def _arrived(name: str, value: object, record: Record) -> bool:
    """Whether this value arrived whole.

    If not, one that the class's reducer has just made stays.
    """
    return name not in record.lost and type(value) is not Placeholder


def apply_state(obj: Any, state: State) -> None:
    """Do what pickle does with the rest of a reduction, but never call ``__setattr__``."""
    value, items, pairs, setter = state
    for item in items or ():
        obj.append(item)
    for key, item in pairs or ():
        obj[key] = item
    if value is None:
        return
    setter = setter or getattr(type(obj), "__setstate__", None)
    if setter is not None and setter is not BaseException.__setstate__:
        setter(obj, value)
        return
    attributes, slots = value if isinstance(value, tuple) else (value, None)
    for name, item in (attributes or {}).items():
        # Only exceptions send their state through descriptors.
        if setter is None or or_else(False, object.__setattr__, obj, name, item) is not None:
            vars(obj)[name] = item
    for name, item in (slots or {}).items():
        object.__setattr__(obj, name, item)


# WHAT THE CONSTRUCTOR SETS
#
# Give a received exception what its constructor sets here, as the bare pickle does.
#
# The receiver may have a newer version of the class, whose methods read an attribute that the
# sender's version never had.


def add_what_the_constructor_sets(exc: BaseException) -> None:
    """Run the constructor once on a spare instance, and copy over what `exc` lacks."""
    cls = type(exc)
    if type(cls.__init__) is not FunctionType and type(cls.__new__) is not FunctionType:
        return
    layout, metadata = layout_of(cls), metadata_of(exc)
    if metadata is NO_METADATA or metadata.is_constructed or layout.synthetic:
        return
    metadata.is_constructed = True
    record = read_state(exc)
    args = constructor_args(record, members_of(exc) if record.group else None)
    if "policy" in record.lost or Placeholder in map(type, args):
        return  # These are not the arguments that the bare pickle would have given it.
    try:
        built = cls(*map(_unshared, args))
    except (Exception, SystemExit) as error:
        log_ignored(error)
        return  # The bare pickle fails here too.
    if type(built) is cls:
        suppress_finalizer(built)
        made = read_state(built)
        for name, value in (made.attributes or {}).items():
            if name != "__notes__":
                metadata.setdefault(name, value)
        for name in layout.slots.intersection(made.fields or ()).difference(record.fields or ()):
            layout.fields[name].__set__(exc, (made.fields or {})[name])


def _unshared(arg: Any) -> Any:
    """Copy a container, since a constructor may add to it, and has done so once already."""
    return copy.copy(arg) if type(arg) in (list, dict, set) else arg
