"""Build exceptions from data, running no code that the data chooses."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._model.layout import ClassName, layout_of
from .._model.placeholder import FOREIGN_PATH, holds_foreign_path
from .._model.record import Record, Sender
from .._model.restore import restore, restore_graph
from .._model.synthetic import shows
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .._util.attempt import or_else
from .._util.containers import post_order
from .._util.cpython import IS_WINDOWS
from .checks import (
    FORMAT,
    MAX_BASES,
    MAX_EXCEPTIONS,
    MAX_FRAMES,
    MAX_REPEATS,
    SURROGATE,
    VERSION,
    InvalidError,
    expect,
    index,
    optional,
    optional_text,
    read_text,
    repeats,
    required,
    required_text,
)
from .frames import FrameReader, too_costly_to_read
from .trust import Trust, may_set, safe_fields
from .value_reader import ValueReader


def from_dict(data: object, *, allow: Iterable[type[BaseException]] | None = None) -> BaseException:
    """Return the exception that `to_dict` described, or raise `DecodeError`.

    Safe for data from a sender that you do not trust: it imports nothing and calls no constructor.
    It uses the ``Exception`` subclasses that are already imported, or only the classes in `allow`,
    and makes stand-ins for the rest.
    """
    return exception_from(data, Trust(allow))


def exception_from(data: object, trust: Trust) -> BaseException:
    """Return the exception in a document, or raise `DecodeError`."""
    try:
        return read_document(data, trust.choose)[0]
    except InvalidError as invalid:
        raise invalid.public() from None


class _Entry:
    """One entry of ``exceptions``, checked but for its values."""

    def __init__(self, data: Any, count: int) -> None:
        self.data: dict[str, Any] = expect(data, dict)
        self.name = _class_name(data)
        required(data, "message")
        self.message = optional_text(data, "message")
        self.freeze = bool(optional(data, "pin_message", bool))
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
            self.origin = _within(lambda: _read_origin(origin), "origin")

    def links(self) -> list[int]:
        return [i for i in (self.cause, self.context, *self.members) if i is not None]


def _within(read: Callable[[], Any], *place: str | int) -> Any:
    try:
        return read()
    except InvalidError as invalid:
        raise invalid.within(*place) from None


def _read_origin(origin: dict[str, Any]) -> Sender:
    labels = {}
    for name, value in (optional(origin, "labels", dict) or {}).items():
        is_number = type(value) in (int, float, bool)
        labels[expect(name, str, "labels")] = (
            value if is_number else read_text(value, "labels", name)
        )
    return (
        required_text(origin, "host"),
        required(origin, "pid", int),
        *([labels] if labels else ()),
    )


def _class_name(data: dict[str, Any]) -> ClassName:
    module, qualname = required_text(data, "module"), required_text(data, "class")
    name = optional_text(data, "name") or qualname.rpartition(".")[2]
    if "\0" in name or SURROGATE.search(name):
        raise InvalidError("Python does not allow this in the name of a class", "class")
    listed = optional(data, "bases", list) or ()
    if len(listed) > MAX_BASES:
        raise InvalidError(f"there are more than {MAX_BASES} bases", "bases")
    bases = tuple(read_text(base, "bases", n) for n, base in enumerate(listed))
    for n, base in enumerate(bases):
        if ":" not in base:
            raise InvalidError("expected module:class", "bases", n)
    return ClassName(module, qualname, name, bases)


def _read_entries(data: Any) -> tuple[list[_Entry], list[int]]:
    """The entries, and an order in which each follows those that it links to."""
    expect(data, dict)
    if required(data, "format", str) != FORMAT:
        raise InvalidError(f"expected {FORMAT!r}", "format")
    version = required(data, "version", int)
    if version != VERSION:
        shown = version if abs(version) < 10**20 else "given"
        advice = ": it is newer, so upgrade safe_exc here" if version > VERSION else ""
        raise InvalidError(
            f"this release reads version {VERSION}, not version {shown}{advice}", "version"
        )
    listed = required(data, "exceptions", list)
    if not 0 < len(listed) <= MAX_EXCEPTIONS:
        cause = f"expected from 1 to {MAX_EXCEPTIONS:,} exceptions, found {len(listed):,}"
        raise InvalidError(cause, "exceptions")
    entries: list[_Entry] = []
    frames = 0
    try:
        for item in listed:
            entry = _Entry(item, len(listed))
            frames += len(entry.frames)
            if frames > MAX_FRAMES:
                raise InvalidError(f"the document has more than {MAX_FRAMES:,} frames", "frames")
            entries.append(entry)
    except InvalidError as invalid:
        raise invalid.within("exceptions", len(entries)) from None
    order, backward = post_order(range(len(entries)), lambda i: entries[i].links())
    if backward:
        source, target = backward[0]
        raise InvalidError(f"its link to exception {target} forms a cycle", "exceptions", source)
    members, sizes = [r.members for r in entries], [len(r.frames) for r in entries]
    if repeats(order, members, sizes) > MAX_REPEATS:
        raise InvalidError("its groups share members too often to be printed", "exceptions")
    return entries, order


def _read_sites(entry: _Entry, frames: FrameReader) -> list[CallSite]:
    sites: list[CallSite] = []
    previous = None
    try:
        for frame in entry.frames:
            sites.append(sites[-1] if frame is previous and sites else frames.read(frame))
            previous = frame
    except InvalidError as invalid:
        raise invalid.within("frames", len(sites)) from None
    return sites


def _read_values(
    entry: _Entry, record: Record, cls: type[BaseException], reader: ValueReader
) -> None:
    """Give `record` the values that an instance of `cls` may be given."""

    def named(key: str) -> dict[str, Any]:
        values = optional(data, key, dict) or {}
        return {
            expect(name, str, key): _within(lambda v=value: reader.read(v), key, name)  # type: ignore[misc]
            for name, value in values.items()
        }

    data = entry.data
    reader.references = entry.quoted = []
    listed, notes = optional(data, "args", list) or (), optional(data, "notes", list)
    reader.take(len(listed) + len(notes or ()))
    args = tuple(_within(lambda a=arg: reader.read(a), "args", n) for n, arg in enumerate(listed))  # type: ignore[misc]
    fields = named("fields")
    reader.references = entry.held = []
    attributes = {k: v for k, v in named("attributes").items() if may_set(cls, k)}
    if notes is not None:
        attributes["__notes__"] = [read_text(note, "notes", n) for n, note in enumerate(notes)]
    slot = entry.group and entry.group[1]
    if slot is not None and not (0 <= slot < len(args) and type(args[slot]) in (list, tuple)):
        raise InvalidError("this must be the index of an array or tuple in args", "members_arg")
    record.args, record.attributes = args, attributes
    record.fields = fields and safe_fields(cls, fields)


def read_document(data: Any, choose: Callable[..., type[BaseException]]) -> list[BaseException]:
    entries, order = _read_entries(data)
    # Values can refer to any exception, and a class cannot change once they do. So read them
    # once with None in those places, to see which messages must be frozen, and again if need be.
    reader = ValueReader([None] * len(entries))  # type: ignore[list-item]
    frames = FrameReader(data, ValueReader([]))
    records = [
        _within(functools.partial(_decode, entry, choose, reader, frames), "exceptions", position)
        for position, entry in enumerate(entries)
    ]
    too_heavy = _too_heavy(entries)
    for position, (entry, record) in enumerate(zip(entries, records, strict=True)):
        if entry.freeze or position in too_heavy or (not entry.quoted and _changes_message(record)):
            record.freeze, record.lost = True, ("json",)
            if position in too_heavy and record.message is None:
                record.message = ""

    def relink(position: int, built: Sequence[BaseException]) -> None:
        entry, record, cls = entries[position], records[position], type(built[position])
        if entry.quoted or entry.held or cls is not record.cls:
            _read_values(entry, record, cls, ValueReader(built))

    sites = (site for record in records for site in record.frames.sites)
    return restore_graph(records, order, relink, too_costly_to_read(sites))


def _decode(
    entry: _Entry,
    choose: Callable[..., type[BaseException]],
    reader: ValueReader,
    frames: FrameReader,
) -> Record:
    record = Record(choose(entry.name, group=entry.group is not None), group=entry.group)
    record.message, record.origin, record.freeze = entry.message, entry.origin, False
    record.cause, record.context, record.suppress = entry.cause, entry.context, entry.suppress
    record.members, record.frames = entry.members, Stack(_read_sites(entry, frames))
    _read_values(entry, record, record.cls, reader)
    return record


def _changes_message(record: Record) -> bool:
    """Whether it would print otherwise here.

    A class's own ``__str__`` is code. So for those we take the writer's word, unless the message
    shows what only the writer's system has.
    """
    if record.message is None:
        return False
    if not layout_of(record.cls).builtin_str:
        shows_a_path = f"{FOREIGN_PATH}(" in record.message and holds_foreign_path(record.values())
        return shows_a_path or ("winerror" in (record.fields or ()) and not IS_WINDOWS)
    sample = record.copy()
    sample.frames = None
    return not shows(restore(sample, [Exception()] * len(record.members)), record.message)


def _too_heavy(entries: list[_Entry]) -> set[int]:
    """Those whose ``str()`` would cost far more than their message, by quoting other exceptions."""
    quoted = [entry.quoted for entry in entries]
    quoting = [n for n, targets in enumerate(quoted) if targets]
    order, _ = post_order(quoting, lambda n: (*quoted[n], *entries[n].members))
    weights: dict[int, float] = {}
    heavy = set()
    for n in order:
        inner = sum(weights.get(i, float("inf")) for i in (*quoted[n], *entries[n].members))
        data = entries[n].data
        weights[n] = min(inner, 1e18) + len(
            or_else("", ascii, (data.get("args"), data.get("fields")))
        )
        if quoted[n] and inner > 1000 + 10 * len(entries[n].message or ""):
            heavy.add(n)
    return heavy
