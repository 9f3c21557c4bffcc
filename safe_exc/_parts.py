"""One exception's own state, and how to read and write it without the class's help."""

from __future__ import annotations

import itertools

from ._attempt import message_of, or_else
from ._layout import BACKPORT_PRIVATE, layout_of, members_of
from ._meta import Meta, native_reduce

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ._layout import Layout

    # The message, and which of ``args`` is the sequence of members. That one is left empty.
    Group = tuple[str, int | None]
    # What a class's own reducer calls, and with what.
    Recipe = tuple[Any, tuple[Any, ...]]
    # The rest of a reduction: state, list items, dict items and state setter.
    State = tuple[Any, Any, Any, Any]

ATOMS = frozenset({str, int, float, bool, bytes, complex, type(None)})
set_args = vars(BaseException)["args"].__set__


class Parts:
    """Everything about an exception but its links and its frames."""

    __slots__ = (
        "args",
        "attributes",
        "cls",
        "fields",
        "group",
        "lost",
        "message",
        "recipe",
        "state",
    )

    def __init__(
        self,
        cls: type[BaseException],
        group: Group | None = None,
        recipe: Recipe | None = None,
        args: tuple[Any, ...] = (),
        fields: dict[str, Any] | None = None,
        attributes: dict[str, Any] | None = None,
        state: State | None = None,
        message: str | None = None,
        lost: tuple[str, ...] = (),
    ) -> None:
        self.cls = cls
        self.group = group
        self.recipe = recipe
        self.args = args
        # C-level fields and slots.
        self.fields = fields
        self.attributes = attributes
        # Not None when the class chose what travels.
        self.state = state
        self.message = message
        # Names of the parts that were replaced or left out.
        self.lost = lost


def read_parts(exc: BaseException) -> Parts:
    native: Any = native_reduce(exc)
    layout = layout_of(native[0])
    parts = Parts(native[0], None, None, native[1])
    if len(native) > 2:
        attributes = native[2]
        parts.attributes = dict.copy(attributes) or None
        if type(attributes) is Meta:
            parts.lost, parts.message = attributes.lost, attributes.message
            parts.recipe, parts.state = attributes.kept
    if layout.fields:
        parts.fields = read_fields(exc, layout) or None
    if layout.group is not None:
        _read_group(exc, parts, layout)
    return parts


def read_fields(exc: BaseException, layout: Layout) -> dict[str, Any]:
    fields = {}
    for name, descriptor in layout.fields.items():
        try:
            value = descriptor.__get__(exc)
        except AttributeError:  # Never set.
            continue
        if value is not None or name in layout.slots:
            fields[name] = value
    if issubclass(type(exc), OSError):
        fields.update(dict.fromkeys(_set_to_none(exc, fields)))
    return fields


def _set_to_none(exc: Any, fields: dict[str, Any]) -> Sequence[str]:
    """An ``OSError`` field reads None whether it is unset or None, but prints differently."""
    shown = [name for name in ("errno", "strerror", "filename", "filename2") if name in fields]
    if not ATOMS.issuperset(type(fields[name]) for name in shown):
        return ()
    if not shown and len(native_reduce(exc)[1]) < 2:
        return ()
    text = or_else("", OSError.__str__, exc)
    if "None" not in text:
        return ()
    unset = [name for name in ("errno", "strerror", "filename", "filename2") if name not in shown]
    for count in range(len(unset) + 1):
        for names in itertools.combinations(unset, count):
            sample = OSError()
            sample.args = native_reduce(exc)[1]  # type: ignore[assignment]
            for name in (*shown, *names):
                setattr(sample, name, fields.get(name))
            if message_of(sample) == text:
                return names
    return ()


def _read_group(exc: BaseException, parts: Parts, layout: Layout) -> None:
    members, slot = members_of(exc), None
    for position, arg in enumerate(parts.args):
        if type(arg) in (list, tuple) and list(map(id, arg)) == list(map(id, members)):
            slot = position
            parts.args = (*parts.args[:slot], type(arg)(), *parts.args[slot + 1 :])
            break
    parts.group = str.__str__(or_else("", lambda: "" + layout.group.message.__get__(exc))), slot
    if parts.attributes and layout.group.__module__ != "builtins":
        for name in BACKPORT_PRIVATE:
            parts.attributes.pop(name, None)


def blank(
    cls: type[BaseException], group: Group | None, members: Sequence[BaseException]
) -> BaseException:
    """An instance that none of the class's Python code has seen."""
    layout = layout_of(cls)
    if group is None:
        return layout.new(cls, *layout.empty_arguments)
    if layout.group is None:
        raise TypeError(f"{cls.__name__} is not an exception group")
    return layout.new(cls, group[0], list(members))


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
