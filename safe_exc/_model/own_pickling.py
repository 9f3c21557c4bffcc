"""Honour the way in which an exception's class asks to be pickled.

A class's reducer is tried here first, on a throwaway instance. It is used only if that instance has
the right class and message. Whatever the class leaves out of its state then stays behind.
"""

import copy
import operator
import pkgutil
import sys
import types
from collections.abc import Collection
from typing import Any

from .._util.attempt import or_else
from .._util.text import is_printable, message_of, same_message
from .classes import is_importable
from .layout import layout_of, members_of
from .metadata import NO_METADATA, metadata_of
from .native import (
    ATOMS,
    cause_of,
    context_of,
    link,
    native_reduce,
    set_traceback,
    suppresses,
    traceback_of,
)
from .record import Recipe, Record, State
from .reducers import library_reducer
from .restore import apply_state, blank, populate
from .state import read_state
from .synthetic import Synthetic, real_class, suppress_finalizer

_NO_STATE: State = None, None, None, None
_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_BUILTIN_METHODS = frozenset(
    getattr(cls, name, None)
    for cls in (BaseException, OSError, ImportError, AttributeError)
    for name in _METHODS
) | {None}


def honour_own_pickling(record: Record) -> None:
    """Change `record`, fresh from `read_state`, to what its class wants to send."""
    cls = real_class(record.cls) if issubclass(record.cls, Synthetic) else record.cls
    if has_own_reducer(cls) and or_else(False, _honour_reducer, record, cls):
        return
    if getattr(cls, "__getstate__", None) not in _BUILTIN_METHODS:
        or_else(None, _honour_getstate, record)
    elif record.attributes and cls.__setstate__ not in _BUILTIN_METHODS:
        record.state = dict(record.attributes), None, None, None


def has_own_reducer(cls: type[BaseException]) -> bool:
    return (
        cls.__reduce__ not in _BUILTIN_METHODS
        or cls.__reduce_ex__ not in _BUILTIN_METHODS
        or library_reducer(cls) is not None
        # Only its constructor can restore what an extension type hides.
        or layout_of(cls).extension
    )


def _defines(cls: type, name: str) -> bool:
    return getattr(cls, name, None) not in _BUILTIN_METHODS


def own_reduction(exc: BaseException) -> Any:
    """What pickle would get from `exc` without us or tblib."""
    cls = real_class(type(exc))
    if (reducer := library_reducer(cls)) is not None:
        return reducer(exc)
    plain = cls.__reduce_ex__ in _BUILTIN_METHODS or issubclass(cls, Synthetic)
    reduction = cls.__reduce__(exc) if plain else cls.__reduce_ex__(exc, 4)
    is_ours = metadata_of(exc) is not NO_METADATA and layout_of(cls).extension
    return _with_native_fields(exc, reduction) if is_ours else reduction


def _with_native_fields(exc: BaseException, reduction: Any) -> Any:
    """An extension type's reducer may give the ``__dict__`` alone, once the instance has one.

    Its ``__setstate__`` is still the only way to fill its read-only fields, so give it those too.
    """
    setter = type(exc).__setstate__
    is_native = type(setter) is types.MethodDescriptorType and setter not in _BUILTIN_METHODS
    if not is_native or not _sends_whole_dict(exc, reduction):
        return reduction
    fields = (read_state(exc).fields or {}).items()
    native = {name: value for name, value in fields if value is not None and type(value) in ATOMS}
    return *reduction[:2], {**reduction[2], **native}


def _sends_whole_dict(exc: BaseException, reduction: Any) -> bool:
    has_state = type(reduction) is tuple and len(reduction) == 3
    return has_state and any(reduction[2] is own for own in native_reduce(exc)[2:])


def split_reduction(reduction: Any) -> tuple[Recipe, State]:
    padded: Any = (*reduction, *_NO_STATE[len(reduction) - 2 :])
    func, args, state, items, pairs, setter = padded
    if not callable(func) or not isinstance(args, tuple):
        raise TypeError("__reduce__ must return a callable and a tuple of arguments")
    return (func, tuple(args)), (state, items and list(items), pairs and list(pairs), setter)


def _honour_reducer(record: Record, cls: type[BaseException]) -> bool:
    """False if the reducer gives another class or another message."""
    exc = record.source
    reduction = own_reduction(exc)
    if isinstance(reduction, str):
        recipe: Recipe = pkgutil.resolve_name, (f"{exc.__module__}:{reduction}",)
        return _mark_singleton(record, recipe, is_importable(exc, exc.__module__, reduction))
    layout = layout_of(cls)
    recipe, state = split_reduction(
        _with_native_fields(exc, reduction) if layout.extension else reduction
    )
    func, args = recipe
    probe = func(*args)
    if probe is exc or (sys.getrefcount(probe) > 2 and func(*args) is probe):
        leads_back = or_else(None, lambda: func(*copy.deepcopy(args))) is exc
        return type(probe) is cls and _mark_singleton(record, recipe, leads_back)
    try:
        if type(probe) is not cls and type(probe) is not record.cls:
            return False
        chosen = len(reduction) > 2 and not all(map(operator.is_, state, _NO_STATE))
        if not chosen and _defines(cls, "__getstate__"):
            chosen, state = True, (exc.__getstate__(), None, None, None)
        if chosen:
            apply_state(probe, state)
        faithful = _shows_the_same(probe, record)
        if not faithful and not layout.extension:
            return False
        if chosen and layout.extension and _covers(state[0], record.attributes):
            record.state = state  # The class hides nothing, though it may restore only a part.
        elif chosen:
            _keep_only_chosen(record, read_state(probe), args, state)
        record.recipe = recipe
        if not faithful:
            record.lost += ("state",)
        return True
    finally:
        suppress_finalizer(probe)


def _covers(state: object, attributes: dict[str, Any] | None) -> bool:
    return isinstance(state, dict) and state.keys() >= (attributes or {}).keys()


def _mark_singleton(record: Record, recipe: Recipe, leads_back: bool) -> bool:
    """A reference that leads nowhere, even in this process, travels as a copy."""
    record.singleton = True
    record.recipe = recipe if leads_back else None
    return True


def _honour_getstate(record: Record) -> None:
    exc, cls = record.source, record.cls
    state = exc.__getstate__(), None, None, None
    slots = layout_of(cls).slots
    builtin = {name: value for name, value in (record.fields or {}).items() if name not in slots}
    probe = blank(cls, record.group, members_of(exc))
    populate(probe, Record(cls, record.args, builtin, group=record.group, state=state))
    if not _shows_the_same(probe, record):
        record.lost += ("state",)
    _keep_only_chosen(record, read_state(probe), (), state)
    suppress_finalizer(probe)


def _shows_the_same(probe: BaseException, record: Record) -> bool:
    exc, cls = record.source, record.cls
    if layout_of(cls).builtin_str and not record.fields and _same_items(probe.args, record.args):
        return is_printable(probe) or not is_printable(exc)  # And no value's repr was taken.
    # A message can quote the cause.
    link(probe, cause_of(exc), context_of(exc), suppresses(exc))
    set_traceback(probe, traceback_of(exc))
    try:
        printable = is_printable(probe) or not is_printable(exc)
        return printable and same_message(message_of(probe), message_of(exc))
    finally:
        link(probe, None, None, False)
        set_traceback(probe, None)


def _same_items(ones: Collection[Any], others: Collection[Any]) -> bool:
    """Runs no ``__eq__`` of the user's."""
    return len(ones) == len(others) and all(map(_is_same, ones, others))


def _is_same(one: object, other: object) -> bool:
    return one is other or (type(one) is type(other) and type(one) in ATOMS and one == other)


def _keep_only_chosen(record: Record, probe: Record, args: tuple[Any, ...], state: State) -> None:
    """Cut `record` down to what the class sends itself.

    What is left serves a stand-in and JSON, neither of which can run the class's code.
    """
    offered = [*args, state[0]]
    for holder in state[0] if isinstance(state[0], tuple) else (state[0],):
        offered.append(holder)
        if isinstance(holder, (dict, list)):
            offered += holder.values() if isinstance(holder, dict) else holder
    sent = set(map(id, offered))

    def chosen(values: dict[str, Any] | None) -> dict[str, Any]:
        items = (values or {}).items()
        return {k: v for k, v in items if record.group or type(v) in ATOMS or id(v) in sent}

    slots = layout_of(record.cls).slots
    fields = {k: v for k, v in (record.fields or {}).items() if k not in slots}
    fields.update((k, v) for k, v in chosen(probe.fields).items() if k in slots)
    notes = (record.attributes or {}).get("__notes__")
    record.attributes = chosen(probe.attributes)
    if notes is not None:
        record.attributes["__notes__"] = notes
    record.fields, record.state = fields, state
    if record.group is None and not sent.union(map(id, probe.args)) >= set(map(id, record.args)):
        record.args = probe.args


def pickles_faithfully(record: Record) -> bool:
    """Whether the class's own pickling gives back all that `record` holds."""
    if record.singleton:
        return record.recipe is not None
    if record.lost or (record.recipe is None and _defines(record.cls, "__getstate__")):
        return False
    if record.recipe is not None and record.state is not None:
        return True  # `_honour_reducer` has tried it.
    (func, args), state = split_reduction(own_reduction(record.source))
    probe = func(*args)
    try:
        if state[0] is not None:
            probe.__setstate__(state[0])
        again = read_state(probe)
    finally:
        suppress_finalizer(probe)
    return again.cls is record.cls and all(
        (getattr(again, name) or None) == (getattr(record, name) or None)
        for name in ("args", "fields", "attributes", "group")
    )
