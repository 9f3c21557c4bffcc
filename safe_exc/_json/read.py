"""Build exceptions from data, running no code that the data chooses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._attempt import message_of, or_else
from .._classes import pinned, stand_in
from .._frames import rebuild_traceback
from .._graph import link, post_order, set_traceback
from .._layout import has_builtin_str, layout_of
from .._meta import attach_meta
from .._parts import Parts
from .._state import fill, same_message, shell
from . import limits
from .checks import (
    SURROGATE,
    InvalidError,
    expect,
    index,
    optional,
    optional_text,
    read_text,
    required,
    required_text,
)
from .frames import read_frame, too_costly_to_read
from .trust import Trust, may_set, safe_fields
from .values import ValueReader

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from .._frames import Site
    from .._layout import ClassName


def from_dict(data: object, *, allow: Iterable[type[BaseException]] | None = None) -> BaseException:
    """Return the exception that `to_dict` described, or raise `DecodeError`.

    Safe for data from a sender that you do not trust: it imports nothing and calls no constructor.
    It uses the ``Exception`` subclasses that are already imported, or only the classes in `allow`,
    and makes stand-ins for the rest.
    """
    trust = Trust(allow)
    try:
        return read_document(data, trust.choose)[0]
    except InvalidError as invalid:
        raise invalid.public() from None


class _Record:
    """One entry of ``exceptions``, checked but for its values."""

    def __init__(self, data: Any, count: int) -> None:
        self.data: dict[str, Any] = expect(data, dict)
        self.name = _class_name(data)
        required(data, "message")
        self.message = optional_text(data, "message")
        self.pin = bool(optional(data, "pin_message", bool))
        self.suppress = bool(optional(data, "suppress_context", bool))
        self.cause, self.context = (
            None if data.get(key) is None else index(data[key], count, key)
            for key in ("cause", "context")
        )
        members = optional(data, "members", list) or ()
        self.members = [index(member, count, "members", n) for n, member in enumerate(members)]
        self.group = None
        if self.members:
            self.group = required_text(data, "group_message"), optional(data, "members_arg", int)
        self.frames: list[Any] = required(data, "frames", list)
        # The exceptions in its args and fields, which a message may quote, and in its attributes.
        self.quoted: list[int] = []
        self.held: list[int] = []
        self.origin = None
        if (origin := optional(data, "origin", dict)) is not None:
            self.origin = _within(
                lambda: (required_text(origin, "host"), required(origin, "pid", int)), "origin"
            )

    def links(self) -> list[int]:
        return [i for i in (self.cause, self.context, *self.members) if i is not None]


def _within(read: Callable[[], Any], *place: str | int) -> Any:
    try:
        return read()
    except InvalidError as invalid:
        raise invalid.within(*place) from None


def _class_name(data: dict[str, Any]) -> ClassName:
    module, qualname = required_text(data, "module"), required_text(data, "class")
    name = optional_text(data, "name") or qualname.rpartition(".")[2]
    if "\0" in name or SURROGATE.search(name):
        raise InvalidError("Python does not allow this in the name of a class", "class")
    listed = optional(data, "bases", list) or ()
    if len(listed) > limits.MAX_BASES:
        raise InvalidError(f"there are more than {limits.MAX_BASES} bases", "bases")
    bases = tuple(read_text(base, "bases", n) for n, base in enumerate(listed))
    for n, base in enumerate(bases):
        if ":" not in base:
            raise InvalidError("expected module:class", "bases", n)
    return module, qualname, name, bases


def _read_records(data: Any) -> tuple[list[_Record], list[int]]:
    """The records, and an order in which each follows those that it links to."""
    expect(data, dict)
    if required(data, "format", str) != limits.FORMAT:
        raise InvalidError(f"expected {limits.FORMAT!r}", "format")
    version = required(data, "version", int)
    if version != limits.VERSION:
        shown = version if abs(version) < 10**20 else "given"
        advice = ": it is newer, so upgrade safe_exc here" if version > limits.VERSION else ""
        raise InvalidError(
            f"this release reads version {limits.VERSION}, not version {shown}{advice}", "version"
        )
    listed = required(data, "exceptions", list)
    if not 0 < len(listed) <= limits.MAX_EXCEPTIONS:
        cause = f"expected from 1 to {limits.MAX_EXCEPTIONS:,} exceptions, found {len(listed):,}"
        raise InvalidError(cause, "exceptions")
    records: list[_Record] = []
    frames = 0
    try:
        for entry in listed:
            record = _Record(entry, len(listed))
            frames += len(record.frames)
            if frames > limits.MAX_FRAMES:
                raise InvalidError(
                    f"the document has more than {limits.MAX_FRAMES:,} frames", "frames"
                )
            records.append(record)
    except InvalidError as invalid:
        raise invalid.within("exceptions", len(records)) from None
    order, backward = post_order(range(len(records)), lambda i: records[i].links())
    if backward:
        source, target = backward[0]
        raise InvalidError(f"its link to exception {target} forms a cycle", "exceptions", source)
    members, sizes = [r.members for r in records], [len(r.frames) for r in records]
    if limits.repeats(order, members, sizes) > limits.MAX_REPEATS:
        raise InvalidError("its groups share members too often to be printed", "exceptions")
    return records, order


def _read_sites(record: _Record) -> list[Site]:
    sites: list[Site] = []
    previous = None
    try:
        for frame in record.frames:
            sites.append(sites[-1] if frame is previous and sites else read_frame(frame))
            previous = frame
    except InvalidError as invalid:
        raise invalid.within("frames", len(sites)) from None
    return sites


def _read_parts(record: _Record, cls: type[BaseException], reader: ValueReader) -> Parts:

    def named(key: str) -> dict[str, Any]:
        entries = optional(data, key, dict) or {}
        return {
            expect(name, str, key): _within(lambda v=value: reader.read(v), key, name)  # type: ignore[misc]
            for name, value in entries.items()
        }

    data = record.data
    reader.references = record.quoted = []
    listed = optional(data, "args", list) or ()
    args = tuple(_within(lambda a=arg: reader.read(a), "args", n) for n, arg in enumerate(listed))  # type: ignore[misc]
    fields = named("fields")
    reader.references = record.held = []
    attributes = {k: v for k, v in named("attributes").items() if may_set(cls, k)}
    notes = optional(data, "notes", list)
    if notes is not None:
        attributes["__notes__"] = [read_text(note, "notes", n) for n, note in enumerate(notes)]
    slot = record.group and record.group[1]
    if slot is not None and not (0 <= slot < len(args) and type(args[slot]) in (list, tuple)):
        raise InvalidError("this must be the index of an array or tuple in args", "members_arg")
    fields = fields and safe_fields(cls, fields)
    return Parts(cls, record.group, None, args, fields, attributes, None, record.message)


def read_document(data: Any, choose: Callable[..., type[BaseException]]) -> list[BaseException]:
    records, order = _read_records(data)
    sites = [_within(lambda r=r: _read_sites(r), "exceptions", n) for n, r in enumerate(records)]  # type: ignore[misc]
    classes = [choose(record.name, group=record.group is not None) for record in records]
    # Values can refer to any exception, and a class cannot change once they do. So read them
    # once with dummies in those places, to see which messages need pinning, and again if need be.
    dummies: list[Any] = [None] * len(records)
    reader = ValueReader(dummies)
    read = [
        _within(lambda n=n: _read_parts(records[n], classes[n], reader), "exceptions", n)  # type: ignore[misc]
        for n in range(len(records))
    ]
    too_heavy = _too_heavy(records)
    exceptions = dummies.copy()
    for n in order:
        parts, quoted = read[n], records[n].quoted
        members = [exceptions[member] for member in records[n].members]
        if records[n].pin or n in too_heavy or (not quoted and _changes_message(parts, members)):
            parts.cls = _pinned(parts.cls)
            parts.lost = ("json",)
            if n in too_heavy and parts.message is None:
                parts.message = ""
        exceptions[n] = shell(parts, members)
    reader = ValueReader(exceptions)
    unread = too_costly_to_read(site for listed in sites for site in listed)
    for n, (record, exc) in enumerate(zip(records, exceptions, strict=True)):
        parts = read[n]
        if record.quoted or record.held or type(exc) is not parts.cls:
            parts = _read_parts(record, type(exc), reader)
            parts.lost, parts.message = read[n].lost, read[n].message
        meta = attach_meta(exc)
        fill(exc, meta, parts)
        meta.origin, meta.frames = record.origin, rebuild_traceback(sites[n], unread)
        set_traceback(exc, meta.frames)
        cause, context = (
            None if i is None else exceptions[i] for i in (record.cause, record.context)
        )
        link(exc, cause, context, record.suppress)
    return exceptions


def _pinned(cls: type[BaseException]) -> type[BaseException]:
    """A final class cannot be pinned, and without its constructor has no message to show."""
    return or_else(None, pinned, cls) or stand_in(
        layout_of(cls).name, cls.__mro__[1:], is_error=issubclass(cls, Exception)
    )


def _changes_message(parts: Parts, members: list[BaseException]) -> bool:
    """A class's own ``__str__`` is code, so for those we take the writer's word."""
    if parts.message is None or layout_of(parts.cls).made or not has_builtin_str(parts.cls):
        return False
    sample = shell(parts, members)
    fill(sample, attach_meta(sample), parts)
    return not same_message(message_of(sample), parts.message)


def _too_heavy(records: list[_Record]) -> set[int]:
    """Those whose ``str()`` would cost far more than their message, by quoting other exceptions."""
    quoted = [record.quoted for record in records]
    quoting = [n for n, targets in enumerate(quoted) if targets]
    order, _ = post_order(quoting, lambda n: (*quoted[n], *records[n].members))
    weights: dict[int, float] = {}
    heavy = set()
    for n in order:
        inner = sum(weights.get(i, float("inf")) for i in (*quoted[n], *records[n].members))
        data = records[n].data
        weights[n] = min(inner, 1e18) + len(
            or_else("", ascii, (data.get("args"), data.get("fields")))
        )
        if quoted[n] and inner > 1000 + 10 * len(records[n].message or ""):
            heavy.add(n)
    return heavy
