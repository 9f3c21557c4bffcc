"""Describe an exception as plain data."""

import json
import math
import sys
from typing import Any

from .._model.layout import layout_of
from .._model.metadata import metadata_of
from .._model.placeholder import for_subject
from .._model.record import Labels, Record
from .._model.synthetic import is_stand_in, must_pin, prints_by_own_code, real_class
from .._policy.failing_closed import must_withhold
from .._policy.gate import Gate, Outgoing, outgoing
from .._policy.last_resort import class_name, withheld_fields, withheld_text
from .._policy.policy import (
    HOP_JSON,
    JSON,
    STORED_JSON,
    Locals,
    Policy,
    Rules,
    require_policy,
    with_keywords,
)
from .._policy.size import cut_notice, fit
from .._traceback.stack import Stack
from .._util.errors import require_exception
from .checks import (
    FORMAT,
    MAX_BASES,
    MAX_EXCEPTIONS,
    MAX_FRAMES,
    MAX_REPEATS,
    TAG,
    VERSION,
    is_plain_name,
    read_text,
    repeats,
    write_text,
)
from .frames import FrameWriter
from .read import read_document
from .trust import Trust
from .value_writer import TooLargeError, ValueWriter

# Under ``max_bytes``, we stop writing a document once it is this many times too large.
MEASURED = 2


def to_dict(
    exc: BaseException,
    *,
    locals: Locals | None = None,
    source: bool | None = None,
    attributes: bool | None = None,
    policy: Policy | None = None,
) -> dict[str, Any]:
    """Return `exc`, with its chain and frames, as plain JSON data for `from_dict`.

    Values that JSON cannot hold become placeholders, and those that look like secrets are masked.
    `policy` says what may leave, and the other options win over it. ``locals=True`` adds short
    reprs of each frame's locals. ``source=False`` leaves out source lines, and
    ``attributes=False`` the attributes that a class or its user added.
    """
    require_exception(exc, "to_dict")
    attributes = None if attributes is None else bool(attributes)
    policy = with_keywords(policy, locals=locals, attributes=attributes)
    if source is not None and bool(source) != (Gate(JSON, exc, policy).rules.source != "none"):
        policy = with_keywords(policy, source="line" if source else "none")
    return _describe_failure(exc, JSON, policy)


def to_stored_dict(
    exc: BaseException, *, labels: Labels | None = None, policy: Policy | None = None
) -> dict[str, Any]:
    """Like ``to_dict``, with the defaults of a result store, and with `labels` in the origin."""
    require_exception(exc, "to_stored_dict")
    require_policy(policy)
    return _describe_failure(exc, STORED_JSON.with_labels(labels), policy, sys.exc_info()[1])


def to_dict_for_hop(
    exc: BaseException, labels: Labels | None, policy: Policy | None, max_bytes: int
) -> dict[str, Any]:
    """Keep earlier workers' ``<worker>`` frames, and put this one's line under the key "mark"."""
    route = HOP_JSON.with_labels(labels)
    return _describe_failure(exc, route, policy, sys.exc_info()[1], max_bytes, is_hop=True)


def to_dict_for_store(
    exc: BaseException, labels: Labels | None, max_bytes: int, policy: Policy | None = None
) -> dict[str, Any]:
    route = STORED_JSON.with_labels(labels)
    return _describe_failure(exc, route, policy, sys.exc_info()[1], max_bytes)


def _describe_failure(
    exc: BaseException,
    route: Rules,
    policy: Policy | None,
    handled: BaseException | None = None,
    room: int | None = None,
    *,
    is_hop: bool = False,
) -> dict[str, Any]:
    try:
        gate = Gate(route, exc, policy, handled, is_hop=is_hop)
        limit = min(filter(None, (gate.rules.max_bytes, room)), default=None)
        return _fitting_document(outgoing(gate), limit)
    except Exception as fault:
        if not must_withhold(fault, exc, policy, handled):
            raise
    (module, qualname, _, bases), text = class_name(exc), withheld_text(exc)
    entry = {"class": qualname, "module": module, "bases": list(bases), "frames": []}
    values = {"message": text, "args": [text], "fields": withheld_fields(exc)}
    entries = [{**entry, **values, "pin_message": True}]
    return {"format": FORMAT, "version": VERSION, "exceptions": entries}


def _fitting_document(graph: Outgoing, limit: int | None) -> dict[str, Any]:
    if limit is None:
        return _document(graph, None)

    def measured(graph: Outgoing) -> tuple[dict[str, Any], int]:
        # JSON repeats what values share, so the whole can be far larger than the failure.
        most = MEASURED * limit
        try:
            document = _document(graph, most)
        except TooLargeError:
            return {}, most
        return document, len(json.dumps(document))

    return fit(graph, limit, measured)


def _document(graph: Outgoing, max_size: int | None) -> dict[str, Any]:
    referred: list[int] = []

    def refer(other: BaseException) -> int | None:
        referred.append(graph.adopt(other))
        return _if_kept(referred[-1])

    values = ValueWriter(refer, graph.gate.masker(), max_size)
    frames = FrameWriter(values)
    entries: list[dict[str, Any]] = []
    frames_left = MAX_FRAMES
    for position, record in enumerate(graph.records):  # Grows as values lead to more exceptions.
        if position >= MAX_EXCEPTIONS:
            _note(entries[0], f"only the first {position:,} exceptions are stored")
            break
        entry = _describe(record, values)
        links = {"cause": _if_kept(record.cause), "context": _if_kept(record.context)}
        entry.update(links, suppress_context=record.suppress)
        if record.members:
            entry["members"] = [member for member in record.members if _if_kept(member) is not None]
        sites = list(record.frames.sites) if isinstance(record.frames, Stack) else []
        if len(sites) > frames_left:
            _note(entry, f"only the last {frames_left:,} of {len(sites):,} frames are stored")
            del sites[: len(sites) - frames_left]
        frames_left -= len(sites)
        entry["frames"] = [frames.write(site) for site in sites]
        entries.append(entry)
    _limit_repeats(graph, entries)
    _mark_frozen(graph, entries, refers=bool(referred))
    document = {"format": FORMAT, "version": VERSION, "exceptions": entries}
    if graph.worker_line is not None:
        document["mark"] = graph.worker_line
    return {**document, "sources": sources} if (sources := frames.sources()) else document


def _if_kept(position: int | None) -> int | None:
    return position if position is not None and position < MAX_EXCEPTIONS else None


def _note(entry: dict[str, Any], text: str) -> None:
    entry.setdefault("notes", []).append(cut_notice(text))


def _describe(record: Record, values: ValueWriter) -> dict[str, Any]:
    """The gate has masked the message, the notes, and the texts that the message is made from."""
    module, qualname, name, bases = layout_of(record.cls).name
    entry: dict[str, Any] = {"class": write_text(qualname), "module": write_text(module)}
    if name != qualname.rpartition(".")[2]:
        entry["name"] = name
    entry["bases"] = [write_text(base) for base in bases[-MAX_BASES:]]
    entry["message"] = None if record.message is None else write_text(record.message)
    if (notes := (record.attributes or {}).get("__notes__")) is not None:
        entry["notes"] = [write_text(note) for note in values.take(notes)]
    entry.update(_write_values(record, values))
    if record.group is not None:
        entry["group_message"], entry["members_arg"] = write_text(record.group[0]), record.group[1]
        if record.group[1] is not None and record.group[1] >= len(entry["args"]):
            entry["members_arg"] = None
        elif record.group[1] is not None:  # However large the document, this is no placeholder.
            as_tuple = type(record.args[record.group[1]]) is tuple
            entry["args"][record.group[1]] = {TAG: "tuple", "value": []} if as_tuple else []
    if record.origin is not None:
        host, pid, *labels = record.origin
        entry["origin"] = {"host": write_text(host), "pid": pid}
        for each in labels:
            entry["origin"]["labels"] = {k: _label(v) for k, v in each.items() if is_plain_name(k)}
    return entry


def _label(value: Any) -> Any:
    is_json = type(value) is not str and (type(value) is not float or math.isfinite(value))
    return value if is_json else write_text(str(value))


def _write_values(record: Record, values: ValueWriter) -> dict[str, Any]:
    layout, own, fields = layout_of(record.cls), record.attributes or {}, record.fields or {}
    if record.subject is not None:
        fields = {**fields, "obj": for_subject(*record.subject)}

    def quoted(value: object) -> Any:
        return values.text(value) if type(value) is str else values.write(value)

    entry: dict[str, Any] = {"args": [quoted(arg) for arg in values.take(record.args)]}
    for key, named in (("fields", fields), ("attributes", own)):
        written = {
            name: values.named(name, value)
            if key == "attributes" or name in layout.added
            else quoted(value)
            for name, value in named.items()
            if type(name) is str and is_plain_name(name)
        }
        if written:
            entry[key] = written
    return entry


def _limit_repeats(graph: Outgoing, entries: list[dict[str, Any]]) -> None:
    members = [entry.get("members", ()) for entry in entries]
    order = [position for position in graph.order if position < len(entries)]
    if repeats(order, members, [len(r["frames"]) for r in entries]) <= MAX_REPEATS:
        return
    _note(entries[0], "a member that several groups share is stored in the first only")
    seen: set[int] = set()
    for entry in entries:
        if "members" in entry:
            entry["members"] = [m for m in dict.fromkeys(entry["members"]) if m not in seen]
            seen.update(entry["members"])


def _mark_frozen(graph: Outgoing, entries: list[dict[str, Any]], *, refers: bool) -> None:
    """A reader may not run a class's code to see if it still prints, so we try it here."""
    real = {layout_of(record.cls).name: real_class(record.cls) for record in graph.records}
    if not any(map(prints_by_own_code, real.values())) and not refers:
        return
    trust = Trust([cls for cls in real.values() if not is_stand_in(cls)])
    bare = [{**entry, "frames": []} for entry in entries]
    document = {"format": FORMAT, "version": VERSION, "exceptions": bare}
    rebuilt = read_document(document, trust.choose)
    for record, entry, exc in zip(graph.records, entries, rebuilt, strict=False):
        message = None if entry["message"] is None else read_text(entry["message"])
        # This system's reader has frozen it by itself, but another's may not.
        if "json" in metadata_of(exc).lost or must_pin(record, exc, message):
            entry["pin_message"] = True
