"""Put one exception together from its parts."""

from __future__ import annotations

import re

from ._attempt import is_printable, message_of, or_else
from ._classes import Made, change_class, disarm, pinned, stand_in
from ._layout import group_class, layout_of, members_of
from ._meta import attach_meta
from ._parts import apply_state, blank, set_args
from ._placeholder import Placeholder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from ._meta import Meta
    from ._parts import Parts

# Builtin fields that only some versions and platforms have.
_NOT_EVERYWHERE = ("name_from", "_metadata", "winerror")


def put_together(parts: Parts, members: Sequence[BaseException]) -> tuple[BaseException, Meta]:
    exc = shell(parts, members)
    meta = attach_meta(exc)
    fill(exc, meta, parts)
    if parts.lost and needs_pin(exc, parts) and not pin(exc, meta, parts):
        cls = or_else(None, pinned, type(exc))
        twin = None if cls is None else or_else(None, blank, cls, parts.group, members)
        if twin is not None:
            exc, meta = twin, attach_meta(twin)
            fill(exc, meta, parts)
    return exc, meta


def shell(parts: Parts, members: Sequence[BaseException]) -> BaseException:
    """An instance for `fill` to complete: of the class if we can, else of a stand-in."""
    cls = parts.cls
    if parts.recipe is not None and not layout_of(cls).made:
        built = or_else(None, parts.recipe[0], *parts.recipe[1])
        if type(built) is cls:
            return built
    try:
        return blank(cls, parts.group, members)
    except Exception:  # An extension type that needs arguments, or a group that cannot be one.
        return _stand_in_shell(parts, members)


def _stand_in_shell(parts: Parts, members: Sequence[BaseException]) -> BaseException:
    name = layout_of(parts.cls).name
    is_error = issubclass(parts.cls, Exception) and all(isinstance(m, Exception) for m in members)
    if layout_of(parts.cls).extension:
        real = [base for base in parts.cls.__mro__ if not issubclass(base, Made)]
        exc = or_else(None, blank, stand_in(name, real, is_error=is_error), parts.group, members)
        if exc is not None:
            return exc
    usable = []
    for base in parts.cls.__mro__[1:]:
        if issubclass(base, BaseException) and not layout_of(base).made:
            sample = or_else(None, blank, base, parts.group, members)
            if sample is not None:
                disarm(sample)
                usable.append(base)
    exc = or_else(None, blank, stand_in(name, usable, is_error=is_error), parts.group, members)
    if exc is not None:
        return exc
    bases = [] if parts.group is None else [group_class("BaseExceptionGroup")]
    return blank(stand_in(name, bases, is_error=is_error), parts.group, members)


def fill(exc: BaseException, meta: Meta, parts: Parts) -> None:
    layout = layout_of(type(exc))
    args = parts.args
    if parts.group is not None and (slot := parts.group[1]) is not None:
        args = (*args[:slot], type(args[slot])(members_of(exc)), *args[slot + 1 :])
    if parts.state is not None:
        set_args(exc, args)
        or_else(None, apply_state, exc, parts.state)  # If it fails, the attributes below remain.
    set_args(exc, args)
    if parts.fields:
        for name, value in parts.fields.items():
            if name in layout.fields:
                _set_field(exc, layout.fields[name], name, value, parts)
            elif name not in _NOT_EVERYWHERE:
                meta[name] = value
    if parts.attributes:
        if not meta and not layout.slots:
            meta.update(parts.attributes)
        else:
            for name, value in parts.attributes.items():
                if name in layout.slots:
                    _set_field(exc, layout.fields[name], name, value, parts)
                elif name not in meta or _outranks_rebuilt(name, value, parts):
                    meta[name] = value
    if parts.lost:
        meta.lost = parts.lost
    if layout.made:
        meta.message, meta.kept = parts.message, (parts.recipe, parts.state)


def _set_field(
    exc: BaseException, descriptor: object, name: str, value: object, parts: Parts
) -> None:
    read, write = descriptor.__get__, descriptor.__set__  # type: ignore[attr-defined]
    rebuilt = parts.recipe is not None and or_else(None, read, exc) is not None
    if not rebuilt or (name not in parts.lost and type(value) is not Placeholder):
        or_else(None, write, exc, value)  # Extension types have read-only fields.


def _outranks_rebuilt(name: str, value: object, parts: Parts) -> bool:
    """Whether a sent attribute replaces the one that the class's own reducer has just made."""
    if name == "__notes__":
        return True
    return parts.state is None and name not in parts.lost and type(value) is not Placeholder


def needs_pin(exc: BaseException, parts: Parts) -> bool:
    """For an exception that lost a part: whether its own class would now misbehave."""
    if layout_of(type(exc)).made:
        return False
    if hasattr(type(exc), "__del__") or not is_printable(exc):
        return True
    return parts.message is not None and not same_message(message_of(exc), parts.message)


def pin(exc: BaseException, meta: Meta, parts: Parts) -> bool:
    """Pin the message in place. False for a builtin class, which must be built again."""
    cls = or_else(None, pinned, type(exc))
    if cls is None or not change_class(exc, cls):
        return False
    meta.message, meta.kept = parts.message, (parts.recipe, parts.state)
    return True


def same_message(one: str | None, other: str | None) -> bool:
    """An object that arrives at another address has not changed the message."""
    if one is None or other is None or one == other:
        return one == other
    address = re.compile(r" at 0x[0-9a-fA-F]+")
    return address.sub("", one) == address.sub("", other)
