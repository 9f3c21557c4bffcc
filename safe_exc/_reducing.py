"""Take one exception apart, honouring the way that its class asks to be pickled."""

from __future__ import annotations

import sys

from ._attempt import attempt, is_printable, message_of, or_else
from ._classes import Made, disarm
from ._graph import cause_of, context_of, link, set_traceback, suppresses, traceback_of
from ._layout import layout_of, members_of
from ._meta import attach_meta
from ._parts import ATOMS, Parts, apply_state, blank, read_parts
from ._registry import library_reducer
from ._state import fill, same_message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._parts import Recipe, State

_PLAIN_REDUCE_EX = (object.__reduce_ex__, Made.__reduce_ex__)
_BUILTIN_METHODS = frozenset(
    getattr(cls, name, None)
    for cls in (BaseException, OSError, ImportError, AttributeError)
    for name in ("__reduce__", "__getstate__", "__setstate__")
) | {None}


class Singleton(Parts):
    """An exception whose reducer finds an existing object. It is neither copied nor changed."""

    __slots__ = ("reduction",)
    reduction: Any

    def as_copy(self) -> Parts:
        values = self.args, self.fields, self.attributes
        return Parts(self.cls, self.group, None, *values, lost=("identity",))


def take_apart(exc: BaseException) -> Parts:
    parts = read_parts(exc)
    cls = parts.cls
    if is_customised(cls):
        if has_own_reducer(cls):
            honoured = attempt(_honour_reducer, exc, parts)
            if isinstance(honoured, Parts):
                return honoured
        or_else(None, _honour_state_methods, exc, parts)
    return parts


def is_customised(cls: type[BaseException]) -> bool:
    return not layout_of(cls).made and (
        has_own_reducer(cls) or _defines(cls, "__getstate__") or _defines(cls, "__setstate__")
    )


def has_own_reducer(cls: type[BaseException]) -> bool:
    return (
        cls.__reduce_ex__ not in _PLAIN_REDUCE_EX
        or _defines(cls, "__reduce__")
        or library_reducer(cls) is not None
        # Only its constructor can restore what an extension type hides.
        or layout_of(cls).extension
    )


def _defines(cls: type, name: str) -> bool:
    return getattr(cls, name, None) not in _BUILTIN_METHODS


def own_reduction(exc: BaseException) -> Any:
    """What pickle would get from `exc` without us."""
    cls = type(exc)
    if (reducer := library_reducer(cls)) is not None:
        return reducer(exc)
    return cls.__reduce__(exc) if cls.__reduce_ex__ in _PLAIN_REDUCE_EX else exc.__reduce_ex__(4)


def split_reduction(reduction: Any) -> tuple[Recipe, State]:
    func, args, state, items, pairs, setter = list(reduction) + [None] * (6 - len(reduction))
    if not callable(func) or not isinstance(args, tuple):
        raise TypeError("__reduce__ must return a callable and a tuple of arguments")
    return (func, tuple(args)), (state, items and list(items), pairs and list(pairs), setter)


def _honour_reducer(exc: BaseException, parts: Parts) -> Parts | None:
    """Try the reducer here. None means that it gives another class or another message."""
    reduction = own_reduction(exc)
    if isinstance(reduction, str):
        return _singleton(parts, reduction)
    recipe, state = split_reduction(reduction)
    probe = recipe[0](*recipe[1])
    if probe is exc or (sys.getrefcount(probe) > 2 and recipe[0](*recipe[1]) is probe):
        return _singleton(parts, reduction) if type(probe) is parts.cls else None
    try:
        if type(probe) is not parts.cls:
            return None
        chosen = any(part is not None for part in state)
        if not chosen and _defines(parts.cls, "__getstate__"):
            chosen, state = True, _chosen_state(exc)
        apply_state(probe, state)
        faithful = _shows_the_same(probe, exc)
        if not faithful and not layout_of(parts.cls).extension:
            return None
        if chosen:
            _keep_only_chosen(parts, read_parts(probe), recipe[1], state)
        # A group is made from the copies of its members, never from the originals.
        parts.recipe = recipe if parts.group is None else None
        if not faithful:
            parts.lost += ("state",)
        return parts
    finally:
        disarm(probe)


def _chosen_state(exc: Any) -> State:
    return exc.__getstate__(), None, None, None


def _singleton(parts: Parts, reduction: object) -> Singleton:
    singleton = Singleton(parts.cls, parts.group, None, parts.args, parts.fields, parts.attributes)
    singleton.reduction = reduction
    return singleton


def _honour_state_methods(exc: BaseException, parts: Parts) -> None:
    if not _defines(parts.cls, "__getstate__"):
        if parts.attributes and _defines(parts.cls, "__setstate__"):
            parts.state = dict(parts.attributes), None, None, None
        return
    state = _chosen_state(exc)
    probe = blank(parts.cls, parts.group, members_of(exc))
    slots = layout_of(parts.cls).slots
    builtin = {name: value for name, value in (parts.fields or {}).items() if name not in slots}
    fill(
        probe,
        attach_meta(probe),
        Parts(parts.cls, parts.group, None, parts.args, builtin, None, state),
    )
    if not _shows_the_same(probe, exc):
        parts.lost += ("state",)
    _keep_only_chosen(parts, read_parts(probe), (), state)
    disarm(probe)


def _shows_the_same(probe: BaseException, exc: BaseException) -> bool:
    # A message can quote the cause.
    link(probe, cause_of(exc), context_of(exc), suppresses(exc))
    set_traceback(probe, traceback_of(exc))
    try:
        printable = is_printable(probe) or not is_printable(exc)
        return printable and same_message(message_of(probe), message_of(exc))
    finally:
        link(probe, None, None, False)
        set_traceback(probe, None)


def _keep_only_chosen(parts: Parts, probe: Parts, args: tuple[Any, ...], state: State) -> None:
    """Cut `parts` down to what the class sends itself.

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
        return {k: v for k, v in items if parts.group or type(v) in ATOMS or id(v) in sent}

    slots = layout_of(parts.cls).slots
    fields = {k: v for k, v in (parts.fields or {}).items() if k not in slots}
    fields.update((k, v) for k, v in chosen(probe.fields).items() if k in slots)
    notes = (parts.attributes or {}).get("__notes__")
    parts.attributes = chosen(probe.attributes)
    if notes is not None:
        parts.attributes["__notes__"] = notes
    parts.fields, parts.state = fields, state
    if parts.group is None and not sent.union(map(id, probe.args)).issuperset(map(id, parts.args)):
        parts.args = probe.args


def pickles_faithfully(exc: BaseException, parts: Parts) -> bool:
    """Whether the class's own pickling gives back all of `parts`."""
    if parts.state is not None and parts.recipe is None:
        return not _defines(parts.cls, "__getstate__") and _rebuilds(exc, parts)
    return not parts.lost and (parts.state is not None or _rebuilds(exc, parts))


def _rebuilds(exc: BaseException, parts: Parts) -> bool:
    (func, args), state = split_reduction(own_reduction(exc))
    probe = func(*args)
    try:
        if state[0] is not None:
            probe.__setstate__(state[0])
        again = read_parts(probe)
    finally:
        disarm(probe)
    return again.cls is parts.cls and (
        again.args,
        again.fields,
        again.attributes or None,
        again.group,
    ) == (parts.args, parts.fields, parts.attributes or None, parts.group)
